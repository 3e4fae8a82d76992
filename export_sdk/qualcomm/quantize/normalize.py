"""Brings a float ONNX graph into the form that the rest of the quantiser relies on.

Afterwards transposes are cancelled, every node has a name of its own, every float constant has one reader, and each
Conv, ConvTranspose and Gemm with constant weights has a bias. A Gemm's weights are [outputs, inputs].
"""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from export_sdk.qualcomm.quantize.encodings import Encoding
from export_sdk.qualcomm.quantize.float_graph import FloatGraph, attribute, integers, open_session
from export_sdk.qualcomm.quantize.prelu import fuse_prelu
from export_sdk.scratch import scratch_folder


def normalize(path: Path) -> FloatGraph:
    graph = _unpack(onnx.load(path))
    _name_nodes(graph)
    trained = _replace_fake_quantization(graph)
    graph = _unpack(_optimize(graph.model(graph.nodes, graph.constants)))
    _infer_types(graph)
    _name_nodes(graph)
    graph.nodes = [new for node in graph.nodes for new in _rewrite(graph, node)]
    fuse_prelu(graph)
    graph.prune()
    _name_nodes(graph)
    _unshare_constants(graph)
    _infer_types(graph)
    graph.trained = {node.output[0]: trained[node.name] for node in graph.nodes if node.name in trained}
    return graph


def _unpack(model: onnx.ModelProto) -> FloatGraph:
    constants = {item.name: numpy_helper.to_array(item) for item in model.graph.initializer}
    inputs = [item for item in model.graph.input if item.name not in constants]
    empty = helper.make_graph([], model.graph.name, inputs, model.graph.output)
    domains = {"", *(node.domain for node in model.graph.node)}
    opsets = [opset for opset in model.opset_import if opset.domain in domains]
    frame = helper.make_model(empty, opset_imports=opsets, ir_version=max(model.ir_version, 4))
    # Copies, since a node keeps the whole of its model's memory alive.
    return FloatGraph(frame, [NodeProto.FromString(node.SerializeToString()) for node in model.graph.node], constants)


def _name_nodes(graph: FloatGraph) -> None:
    taken: set[str] = {item.name for item in graph.frame.graph.input}
    for node in graph.nodes:
        node.name = node.name or node.output[0]
        while node.name in taken:
            node.name += "_"
        taken.add(node.name)


def _replace_fake_quantization(graph: FloatGraph) -> dict[str, Encoding]:
    """QuantizeLinear -> DequantizeLinear becomes a Clip; returns the grid of each such Clip, by its name."""
    quantizers = {node.output[0]: node for node in graph.nodes if node.op_type == "QuantizeLinear"}
    trained = {}
    for node in graph.nodes:
        first = quantizers.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if first is None or len(first.input) < 3 or not set(first.input[1:]) <= set(graph.constants):
            continue
        step, zero = (graph.constants[name] for name in first.input[1:])
        if step.size == 1 and zero.dtype.itemsize == 1:
            grid = Encoding(step.reshape(()), int(zero.item()) - int(np.iinfo(zero.dtype).min))
            if first.input[0] in graph.constants:
                value = graph.add_constant(f"{node.name}/value", grid.snap(graph.constants[first.input[0]]))
                node.CopyFrom(helper.make_node("Identity", [value], node.output, node.name))
                continue
            bounds = [graph.add_constant(f"{node.name}/bound", np.array(end, np.float32)) for end in grid.range]
            node.CopyFrom(helper.make_node("Clip", [first.input[0], *bounds], node.output, node.name))
            trained[node.name] = grid
    graph.prune()
    return trained


def _optimize(model: onnx.ModelProto) -> onnx.ModelProto:
    with scratch_folder() as folder:
        open_session(model, str(folder / "optimized.onnx"))
        return onnx.load(folder / "optimized.onnx")


