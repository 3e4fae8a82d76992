"""Convolutions, pools, resizes and matrix products. ONNX wants channels first; ONNX Runtime cancels the transposes."""

from collections.abc import Sequence

import numpy as np

from export_sdk.graph.ir import Node
from export_sdk.qualcomm.lowering.builder import Builder, NotLowerable, Rule


def _is_channels_first(node: Node) -> bool:
    return node.attr("data_format", "NHWC").startswith("NC")


def _spatial(node: Node, per_axis: Sequence[int]) -> list[int]:
    return list(per_axis[2:] if _is_channels_first(node) else per_axis[1:-1])


def _channels(node: Node, shape: Sequence[int]) -> int:
    return shape[1] if _is_channels_first(node) else shape[-1]


def _enter(b: Builder, node: Node, source: str) -> str:
    rank = len(b.shape(node.name))
    return source if _is_channels_first(node) else b.transpose(source, [0, rank - 1, *range(1, rank - 1)])


def _leave(b: Builder, node: Node, result: str) -> str:
    return result if _is_channels_first(node) else b.transpose(result, [0, *range(2, len(b.shape(node.name))), 1])


def _window(node: Node, large: Sequence[int], small: Sequence[int], kernel: Sequence[int]) -> dict[str, list[int]]:
    """The attributes of a window that slides over the shape `large` to give the shape `small`."""
    strides = _spatial(node, node.attr("strides"))
    dilations = _spatial(node, node.attr("dilations") or [1] * len(large))
    if node.attr("padding") == "EXPLICIT":
        pairs = node.attr("explicit_paddings")
        pads = _spatial(node, pairs[::2]) + _spatial(node, pairs[1::2])
    else:
        axes = zip(_spatial(node, large), _spatial(node, small), kernel, strides, dilations, strict=True)
        totals = [max(0, (out - 1) * stride + (k - 1) * rate + 1 - size) for size, out, k, stride, rate in axes]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return {"kernel_shape": list(kernel), "strides": strides, "dilations": dilations, "pads": pads}


def _filter(b: Builder, tensor: str, shape: Sequence[int]) -> str:
    """A filter of [*window, a, b] as [b, a, *window]."""
    order = [len(shape) - 1, len(shape) - 2, *range(len(shape) - 2)]
    if (value := b.graph.value(tensor)) is not None:
        return b.constant(value.reshape(shape).transpose(order))
    return b.transpose(b.reshape(b.tensor(tensor), shape), order)


def _absorbed_bias(b: Builder, node: Node) -> list[str]:
    """The bias that is added right after this layer, if any. Integer arithmetic needs it inside the layer."""
    reader, shape = b.only_reader(node), b.shape(node.name)
    if reader is None or reader.op not in ("BiasAdd", "Add", "AddV2") or any(map(_is_channels_first, (node, reader))):
        return []
    bias = b.graph.value(reader.inputs[reader.inputs[0] == node.name])
    if bias is None or bias.shape[-1:] != shape[-1:] or bias.size != shape[-1] or bias.ndim > len(shape):
        return []
    b.absorb(reader)
    return [b.constant(bias.reshape(-1))]


