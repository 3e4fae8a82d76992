"""The source model cut down to what its outputs need: the reference that parity judges against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops
from export_sdk.graph.cut import without_side_effects
from export_sdk.graph.inference import BakedBatch
from export_sdk.graph.ir import Graph, node_of, placeholder, reachable
from export_sdk.graph.safety import hazards
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import is_numeric
from export_sdk.records import Arrays, Endpoint
from export_sdk.sources.model import Binding, Weights
from export_sdk.sources.tflite.origin import Place, TfliteOrigin
from export_sdk.training.naming import SourceTensor
from export_sdk.training.state import Untouched
from export_sdk.training.subgraph import Subgraph, checked
from export_sdk.training.untrain import Untrained
from export_sdk.training.values import faults, stored_variables


@dataclass(frozen=True)
class SourceGraph:
    """The source as a graph that can run, with its variables and switches. Its endpoints are named as in model.pb.

    `fed` gives the switches' values, also of those that are variables. `shares_statistics` says that samples
    influence each other on purpose (`--batch-norm batch`), and `rows_mix` that the first axis is no batch.
    The `pixel_inputs` are fed as in model.pb too, and the runner does their preprocessing. Where `graph` has
    inputs and outputs in place of variables, the model's own outputs are expected as `untouched` gives them.
    """

    graph: Graph
    fed: Arrays
    weights: Weights | None
    bindings: Mapping[str, Binding]
    batch: BakedBatch | None = None
    shares_statistics: bool = False
    rows_mix: bool = False
    pixel_inputs: tuple[Endpoint, ...] = ()
    untouched: Untouched | None = None


@dataclass(frozen=True)
class Interpreted:
    """A .tflite file at an export's endpoints, which go by their labels. `pins` are its inputs that have a value."""

    origin: TfliteOrigin
    inputs: dict[str, Place]
    outputs: dict[str, Place]
    pins: Sequence[tuple[Place, np.ndarray]]


def interpreted(subgraph: Subgraph) -> Interpreted | None:
    """Refuses endpoints that the interpreter does not have, since nothing but the translation could judge them."""
    origin, whole, endpoints = subgraph.names.model.tflite, subgraph.names.graph, subgraph.endpoints
    if origin is None:
        return None

    def place(end: SourceTensor) -> Place:
        if end.tensor in origin.places:
            return origin.places[end.tensor]
        readers = whole.consumers()
        after = reachable(
            [node_of(end.tensor)], lambda name: () if name in origin.places else (r.name for r in readers[name])
        )
        before = reachable(
            [node_of(end.tensor)], lambda name: () if name in origin.places else whole[name].predecessors
        )
        near = [name for name in origin.places if name in before or name in after]
        cause = f"{end.label!r} is a constant or a step inside a TFLite op, so the interpreter cannot take or give it."
        raise InputError(cause, f"Name a tensor that the file computes; the nearest are {listed(near)}.")

    inputs = {end.label: place(end) for end in subgraph.own_inputs.values()}
    outputs = {end.label: place(end) for end in endpoints.outputs.values() if not end.is_state}
    pinned = {**endpoints.inputs, **endpoints.consts}
    pins = [(place(pinned[name]), value) for name, value in fed_values(subgraph).items() if name in pinned]
    return Interpreted(origin, inputs, outputs, pins)


def fed_values(subgraph: Subgraph) -> Arrays:
    """The pins, and zeros for the numbers that only a branch that is not taken reads: they must still be fed."""
    unused = {
        name: np.zeros((), end.dtype)
        for name, end in subgraph.unused_inputs.items()
        if declared_shape(subgraph.names.graph, end.tensor) in (None, ()) and is_numeric(end.dtype)
    }
    return subgraph.pins | unused


def reference_graph(untrained: Untrained, fed: Arrays) -> Graph:
    """The least rewritten form that can run: with its functions, else with its branches, else `live`."""
    subgraph = untrained.subgraph
    if untrained.altered is None and (original := _with_functions(subgraph, fed)):
        graph = without_side_effects(original, subgraph.outputs)
    else:
        graph = without_side_effects(untrained.altered or subgraph.graph, subgraph.outputs)
        if not _can_run(subgraph, graph, fed):
            graph = untrained.live.copy()
    for name, value in fed.items():
        if name in graph and graph[name].op in ops.PLACEHOLDERS:
            graph.put(placeholder(name, graph[name].attr("dtype"), value.shape).but(controls=graph[name].controls))
    return graph.pruned(subgraph.outputs)


def _with_functions(subgraph: Subgraph, fed: Arrays) -> Graph | None:
    model, original = subgraph.names.model, subgraph.names.model.original
    # Only outside a function can the runner help an NCHW op, for which TensorFlow has no CPU kernel.
    if not original or not _can_run(subgraph, subgraph.graph, fed) or any(map(ops.is_channels_first, subgraph.graph)):
        return None
    ends = replace(subgraph.endpoints, inputs=subgraph.inputs)
    tensors = [end.tensor for group in (ends.inputs, ends.consts, ends.outputs) for end in group.values()]
    tensors += [name for name in fed if name not in ends.consts]
    tensors += ends.whole_batch.tensors
    ports = {flat: port for port, flat in model.aliases.items() if ":" in port and port in original}
    if not all(ports.get(tensor, tensor) in original for tensor in tensors):
        return None
    return checked(ends.cut(subgraph.names.graph, original, lambda tensor: ports.get(tensor, tensor)))


def _can_run(subgraph: Subgraph, graph: Graph, fed: Arrays) -> bool:
    unfed = any(node.op == "Placeholder" and node.name not in (*subgraph.inputs, *fed) for node in graph)
    writes = any(ops.writes_variable(node.op) for node in graph)
    return not (unfed or writes or hazards(graph) or faults(subgraph.names.model, graph, stored_variables(graph, fed)))
