"""Convolutions, biases and batch norms."""

from collections.abc import Sequence

import numpy as np

from export_sdk.graph.ir import Node
from export_sdk.graph.ops import is_channels_first
from export_sdk.lowering.builder import Builder, NotLowerable, Rule, Value
from export_sdk.lowering.links import WEIGHTS, WeightSource
from export_sdk.lowering.windows import Window, channels, enter, guarded_input, leave, sliding_window, spatial

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def _filter(b: Builder, tensor: str, shape: Sequence[int]) -> Value:
    """A filter of [*window, a, b] as [b, a, *window]."""
    order = [len(shape) - 1, len(shape) - 2, *range(len(shape) - 2)]
    return b.transpose(b.reshape(b.tensor(tensor), shape), order)


def _dilated_filter(b: Builder, tensor: str, window: Window) -> tuple[Value, Window]:
    """The backend has no dilations in three dimensions, so zeros go between the taps."""
    shape, rates = b.value(tensor).shape, window["dilations"]
    reach = [(size - 1) * rate + 1 for size, rate in zip(shape[:3], rates, strict=True)]

    def dilate(taps: np.ndarray) -> np.ndarray:
        dilated = np.zeros((shape[4], shape[3], *reach), taps.dtype)
        dilated[..., :: rates[0], :: rates[1], :: rates[2]] = taps.transpose(4, 3, 0, 1, 2)
        return dilated

    weights = b.constant(dilate(b.value(tensor)))
    weights.meta[WEIGHTS] = WeightSource(tensor, (dilate,))
    return weights, {**window, "kernel_shape": reach, "dilations": [1, 1, 1]}


def absorbed_bias(b: Builder, node: Node) -> list[Value]:
    """The bias that is added right after this layer, if any. Integer arithmetic needs it inside the layer."""
    reader, shape = b.readers.only(node.name), b.shape(node.name)
    if reader is None or reader.op not in ("BiasAdd", "Add", "AddV2") or any(map(is_channels_first, (node, reader))):
        return []
    tensor = reader.inputs[1] if reader.inputs[0] == node.name else reader.inputs[0]
    bias = b.graph.value(tensor)
    if bias is None or bias.shape[-1:] != shape[-1:] or bias.size != shape[-1] or bias.ndim > len(shape):
        return []
    b.absorb(reader)
    return [b.reshape(b.tensor(tensor), [-1])]


