"""Pools, with the forms that a guarded one takes."""

import math
from collections.abc import Sequence

import numpy as np

from export_sdk.graph.ir import Node
from export_sdk.graph.ops import is_channels_first
from export_sdk.lowering.builder import Builder, Rule, Value
from export_sdk.lowering.windows import Window, channels, enter, guarded_input, leave, sliding_window, spatial


def has_awkward_strides(node: Node) -> bool:
    """Whether a strided pool skips values, or has overlapping windows wider than 3."""
    axes = zip(node.attr("ksize"), node.attr("strides"), strict=True)
    return any(stride > size or 1 < stride < size > 3 for size, stride in axes)


def padding_factors(window: Window, sizes: Sequence[int]) -> np.ndarray:
    """For each position of the window, what makes a mean that counts the padding into one that does not."""
    factors = np.ones(())
    for axis, (size, width, stride) in enumerate(zip(sizes, window["kernel_shape"], window["strides"], strict=True)):
        before, after = window["pads"][axis :: len(sizes)]
        starts = np.arange(-before, size + after - width + 1, stride)
        inside = np.minimum(starts + width, size) - np.maximum(starts, 0)
        factors = np.multiply.outer(factors, width / inside)
    return factors


def _pool(b: Builder, node: Node) -> Value:
    if channels(node, node.attr("ksize")) != 1:
        return _max_pool_of_channels(b, node)
    window = sliding_window(node, b.shape(node.inputs[0]), b.shape(node.name), spatial(node, node.attr("ksize")))
    del window["dilations"]
    if node.op == "MaxPool3D" and not is_channels_first(node):
        return _max_pool_3d(b, node, window)
    if node.op == "AvgPool" and node.name in b.guarded:
        return _average_by_convolution(b, node, window)
    source = enter(b, node, guarded_input(b, node, node.inputs[0]))
    if node.op == "MaxPool" and node.name in b.guarded and has_awkward_strides(node):
        return leave(b, node, _max_pool_then_stride(b, node, source, window))
    return leave(b, node, b.emit("MaxPool" if node.op.startswith("Max") else "AveragePool", source, **window))


def _average_by_convolution(b: Builder, node: Node, window: Window) -> Value:
    """A depthwise convolution of equal weights. It counts the padding, which a factor for each position undoes."""
    shape, kernel = b.shape(node.inputs[0]), window["kernel_shape"]
    count, dtype = channels(node, shape), b.dtype(node.name)
    weights = b.constant(np.full([count, 1, *kernel], 1 / math.prod(kernel)), dtype)
    result = leave(b, node, b.emit("Conv", enter(b, node, b.tensor(node.inputs[0])), weights, group=count, **window))
    if not any(window["pads"]):
        return result
    factors = padding_factors(window, spatial(node, shape))
    by_position = np.expand_dims(factors, (0, 1) if is_channels_first(node) else (0, 3))
    return b.emit("Mul", result, b.constant(by_position, dtype))


def _max_pool_then_stride(b: Builder, node: Node, source: Value, window: Window) -> Value:
    dense = b.emit("MaxPool", source, kernel_shape=window["kernel_shape"], pads=window["pads"])
    axes = zip(spatial(node, b.shape(node.name)), window["strides"], strict=True)
    stops = [(steps - 1) * stride + 1 for steps, stride in axes]
    return b.emit("Slice", dense, *map(b.integers, ([0, 0], stops, [2, 3], window["strides"])))


def _max_pool_of_channels(b: Builder, node: Node) -> Value:
    """TensorFlow allows this only with windows that lie side by side."""
    groups = b.reshape(b.tensor(node.inputs[0]), [-1, channels(node, node.attr("ksize"))])
    return b.reshape(b.emit("ReduceMax", groups, axes=[1]), b.shape(node.name))


def _max_pool_3d(b: Builder, node: Node, window: Window) -> Value:
    """The backend pools only planes: first each plane of the volume, then along the depth."""
    batch, depth, *plane = b.shape(node.inputs[0])
    kernel, strides, pads = window["kernel_shape"], window["strides"], window["pads"]
    in_plane = {"kernel_shape": kernel[1:], "strides": strides[1:], "pads": pads[1:3] + pads[4:]}
    in_depth = {"kernel_shape": [kernel[0], 1], "strides": [strides[0], 1], "pads": [pads[0], 0, pads[3], 0]}
    result = b.tensor(node.inputs[0])
    for shape, flat_window in ([batch * depth, *plane], in_plane), ([batch, depth, -1, plane[-1]], in_depth):
        images = b.transpose(b.reshape(result, shape), [0, 3, 1, 2])
        result = b.transpose(b.emit("MaxPool", images, **flat_window), [0, 2, 3, 1])
    return b.reshape(result, b.shape(node.name))


RULES: dict[str, Rule] = dict.fromkeys(("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"), _pool)
