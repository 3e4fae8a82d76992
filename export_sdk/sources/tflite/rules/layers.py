"""Convolutions, dense layers and pools. TFLite keeps a kernel's output channels first, and TensorFlow last."""

import struct
from collections.abc import Sequence
from functools import partial

from export_sdk.sources.tflite.op import Op, Rule
from export_sdk.sources.tflite.scope import Unsupported
from export_sdk.sources.tflite.writer import Operand, Tensor

# The values of TfLitePadding, which differ from the schema's.
_C_PADDINGS = {1: "SAME", 2: "VALID"}


def _per_axis(op: Op, option: str, axes: Sequence[str]) -> list[int]:
    sizes = [op.option(option.format(axis)) for axis in axes]
    if min(sizes) < 1:
        raise ValueError(f"{op.name} has no valid window")
    return [1, *sizes, 1]


def _convolve(op: Op, target: str, kernel: Tensor, axes: str = "HW") -> Tensor:
    strides, dilations = _per_axis(op, "stride{}", axes), _per_axis(op, "dilation{}Factor", axes)
    result = op.w.op(target, op[0], kernel, strides=strides, dilations=dilations, padding=op.padding)
    return op.activated(op.biased(result, 2))


def _depthwise(op: Op) -> Tensor:
    """The option for the depth multiplier is often wrong, and the interpreter goes by the shapes."""
    _, height, width, channels = op.shape(1)
    given = op.shape(0)[3:] or (channels // op.option("depthMultiplier"),)
    return _convolve(op, "DepthwiseConv2dNative", op.kernel(1, shape=[height, width, given[0], -1]))


def _transposed_2d(op: Op, sizes: Operand, data: Tensor, strides: list[int], padding: str) -> Tensor:
    return op.w.op("Conv2DBackpropInput", sizes, op.kernel(1, (1, 2, 0, 3)), data, strides=strides, padding=padding)


def _transpose_conv(op: Op) -> Tensor:
    result = _transposed_2d(op, op[0], op[2], _per_axis(op, "stride{}", "HW"), op.padding)
    return op.activated(op.biased(result, 3))


def _transpose_conv_with_bias(op: Op) -> Tensor:
    """MediaPipe's op, whose options are a C struct."""
    padding, stride_width, stride_height = struct.unpack_from("<3i", op.custom_options)
    sizes = op.w.concat([op.w.shape(op[0], 0, 1), op.scope.shape(op.outputs[0])[1:]], 0)
    return op.biased(_transposed_2d(op, sizes, op[0], [1, stride_height, stride_width, 1], _C_PADDINGS[padding]), 2)


def _transpose_conv_3d(op: Op) -> Tensor:
    strides, dilations = _per_axis(op, "stride{}", "DHW"), _per_axis(op, "dilation{}Factor", "DHW")
    operands = op[0], op.kernel(1), op[2]
    result = op.w.op("Conv3DBackpropInputV2", *operands, strides=strides, dilations=dilations, padding=op.padding)
    return op.activated(op.biased(result, 3))


def _fully_connected(op: Op) -> Tensor:
    """It reads its input as rows of the kernel's width, whatever shape that has."""
    if op.option("weightsFormat"):
        raise Unsupported("with shuffled weights")
    w, (units, width), shape = op.w, op.shape(1), op.shape(0)
    rows = op[0] if shape[1:] == (width,) else w.op("Reshape", op[0], [-1, width])
    result = op.activated(op.biased(w.op("MatMul", rows, op.kernel(1, (1, 0))), 2))
    if not op.option("keepNumDims") or len(shape) == 2:
        return result
    leading = w.op("StridedSlice", w.op("Shape", op[0], gives="int32"), [0], [-1], [1])
    return w.op("Reshape", result, w.concat([leading, [units]], 0))


def _batch_matmul(op: Op) -> Tensor:
    return op.w.op("BatchMatMulV2", op[0], op.kernel(1), adj_x=bool(op.option("adjX")), adj_y=bool(op.option("adjY")))


def _pooled(op: Op, target: str, data: Tensor) -> Tensor:
    window, strides = _per_axis(op, "filter{}", ("Height", "Width")), _per_axis(op, "stride{}", "HW")
    return op.w.op(target, data, ksize=window, strides=strides, padding=op.padding)


def _pool(target: str, op: Op) -> Tensor:
    return op.activated(_pooled(op, target, op[0]))


def _l2_pool(op: Op) -> Tensor:
    return op.activated(op.w.op("Sqrt", _pooled(op, "AvgPool", op.w.op("Square", op[0]))))


RULES: dict[str, Rule] = {
    "AVERAGE_POOL_2D": partial(_pool, "AvgPool"),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": lambda op: _convolve(op, "Conv2D", op.kernel(1, (1, 2, 3, 0))),
    "CONV_3D": lambda op: _convolve(op, "Conv3D", op.kernel(1), "DHW"),
    "CONV_3D_TRANSPOSE": _transpose_conv_3d,
    "Convolution2DTransposeBias": _transpose_conv_with_bias,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "L2_POOL_2D": _l2_pool,
    "MAX_POOL_2D": partial(_pool, "MaxPool"),
    "TRANSPOSE_CONV": _transpose_conv,
}
