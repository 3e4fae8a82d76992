"""Brings values into fp16's range without changing the outputs, where they lie between two layers with weights.

    y = w2 * relu(w1 * x + b)   becomes   y = (w2 / s) * relu((s * w1) * x + s * b)

Since s is a power of two, float32 gives the very same numbers. A node whose values change gets another name.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from export_sdk.errors import listed
from export_sdk.feeds.samples import Samples
from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.ir import Graph, Node, reachable
from export_sdk.qualcomm.findings.fp16 import LARGEST, activation_peaks
from export_sdk.records import Change

# Each of these gives s * f(x) for s * x, where x is its first operand.
_SCALE_FREE = ops.RESHAPES | {"Identity", "Relu", "LeakyRelu", "Abs", "Neg", "MaxPool", "AvgPool", "Transpose", "Pad"}
_SCALE_FREE |= {"Mean", "Sum", "Max", "Min", "Slice", "StridedSlice", "ResizeBilinear", "ResizeNearestNeighbor"}
# These do so if all their operands are scaled.
_JOINING = ops.ADDS | {"BiasAdd", "Sub", "Maximum", "Minimum", "AddN", "ConcatV2", "Pack"}
_WEIGHTED = (ops.LINEAR - {"Einsum", "Conv2DBackpropInput", "Conv3DBackpropInputV2"}) | {"Mul"}
# Other inputs than the samples get this much room, on both sides.
_HIGHEST, _LOWEST = LARGEST / 16, 2.0**-10


def rescaled(model: InferenceGraph, samples: Samples, on_host: Collection[str]) -> tuple[InferenceGraph, Change] | None:
    """None unless some values are too large or too small, and can be rescaled."""
    peaks = {name: peak for name, peak in activation_peaks(model, samples, on_host).items() if 0 < peak < math.inf}
    strays = [name for name, peak in peaks.items() if not _LOWEST <= peak <= LARGEST]
    graph, readers, factors = model.graph.copy(), model.graph.consumers(), dict[str, float]()
    for name in strays:
        if name not in factors and (region := _region(model, readers, name, on_host)):
            peak = max(peaks.get(member, 0) for member in region)
            if not _LOWEST <= peak <= _HIGHEST:
                factors |= dict.fromkeys(region, 2.0 ** -math.floor(math.log2(peak / 16)))
    if not factors:
        return None
    types = {**model.types}
    for node in model.graph:
        graph.put(_with_scaled_constants(graph, node, factors, types))
    names = {name: graph.free_name(f"{name}/rescaled") for name in factors}
    graph.rewire(names)
    graph = graph.with_nodes(node.but(name=names.get(node.name, node.name)) for node in graph)
    types = {names.get(tensor, tensor): kind for tensor, kind in types.items()}
    description = (
        f"In model.onnx and the DLC, {listed(list(factors), 4)} are scaled by powers of two into fp16's range."
    )
    return model.rewritten(graph, types), Change("rescale", description, tuple(factors))


def _computed(graph: Graph, node: Node) -> list[str]:
    """The operands that share the node's scale, or that a layer's weights make up for."""
    operands = node.inputs[:1] if node.op in _SCALE_FREE else node.inputs
    return [tensor for tensor in operands if graph.value(tensor) is None]


def _is_weighted(graph: Graph, node: Node) -> bool:
    return node.op in _WEIGHTED and len(_computed(graph, node)) == 1


def _region(model: InferenceGraph, readers: Mapping[str, list[Node]], start: str, on_host: Collection[str]) -> set[str]:
    """The tensors that must share this one's scale. Empty unless layers with weights make and read them all."""
    graph, passing = model.graph, _SCALE_FREE | _JOINING

    def bound_to(tensor: str) -> list[str]:
        node = graph[tensor]
        before = _computed(graph, node) if node.op in passing else []
        return [*before, *(reader.name for reader in readers[node.name] if reader.op in passing)]

    region = reachable([start], bound_to)
    nodes = [*map(graph.__getitem__, region), *(reader for tensor in region for reader in readers[tensor])]
    is_closed = all(node.name not in on_host and (node.op in passing or _is_weighted(graph, node)) for node in nodes)
    return region if is_closed and region.isdisjoint(output.name for output in model.outputs) else set()


def _with_scaled_constants(
    graph: Graph, node: Node, factors: Mapping[str, float], types: dict[str, TensorType]
) -> Node:
    factor = factors.get(node.name, 1.0)
    if _is_weighted(graph, node):
        factor /= factors.get(_computed(graph, node)[0], 1.0)
    elif node.op not in _JOINING:
        return node
    inputs = list(node.inputs)
    for position, tensor in enumerate(inputs):
        if factor != 1 and (value := graph.value(tensor)) is not None and value.dtype.kind == "f":
            inputs[position] = graph.add_constant(
                f"{node.name}/rescaled_weights", value * np.asarray(factor, value.dtype)
            )
            types[inputs[position]] = TensorType(str(value.dtype), value.shape)
    return node.but(inputs=tuple(inputs))
