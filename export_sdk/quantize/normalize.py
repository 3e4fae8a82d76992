"""Brings a float ONNX graph into the form that the rest of the quantiser relies on.

Afterwards transposes are cancelled, every node has a name of its own, every float constant has one reader, and each
Conv, ConvTranspose and Gemm with constant weights has a bias. A Gemm's weights are [outputs, inputs].
"""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from export_sdk.quantize.encodings import Encoding
from export_sdk.quantize.float_graph import FloatGraph, open_session
from export_sdk.quantize.prelu import fuse_prelu
from export_sdk.quantize.rewrites import CONTRIB, hoist_activations, rewrite_nodes
from export_sdk.system.scratch import scratch_folder


def normalize(path: Path) -> FloatGraph:
    graph = _unpack(onnx.load(path))
    _name_nodes(graph)
    trained = _replace_fake_quantization(graph)
    graph = _unpack(_optimize(graph.model(graph.nodes, graph.constants)))
    _infer_types(graph)
    _name_nodes(graph)
    fuse_prelu(graph)
    rewrite_nodes(graph)
    graph.prune()
    hoist_activations(graph)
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
    for node in model.graph.node:
        # ONNX does not know ONNX Runtime's Gelu.
        if node.domain == CONTRIB and node.op_type == "Gelu":
            node.domain, node.op_type = "", "Identity"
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


def _unshare_constants(graph: FloatGraph) -> None:
    readers: Counter[str] = Counter(item.name for item in graph.frame.graph.output)
    for node in graph.nodes:
        for position, name in enumerate(node.input):
            if readers[name] and name in graph.constants and graph.constants[name].dtype == np.float32:
                node.input[position] = graph.add_constant(f"{name}/{readers[name]}", graph.constants[name])
                readers[node.input[position]] += 1
            readers[name] += 1
