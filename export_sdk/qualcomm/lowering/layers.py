"""Convolutions, pools and batch norms. ONNX wants channels first; ONNX Runtime cancels the transposes."""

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


def absorbed_bias(b: Builder, node: Node) -> list[str]:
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
    operands = [_enter(b, node, source), _filter(b, weights, [*kernel, depth, count]), *absorbed_bias(b, node)]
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
    operands = [_enter(b, node, b.tensor(data)), _filter(b, weights, filter_shape), *absorbed_bias(b, node)]
    group = _channels(node, large) // filter_shape[-2]
    return _leave(b, node, b.emit("ConvTranspose", *operands, group=group, output_padding=extra, **window))


def _pool(b: Builder, node: Node) -> str:
    if _channels(node, node.attr("ksize")) != 1:
        return _max_pool_of_channels(b, node)
    window = _window(node, b.shape(node.inputs[0]), b.shape(node.name), _spatial(node, node.attr("ksize")))
    del window["dilations"]
    if node.op == "MaxPool3D" and not _is_channels_first(node):
        return _max_pool_3d(b, node, window)
    op = "MaxPool" if node.op.startswith("Max") else "AveragePool"
    return _leave(b, node, b.emit(op, _enter(b, node, b.tensor(node.inputs[0])), **window))


def _max_pool_of_channels(b: Builder, node: Node) -> str:
    """TensorFlow allows this only with windows that lie side by side."""
    groups = b.reshape(b.tensor(node.inputs[0]), [-1, _channels(node, node.attr("ksize"))])
    return b.reshape(b.emit("ReduceMax", groups, axes=[1]), b.shape(node.name))


def _max_pool_3d(b: Builder, node: Node, window: dict[str, list[int]]) -> str:
    """The backend pools only planes: first each plane of the volume, then along the depth."""
    (batch, depth, *plane), result_shape = b.shape(node.inputs[0]), b.shape(node.name)
    kernel, strides, pads = window["kernel_shape"], window["strides"], window["pads"]

    def pool(source: str, shape: list[int], **attributes: list[int]) -> str:
        pooled = b.emit("MaxPool", b.transpose(b.reshape(source, shape), [0, 3, 1, 2]), **attributes)
        return b.transpose(pooled, [0, 2, 3, 1])

    planes = pool(
        b.tensor(node.inputs[0]),
        [batch * depth, *plane],
        kernel_shape=kernel[1:],
        strides=strides[1:],
        pads=pads[1:3] + pads[4:],
    )
    volume = pool(
        planes,
        [batch, depth, -1, plane[-1]],
        kernel_shape=[kernel[0], 1],
        strides=[strides[0], 1],
        pads=[pads[0], 0, pads[3], 0],
    )
    return b.reshape(volume, result_shape)


def _rearrange_blocks(b: Builder, node: Node) -> str:
    result = b.emit(node.op, _enter(b, node, b.tensor(node.inputs[0])), blocksize=node.attr("block_size"))
    return _leave(b, node, result)


def _bias_add(b: Builder, node: Node) -> str:
    data, bias = b.inputs(node)
    if _is_channels_first(node):
        bias = b.reshape(bias, [-1] + [1] * (len(b.shape(node.name)) - 2))
    return b.emit("Add", data, bias)


def _batch_norm(b: Builder, node: Node) -> str:
    rank, dtype, source = len(b.shape(node.name)), b.dtype(node.name), b.tensor(node.inputs[0])
    channel, epsilon = 1 if _is_channels_first(node) else rank - 1, node.attr("epsilon", 1e-4)
    gain, shift = (b.value(tensor).astype(np.float64) for tensor in node.inputs[1:3])
    if node.attr("is_training", True):
        axes = [axis for axis in range(rank) if axis != channel]
        centred = b.emit("Sub", source, b.emit("ReduceMean", source, axes=axes))
        spread = b.emit("ReduceMean", b.emit("Mul", centred, centred), axes=axes)
        source = b.emit("Div", centred, b.emit("Sqrt", b.emit("Add", spread, b.constant(epsilon, dtype))))
    else:
        mean, variance = (b.value(tensor).astype(np.float64) for tensor in node.inputs[3:5])
        gain = gain / np.sqrt(variance + epsilon)
        shift = shift - mean * gain
    factor, offset = (b.constant(part.reshape([-1] + [1] * (rank - 1 - channel)), dtype) for part in (gain, shift))
    return b.emit("Add", b.emit("Mul", source, factor), offset)


CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
RULES: dict[str, Rule] = {
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _transposed_convolution),
    **dict.fromkeys(("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"), _pool),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _rearrange_blocks),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    "BiasAdd": _bias_add,
}
