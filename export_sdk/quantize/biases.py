"""The nodes of model.pb that a layer of the network has taken into its kernel and bias, and one bias in their place.

    Conv2D -> Reshape -> Mul(a) -> Add(c)   becomes   Conv2D -> BiasAdd -> Reshape

ONNX Runtime's optimiser decides what is taken in, so the stretch is found by its numbers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.channel_axes import result_axes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.passes.base import Readers
from export_sdk.graph.tensors import static

_MOVING = ops.RESHAPES | {"Identity", "Transpose", "BatchToSpaceND"}


@dataclass(frozen=True)
class Stretch:
    """The nodes behind a layer, which together compute result * scale + shift, with a number for each channel."""

    nodes: tuple[Node, ...]
    scale: np.ndarray
    shift: np.ndarray


def bias_shape(model: InferenceGraph, layer: Node) -> tuple[int, ...]:
    shape = _shape(model, layer)
    axes = result_axes(layer, len(shape))
    return tuple(size if axis in axes else 1 for axis, size in enumerate(shape))[min(axes, default=0) :]


def stretches(model: InferenceGraph, readers: Readers, layer: Node) -> Iterator[Stretch]:
    """From the empty one to the longest."""
    shape = bias_shape(model, layer)
    count = math.prod(shape)
    channels = np.broadcast_to(np.arange(count).reshape(shape), _shape(model, layer))
    scale, shift, nodes, last = np.ones(count), np.zeros(count), tuple[Node, ...](), layer
    yield Stretch(nodes, scale, shift)
    while (node := readers.only(last.name)) and not readers.side_outputs_used(node):
        nodes = (*nodes, node)
        if node.op in _MOVING:
            channels = _moved(model, node, channels)
        elif _shape(model, node) == channels.shape and (step := _affine(model.graph, node, last.name)):
            factor, offset = (_by_channel(values, channels, count) for values in step)
            if factor is None or offset is None:
                return
            scale, shift = scale * factor, shift * factor + offset
            yield Stretch(nodes, scale, shift)
        else:
            return
        last = node


def replace_stretch(graph: Graph, layer: Node, nodes: Sequence[Node], bias: np.ndarray) -> None:
    """The last node's name stays with the result. A bias of zeros that the layer did not have is left out."""
    if not nodes and not bias.any():
        return
    end = nodes[-1].name if nodes else layer.name
    tensor = layer.name if nodes else graph.put(graph[layer.name].but(name=graph.free_name(f"{layer.name}/product")))
    op = "BiasAdd" if bias.ndim == 1 else "AddV2"
    constant = graph.add_constant(f"{layer.name}/tuned_bias", bias)
    tensor = graph.add(f"{layer.name}/biased", op, [tensor, constant], T=bias.dtype)
    for node in nodes:
        if node.op in _MOVING:
            tensor = graph.put(node.but(inputs=(tensor, *node.inputs[1:])))
    graph.put(graph[tensor].but(name=end))


def _shape(model: InferenceGraph, node: Node) -> tuple[int, ...]:
    return static(model.types[node.name].shape) or ()


def _moved(model: InferenceGraph, node: Node, channels: np.ndarray) -> np.ndarray:
    if node.op == "Transpose":
        return channels.transpose(model.graph.value(node.inputs[1]))
    if node.op == "BatchToSpaceND":
        return np.broadcast_to(channels[(0,) * (channels.ndim - 1)], _shape(model, node))
    return channels.reshape(_shape(model, node))


def _affine(graph: Graph, node: Node, tensor: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The factor and the offset of a node that has only constants beside this tensor."""
    operands = [graph.value(other) for other in node.inputs if other != tensor]
    constants = [value.astype(float) for value in operands if value is not None]
    if not constants or len(constants) < len(operands) or ops.is_channels_first(node):
        return None
    one, zero, is_first = np.array(1.0), np.array(0.0), node.inputs[0] == tensor
    if node.op in ops.FUSED_BATCH_NORMS and is_first:
        gamma, beta, mean, variance = constants
        factor = gamma / np.sqrt(variance + node.attr("epsilon", 1e-4))
        return factor, beta - mean * factor
    if node.op in (*ops.ADDS, "BiasAdd"):
        return one, constants[0]
    if node.op == "Sub" and is_first:
        return one, -constants[0]
    if node.op in ops.DIVISIONS and is_first and constants[0].all():
        return 1 / constants[0], zero
    return (constants[0], zero) if node.op == "Mul" else None


def _by_channel(values: np.ndarray, channels: np.ndarray, count: int) -> np.ndarray | None:
    if values.size == 1:
        return np.full(count, values.item())
    numbers = np.zeros(count)
    numbers[channels] = values
    return numbers if (numbers[channels] == values).all() else None
