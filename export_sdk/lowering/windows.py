"""What convolutions and pools share. ONNX wants channels first; ONNX Runtime cancels the transposes again."""

from collections.abc import Sequence

import numpy as np

from export_sdk.graph.ir import Node
from export_sdk.graph.ops import is_channels_first
from export_sdk.lowering.builder import Builder, Value
from export_sdk.lowering.links import TENSOR

# ONNX's attributes kernel_shape, strides, dilations and pads.
Window = dict[str, list[int]]


def spatial(node: Node, per_axis: Sequence[int]) -> list[int]:
    return list(per_axis[2:] if is_channels_first(node) else per_axis[1:-1])


def channels(node: Node, shape: Sequence[int]) -> int:
    return shape[1] if is_channels_first(node) else shape[-1]


def enter(b: Builder, node: Node, source: Value) -> Value:
    rank = len(b.shape(node.name))
    return source if is_channels_first(node) else b.transpose(source, [0, rank - 1, *range(1, rank - 1)])


def leave(b: Builder, node: Node, result: Value) -> Value:
    return result if is_channels_first(node) else b.transpose(result, [0, *range(2, len(b.shape(node.name))), 1])


def sliding_window(node: Node, large: Sequence[int], small: Sequence[int], kernel: Sequence[int]) -> Window:
    """The attributes of a window that slides over the shape `large` to give the shape `small`."""
    strides = spatial(node, node.attr("strides"))
    dilations = spatial(node, node.attr("dilations") or [1] * len(large))
    if node.attr("padding") == "EXPLICIT":
        pairs = node.attr("explicit_paddings")
        pads = spatial(node, pairs[::2]) + spatial(node, pairs[1::2])
    else:
        axes = zip(spatial(node, large), spatial(node, small), kernel, strides, dilations, strict=True)
        totals = [max(0, (out - 1) * stride + (k - 1) * rate + 1 - size) for size, out, k, stride, rate in axes]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return {"kernel_shape": list(kernel), "strides": strides, "dilations": dilations, "pads": pads}


def guarded_input(b: Builder, node: Node, tensor: str) -> Value:
    """For a guarded node, the tensor behind a Clip that changes no value, but keeps the backend from fusing."""
    if node.name not in b.guarded:
        return b.tensor(tensor)
    limits = np.finfo(b.dtype(tensor))
    result = b.emit("Clip", b.tensor(tensor), b.constant(limits.min), b.constant(limits.max))
    result.meta[TENSOR] = tensor
    return result