def _infer_types(graph: FloatGraph) -> None:
    large = {name: value for name, value in graph.constants.items() if value.dtype == np.float32 and value.size > 64}
    model = graph.model(graph.nodes, {name: value for name, value in graph.constants.items() if name not in large})
    model.graph.input.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, value.shape) for name, value in large.items()
    )
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    graph.shapes = {name: value.shape for name, value in graph.constants.items()}
    graph.floats = {name for name, value in graph.constants.items() if value.dtype == np.float32}
    for item in (*inferred.input, *inferred.value_info, *inferred.output):
        kind = item.type.tensor_type
        if kind.elem_type == onnx.TensorProto.FLOAT:
            graph.floats.add(item.name)
        if kind.HasField("shape") and all(size.HasField("dim_value") for size in kind.shape.dim):
            graph.shapes[item.name] = tuple(size.dim_value for size in kind.shape.dim)


def _rewrite(graph: FloatGraph, node: NodeProto) -> list[NodeProto]:
    if node.op_type == "AveragePool" and _covers_its_input(graph, node):
        # An AveragePool would have to share the wide range of its input.
        return [helper.make_node("GlobalAveragePool", node.input, node.output, node.name)]
    weights = graph.constants.get(node.input[1]) if len(node.input) > 1 else None
    if weights is None or weights.dtype != np.float32:
        return [node]
    if node.op_type in ("MatMul", "Gemm") and weights.ndim == 2:
        return _as_gemm(graph, node, weights)
    if node.op_type in ("Conv", "ConvTranspose") and not any(node.input[2:]):
        outputs = len(weights) if node.op_type == "Conv" else weights.shape[1] * integers(node, "group", [1])[0]
        node.input[2:] = [graph.add_constant(f"{node.name}/bias", np.zeros(outputs, np.float32))]
    return [node]


def _covers_its_input(graph: FloatGraph, node: NodeProto) -> bool:
    whole = list(graph.shapes.get(node.input[0], ())[2:]) == integers(node, "kernel_shape", [])
    unpadded = not any(integers(node, "pads", [])) and attribute(node, "auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
    return whole and unpadded


def _as_gemm(graph: FloatGraph, node: NodeProto, weights: np.ndarray) -> list[NodeProto]:
    """Only a Gemm has its weights quantised by channel."""
    weights = (weights if attribute(node, "transB") else weights.T) * np.array(attribute(node, "alpha", 1), np.float32)
    bias = graph.constants.get(node.input[2]) if any(node.input[2:]) else np.zeros(1, np.float32)
    shape = graph.shapes.get(node.input[0])
    if shape is None or bias is None or attribute(node, "transA") or (bias.ndim == 2 and len(bias) > 1):
        return [node]
    bias = np.broadcast_to(bias.reshape(-1), len(weights)) * np.array(attribute(node, "beta", 1), np.float32)
    constants = [
        graph.add_constant(f"{node.name}/weights", np.ascontiguousarray(weights)),
        graph.add_constant(f"{node.name}/bias", bias),
    ]
    if len(shape) == 2:
        return [helper.make_node("Gemm", [node.input[0], *constants], node.output, node.name, transB=1)]
    rows, product = f"{node.name}/rows", f"{node.name}/product"
    flat = graph.add_constant(f"{rows}/shape", np.array([-1, shape[-1]], np.int64))
    full = graph.add_constant(f"{product}/shape", np.array([*shape[:-1], len(weights)], np.int64))
    return [
        helper.make_node("Reshape", [node.input[0], flat], [rows], rows),
        helper.make_node("Gemm", [rows, *constants], [product], node.name, transB=1),
        helper.make_node("Reshape", [product, full], node.output, product),
    ]


def _unshare_constants(graph: FloatGraph) -> None:
    readers: Counter[str] = Counter(item.name for item in graph.frame.graph.output)
    for node in graph.nodes:
        for position, name in enumerate(node.input):
            if readers[name] and name in graph.constants and graph.constants[name].dtype == np.float32:
                node.input[position] = graph.add_constant(f"{name}/{readers[name]}", graph.constants[name])
                readers[node.input[position]] += 1
            readers[name] += 1
