"""Hands a recipe and a plan to ONNX Runtime's quantiser, which writes the graph that the HTP takes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from export_sdk.lowering.onnx_graph import constant_for, insert, name_of, names, to_bytes
from export_sdk.quantize.clips import keep_clipping
from export_sdk.quantize.encodings import Encoding, Level, Plan, Recipe
from export_sdk.quantize.integer_outputs import give_integers
from export_sdk.quantize.network import Network
from export_sdk.quantize.pixels import take_pixels
from export_sdk.runners.onnx import import_onnxruntime, read_onnx

import_onnxruntime()
from onnxruntime.quantization import QuantType  # noqa: E402
from onnxruntime.quantization.calibrate import CalibrationMethod, TensorsData  # noqa: E402
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer  # noqa: E402
from onnxruntime.quantization.quant_utils import add_dequant_output_suffix, add_infer_metadata  # noqa: E402

Overrides = dict[str, list[dict[str, Any]]]
_FLOAT32 = np.finfo(np.float32)


def write_quantized(network: Network, recipe: Recipe, plan: Plan, path: Path) -> None:
    """Layers in fp16 are left as float nodes, which the HTP runs in fp16."""
    integer = [layer for layer in network.layers if network.level(layer, plan) != "fp16"]
    constants = dict(recipe.floats)
    overrides = _activation_overrides(network, recipe, plan)
    ranges = dict.fromkeys(overrides, (np.array(0, np.float32), np.array(1, np.float32)))
    for layer in integer:
        if layer.kernel:
            constants |= {name: recipe.rounded[name] for name in (layer.kernel, layer.bias)}
            overrides[layer.kernel] = _entries(recipe.grids[layer.kernel])
        for name in layer.operands:
            overrides[name] = _entries(layer.operand_encoding(name, constants[name], plan[layer.name]))
    model = network.model.clone()
    values = ir.convenience.create_value_mapping(model.graph)
    for name, array in constants.items():
        values[name].const_value = ir.Tensor(array)
    for layer in integer:
        if layer.node and layer.fused:
            result, activated = values[name_of(layer.node.outputs[0])], values[layer.outputs[0]]
            activated.replace_all_uses_with(result, replace_graph_outputs=True)
            result.name = activated.name
    nodes = {node.name: node for node in model.graph}
    for layer in integer:
        if layer.op == "Clip" and layer.outputs and layer.inputs:
            grid = network.encoding(layer.outputs[0], recipe, network.level(layer, plan))
            bounds = keep_clipping(network, layer, nodes[layer.name], grid)
            overrides |= {name: _entries(bound) for name, bound in bounds.items()}
    RemoveUnusedNodesPass()(model)
    in_fp16 = {layer.name for layer in network.layers if plan[layer.name] == "fp16"}
    for node in model.graph:
        if node.name in in_fp16:
            _keep_in_float(node, ranges)
    chosen = {node.name for layer in integer for node in (layer.node, *layer.movers) if node is not None}
    proto = ir.to_proto(model)
    # The quantiser's own inference stops at a Gelu, and it then waits for ever for the tensor that it skipped.
    add_infer_metadata(proto)
    quantizer = QDQQuantizer(
        proto,
        per_channel=False,
        reduce_range=False,
        weight_qType=QuantType.QUInt8,
        activation_qType=QuantType.QUInt8,
        # Every tensor that is to be quantised needs a range, which its override then replaces.
        tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
        nodes_to_quantize=[],
        nodes_to_exclude=[node.name for node in model.graph if node.name not in chosen],
        op_types_to_quantize=list({node.op_type for node in model.graph} - {"Cast", "QuantizeLinear"}),
        extra_options={
            "TensorQuantOverrides": overrides,
            "QDQKeepRemovableActivations": True,
            "ForceQuantizeNoInputCheck": True,
            "UseQDQContribOps": set(plan.values()) != {"w8a8"},
        },
    )
    # A Relu or Clip is passed over unless its input is marked already.
    for name in ranges:
        quantizer.quantize_activation_tensor(name)
    quantizer.quantize_model()
    quantizer.model.save_model_to_file(str(path))
    if network.pixels or any(layer.op == "QuantizeLinear" for layer in network.layers):
        written = ir.from_proto(read_onnx(path))
        take_pixels(written.graph, network.pixels)
        give_integers(written.graph)
        RemoveUnusedNodesPass()(written)
        path.write_bytes(to_bytes(written))


def write_probe(network: Network, quantized: Path, path: Path) -> dict[str, str]:
    """Copy the written graph with its inner tensors, after rounding, under names that a runner can fetch.

    Returns those names, by the network's tensors.
    """
    model = ir.from_proto(read_onnx(quantized))
    values = ir.convenience.create_value_mapping(model.graph)
    probed = {name: name for name in network.outputs}
    for tensor in (name for layer in network.layers for name in network.results(layer) if name not in probed):
        value = values.get(add_dequant_output_suffix(tensor)) or values[tensor]
        if not value.is_graph_input():
            value.name = f"{value.name}/probe:0"
        probed[tensor] = name_of(value)
    path.write_bytes(to_bytes(model))
    return probed


def _keep_in_float(node: ir.Node, quantised: Collection[str]) -> None:
    """Have the node read integer tensors through a Clip that changes nothing.

    ONNX Runtime would otherwise quantise a float node that stands between two quantised tensors, unasked.
    """
    for position, value in enumerate(node.inputs):
        if name_of(value) in quantised:
            low = constant_for(node, f"low{position}", _FLOAT32.min)
            high = constant_for(node, f"high{position}", _FLOAT32.max)
            node.replace_input_with(position, insert(node, f"shield{position}", "Clip", [value, low, high]))


def _activation_overrides(network: Network, recipe: Recipe, plan: Plan) -> Overrides:
    """Each tensor's grid, and its conversion for the readers of the other width."""
    readers: dict[str, dict[str, Level]] = {name: {} for name in network.owner}
    for layer in network.layers:
        for node in filter(None, (layer.node, *layer.movers)):
            for name in names(node.inputs):
                if name in readers and network.level(layer, plan) != "fp16":
                    readers[name][name_of(node)] = network.level(layer, plan)
    overrides: Overrides = {}
    for name, owner in network.owner.items():
        written = network.level(network.producer[owner], plan)
        if written == "fp16":
            if not readers[name]:
                continue
            # The emulator rounds down on its way from fp16 to integers, which 16 bits can afford and 8 cannot.
            written = "w8a16"
        overrides[name] = _entries(network.encoding(owner, recipe, written))
        if others := {node: level for node, level in readers[name].items() if level != written}:
            converted = _entries(network.encoding(owner, recipe, next(iter(others.values()))))[0]
            overrides[name][0]["convert"] = {**converted, "recv_nodes": set(others)}
    return overrides


def _entries(grid: Encoding) -> list[dict[str, Any]]:
    if grid.axis is not None:
        signed = {"quant_type": QuantType.QInt8, "axis": grid.axis, "zero_point": np.array(0, np.int8)}
        return [{**signed, "scale": np.array(step)} for step in grid.step]
    kind, dtype = (QuantType.QUInt8, np.uint8) if grid.bits == 8 else (QuantType.QUInt16, np.uint16)
    return [{"quant_type": kind, "scale": grid.step, "zero_point": np.array(grid.zero, dtype)}]