def _convolve(b: Builder, node: Node, data: str, window: Window) -> Value:
    *kernel, depth, count = b.shape(node.inputs[1])
    if node.op == "DepthwiseConv2dNative":
        depth, count = 1, depth * count
    source = enter(b, node, guarded_input(b, node, data))
    if node.op == "Conv3D" and max(window["dilations"]) > 1:
        weights, window = _dilated_filter(b, node.inputs[1], window)
    else:
        weights = _filter(b, node.inputs[1], [*kernel, depth, count])
    operands = [source, weights, *absorbed_bias(b, node)]
    return leave(b, node, b.emit("Conv", *operands, group=channels(node, b.shape(data)) // depth, **window))


def _convolution(b: Builder, node: Node) -> Value:
    shape, kernel = b.shape(node.inputs[0]), b.shape(node.inputs[1])[:-2]
    if len(shape) != len(kernel) + 2:
        raise NotLowerable("it has more than one batch axis")
    return _convolve(b, node, node.inputs[0], sliding_window(node, shape, b.shape(node.name), kernel))


def _acts_on_channels(b: Builder, node: Node) -> bool:
    """Whether the node treats every position alike, so that it does not matter how they are arranged."""
    if node.op not in ("BiasAdd", "FusedBatchNorm", "Add", "Mul") or is_channels_first(node):
        return False
    values = map(b.graph.value, node.inputs[1:])
    return all(value is not None and value.ndim <= 1 for value in values)


def _dilated_convolution(b: Builder, node: Node) -> Value | None:
    """SpaceToBatchND -> convolution -> (bias, batch norm) -> BatchToSpaceND, as one convolution with dilations."""
    layer = b.readers.only(node.name)
    if layer is None or layer.op not in _CONVOLUTIONS or layer.inputs[0] != node.name or is_channels_first(layer):
        return None
    after: list[Node] = []
    while (last := b.readers.only((layer, *after)[-1].name)) and _acts_on_channels(b, last):
        after.append(last)
    if last is None or last.op != "BatchToSpaceND" or layer.attr("padding") != "VALID":
        return None
    rates, kernel = b.value(node.inputs[1]).tolist(), list(b.shape(layer.inputs[1])[:-2])
    is_plain = {*layer.attr("strides"), *layer.attr("dilations", [])} == {1}
    if not is_plain or rates != b.value(last.inputs[1]).tolist() or len(rates) != len(kernel):
        return None
    pads = b.value(node.inputs[2]) - b.value(last.inputs[2])
    if pads.min() < 0:
        return None
    b.absorb(layer)
    window = {"kernel_shape": kernel, "dilations": rates, "pads": pads.T.reshape(-1).tolist()}
    result = _convolve(b, layer, node.inputs[0], window)
    for step in after:
        if step.name not in b.absorbed:
            result = _on_channels(b, step, result)
            b.absorb(step)
    b.absorb(last)
    return result


def _transposed_convolution(b: Builder, node: Node) -> Value:
    _, weights, data = node.inputs
    large, small, filter_shape = b.shape(node.name), b.shape(data), b.shape(weights)
    window = sliding_window(node, large, small, filter_shape[:-2])
    rank, pads = len(large) - 2, window["pads"]
    axes = zip(spatial(node, small), filter_shape[:-2], window["strides"], window["dilations"], strict=True)
    reached = [(size - 1) * stride + (k - 1) * rate + 1 for size, k, stride, rate in axes]
    extra = [size + pads[i] + pads[rank + i] - reached[i] for i, size in enumerate(spatial(node, large))]
    source = enter(b, node, guarded_input(b, node, data))
    operands = [source, _filter(b, weights, filter_shape), *absorbed_bias(b, node)]
    group = channels(node, large) // filter_shape[-2]
    return leave(b, node, b.emit("ConvTranspose", *operands, group=group, output_padding=extra, **window))


def _rearrange_blocks(b: Builder, node: Node) -> Value:
    result = b.emit(node.op, enter(b, node, b.tensor(node.inputs[0])), blocksize=node.attr("block_size"))
    return leave(b, node, result)


def _along_channels(b: Builder, node: Node, vector: Value) -> Value:
    """One number for each channel, in a shape that broadcasts over the node's result."""
    positions = [1] * (len(b.shape(node.name)) - 2)
    return b.reshape(vector, [-1, *positions]) if is_channels_first(node) else vector


def _on_channels(b: Builder, node: Node, source: Value) -> Value:
    if node.op.startswith("FusedBatchNorm"):
        return _normalised(b, node, source)
    return b.emit("Mul" if node.op == "Mul" else "Add", source, _along_channels(b, node, b.tensor(node.inputs[1])))


def _normalised(b: Builder, node: Node, source: Value) -> Value:
    if node.attr("is_training", True):
        raise NotLowerable("it is in training mode")
    scale, offset, mean, variance = (b.value(tensor).astype(np.float64) for tensor in node.inputs[1:5])
    gain = scale / np.sqrt(variance + node.attr("epsilon", 1e-4))
    vectors = (b.constant(part, b.dtype(node.name)) for part in (gain, offset - mean * gain))
    factor, shift = (_along_channels(b, node, vector) for vector in vectors)
    return b.emit("Add", b.emit("Mul", source, factor), shift)


def _bias_or_batch_norm(b: Builder, node: Node) -> Value:
    return _on_channels(b, node, b.tensor(node.inputs[0]))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _transposed_convolution),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _rearrange_blocks),
    **dict.fromkeys(("BiasAdd", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _bias_or_batch_norm),
    "SpaceToBatchND": _dilated_convolution,
}
