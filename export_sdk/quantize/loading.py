"""From the lowered graph to the network that is quantised."""

from collections.abc import Iterable

import onnx_ir as ir

from export_sdk.errors import InputError
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import with_port
from export_sdk.lowering.float_rounding import restore_quantisers
from export_sdk.quantize.integer_outputs import absorb_output_scaling, restore_outputs
from export_sdk.quantize.neighbours import share_grids
from export_sdk.quantize.network import Network
from export_sdk.quantize.normalize import normalize
from export_sdk.quantize.pixels import absorb_input_scaling, absorb_preprocessing
from export_sdk.records import Arrays


def load_network(lowered: ir.Model, model: InferenceGraph, samples: Iterable[Arrays] = ()) -> Network:
    lowered = lowered.clone()
    graph = lowered.graph
    restore_quantisers(graph)
    inputs = absorb_preprocessing(graph, [with_port(endpoint.name) for endpoint in model.inputs if endpoint.folded])
    outputs = {}
    if any(node.op_type == "QuantizeLinear" for node in graph):
        inputs |= absorb_input_scaling(graph)
        outputs = absorb_output_scaling(graph)
    normal = normalize(lowered, samples)
    restore_outputs(normal.graph, outputs)
    network = Network(normal, inputs)
    others = {str(value.dtype) for value in network.constants.values() if value.dtype.kind == "f"} - {"float32"}
    if others or not network.layers:
        cause = f"computes in {', '.join(sorted(others))}" if others else "has no float32 tensor"
        raise InputError(f"Only float32 can be quantised, and this model {cause}.", "Use --precision float.")
    share_grids(network)
    return network
