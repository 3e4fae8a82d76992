"""Hands a recipe and a plan to ONNX Runtime's quantiser, which writes the graph that the HTP takes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from export_sdk.quantize.encodings import Encoding, Level, Plan, Recipe
from export_sdk.quantize.network import Layer, Network
from export_sdk.runners.onnx import import_onnxruntime
from export_sdk.runners.onnx_cut import computed_tensors, read_onnx

import_onnxruntime()
from onnxruntime.quantization import QuantType  # noqa: E402
from onnxruntime.quantization.calibrate import CalibrationMethod, TensorsData  # noqa: E402
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer  # noqa: E402
from onnxruntime.quantization.quant_utils import add_dequant_output_suffix, add_infer_metadata  # noqa: E402

Overrides = dict[str, list[dict[str, Any]]]
_SHIELD_BOUNDS = {"#lowest": np.array(np.finfo(np.float32).min), "#highest": np.array(np.finfo(np.float32).max)}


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
    in_fp16 = {layer.name for layer in network.layers if layer.node and plan[layer.name] == "fp16"}
    nodes = _shielded(_without_fused(network, integer), in_fp16, ranges)
    constants |= _SHIELD_BOUNDS
    read = {name for node in nodes for name in node.input} | set(network.outputs)
    chosen = {node.name for layer in integer for node in (layer.node, *layer.movers) if node is not None}
    model = network.graph.model(nodes, {name: value for name, value in constants.items() if name in read})
    _declare_types(network, model)
    quantizer = QDQQuantizer(
        model,
        per_channel=False,
        reduce_range=False,
        weight_qType=QuantType.QUInt8,
        activation_qType=QuantType.QUInt8,
        # Every tensor that is to be quantised needs a range, which its override then replaces.
        tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
        nodes_to_quantize=[],
        nodes_to_exclude=[node.name for node in nodes if node.name not in chosen],
        op_types_to_quantize=list({node.op_type for node in nodes} - {"Cast"}),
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


def write_probe(network: Network, quantized: Path, path: Path) -> dict[str, str]:
    """Copy the written graph with its inner tensors, after rounding, under names that a runner can fetch.

    Returns those names, by the network's tensors.
    """
    model = read_onnx(quantized)
    present = set(computed_tensors(model.graph))
    inputs = {item.name for item in model.graph.input}
    names = {name: name for name in network.outputs}
    renames = {}
    for tensor in (name for layer in network.layers for name in network.results(layer) if name not in names):
        rounded = add_dequant_output_suffix(tensor)
        held = rounded if rounded in present else tensor
        names[tensor] = renames[held] = held if held in inputs else f"{held}/probe:0"
    for node in model.graph.node:
        node.input[:] = [renames.get(name, name) for name in node.input]
        node.output[:] = [renames.get(name, name) for name in node.output]
    path.write_bytes(model.SerializeToString())
    return names


def _declare_types(network: Network, model: onnx.ModelProto) -> None:
    """The quantiser's own inference stops at a Gelu, and it then waits for ever for the tensor that it skipped."""
    made = [name for node in model.graph.node for name in node.output if name not in network.outputs]
    model.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, network.graph.shapes.get(name))
        for name in made
        if name in network.graph.floats
    )
    add_infer_metadata(model)


def _without_fused(network: Network, integer: list[Layer]) -> list[NodeProto]:
    fused = {node.name for layer in integer for node in layer.fused}
    results = {layer.name: layer.outputs for layer in integer if layer.fused}
    nodes = [NodeProto.FromString(node.SerializeToString()) for node in network.graph.nodes if node.name not in fused]
    for node in nodes:
        if node.name in results:
            node.output[:] = results[node.name]
    return nodes


def _shielded(nodes: list[NodeProto], in_fp16: Collection[str], quantised: Collection[str]) -> list[NodeProto]:
    """Has fp16 nodes read integer tensors through a Clip that changes nothing.

    ONNX Runtime would otherwise quantise a float node that stands between two quantised tensors, unasked.
    """
    result = []
    for node in nodes:
        for position, name in enumerate(node.input if node.name in in_fp16 else ()):
            if name in quantised:
                shield = node.input[position] = f"{node.name}/shield{position}"
                result.append(onnx.helper.make_node("Clip", [name, *_SHIELD_BOUNDS], [shield], shield))
        result.append(node)
    return result


def _activation_overrides(network: Network, recipe: Recipe, plan: Plan) -> Overrides:
    """Each tensor's grid, and its conversion for the readers of the other width."""
    readers: dict[str, dict[str, Level]] = {name: {} for name in network.owner}
    for layer in network.layers:
        for node in filter(None, (layer.node, *layer.movers)):
            for name in node.input:
                if name in readers and network.level(layer, plan) != "fp16":
                    readers[name][node.name] = network.level(layer, plan)
    overrides: Overrides = {}
    for name, owner in network.owner.items():
        written = network.level(network.maker[owner], plan)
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