def _convolution(b: Builder, node: Node) -> str:
    data, weights = node.inputs
    shape, (*kernel, depth, count) = b.shape(data), b.shape(weights)
    if len(shape) != len(kernel) + 2:
        raise NotLowerable("it has more than one batch axis")
    if node.op == "DepthwiseConv2dNative":
        depth, count = 1, depth * count
    source = b.tensor(data)
    if node.name in b.guarded:
        limits = np.finfo(b.dtype(data))
        source = b.emit("Clip", source, b.constant(limits.min), b.constant(limits.max))
    operands = [_enter(b, node, source), _filter(b, weights, [*kernel, depth, count]), *_absorbed_bias(b, node)]
    window = _window(node, shape, b.shape(node.name), kernel)
    return _leave(b, node, b.emit("Conv", *operands, group=_channels(node, shape) // depth, **window))


def _transposed_convolution(b: Builder, node: Node) -> str:
    _, weights, data = node.inputs
    large, small, filter_shape = b.shape(node.name), b.shape(data), b.shape(weights)
    window = _window(node, large, small, filter_shape[:-2])
    rank, pads = len(large) - 2, window["pads"]
    axes = zip(_spatial(node, small), filter_shape[:-2], window["strides"], window["dilations"], strict=True)
    reached = [(size - 1) * stride + (k - 1) * rate + 1 for size, k, stride, rate in axes]
    extra = [size + pads[i] + pads[rank + i] - reached[i] for i, size in enumerate(_spatial(node, large))]
    operands = [_enter(b, node, b.tensor(data)), _filter(b, weights, filter_shape), *_absorbed_bias(b, node)]
    group = _channels(node, large) // filter_shape[-2]
    return _leave(b, node, b.emit("ConvTranspose", *operands, group=group, output_padding=extra, **window))


def _pool(b: Builder, node: Node) -> str | None:
    if _channels(node, node.attr("ksize")) != 1:
        return None
    window = _window(node, b.shape(node.inputs[0]), b.shape(node.name), _spatial(node, node.attr("ksize")))
    del window["dilations"]
    op = "MaxPool" if node.op.startswith("Max") else "AveragePool"
    return _leave(b, node, b.emit(op, _enter(b, node, b.tensor(node.inputs[0])), **window))


def _resize(b: Builder, node: Node) -> str:
    corners, centres = node.attr("align_corners"), node.attr("half_pixel_centers")
    source, (batch, height, width, channels) = b.tensor(node.inputs[0]), b.shape(node.name)
    if b.dtype(node.inputs[0]) != b.dtype(node.name):
        source = b.cast(source, b.dtype(node.name))
    how = {"mode": "linear"}
    if node.op == "ResizeNearestNeighbor":
        how = {"mode": "nearest", "nearest_mode": "round_prefer_ceil" if corners or centres else "floor"}
    how["coordinate_transformation_mode"] = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    sizes = b.integers([batch, channels, height, width])
    return _leave(b, node, b.emit("Resize", _enter(b, node, source), "", "", sizes, **how))


def _rearrange_blocks(b: Builder, node: Node) -> str:
    result = b.emit(node.op, _enter(b, node, b.tensor(node.inputs[0])), blocksize=node.attr("block_size"))
    return _leave(b, node, result)


def _swapped(b: Builder, tensor: str, swap: bool) -> str:
    """The tensor, with its last two axes exchanged if `swap`."""
    if not swap:
        return b.tensor(tensor)
    if (value := b.graph.value(tensor)) is not None:
        return b.constant(value.swapaxes(-1, -2))
    rank = len(b.shape(tensor))
    return b.transpose(b.tensor(tensor), [*range(rank - 2), rank - 1, rank - 2])


def _matrix_product(b: Builder, node: Node) -> str:
    left = _swapped(b, node.inputs[0], node.attr("transpose_a") or node.attr("adj_x"))
    right = _swapped(b, node.inputs[1], node.attr("transpose_b") or node.attr("adj_y"))
    if node.op == "MatMul" and b.graph.value(node.inputs[1]) is not None and b.dtype(node.name) == "float32":
        return b.emit("Gemm", left, right, *_absorbed_bias(b, node))
    return b.emit("MatMul", left, right)


def _bias_add(b: Builder, node: Node) -> str:
    data, bias = b.inputs(node)
    if _is_channels_first(node):
        bias = b.reshape(bias, [-1] + [1] * (len(b.shape(node.name)) - 2))
    return b.emit("Add", data, bias)


def _batch_norm(b: Builder, node: Node) -> str | None:
    if node.attr("is_training", True):
        return None
    scale, offset, mean, variance = (b.value(tensor).astype(np.float64) for tensor in node.inputs[1:5])
    gain = scale / np.sqrt(variance + node.attr("epsilon", 1e-4))
    shape = [-1] + [1] * (len(b.shape(node.name)) - 2) * _is_channels_first(node)
    factor, shift = (b.constant(part.reshape(shape), b.dtype(node.name)) for part in (gain, offset - mean * gain))
    return b.emit("Add", b.emit("Mul", b.tensor(node.inputs[0]), factor), shift)


CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
RULES: dict[str, Rule] = {
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _transposed_convolution),
    **dict.fromkeys(("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"), _pool),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), _resize),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _rearrange_blocks),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _matrix_product),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    "BiasAdd": _bias_add,
}
