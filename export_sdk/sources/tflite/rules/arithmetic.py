"""Arithmetic that TensorFlow spells otherwise, or in several ops, and the changes of type."""

import math
from functools import partial

from tensorboard.compat.proto.attr_value_pb2 import AttrValue

from export_sdk.graph.ir import type_attr
from export_sdk.sources.tflite.constants import Constant
from export_sdk.sources.tflite.grids import to_integers
from export_sdk.sources.tflite.op import Op, Rule, clip
from export_sdk.sources.tflite.writer import Tensor, Writer

_LEAST_SQUARED_NORM = 1e-12


def _cast(op: Op) -> Tensor:
    """It takes no notice of a scale."""
    grid = op.grid(0)
    return op.w.cast(to_integers(op.w, op[0], grid) if grid else op[0], op.scope.stored_dtype(op.outputs[0]))


def _dequantize(op: Op) -> Tensor | Constant:
    if constant := op.constant(0):
        return Constant(constant.name, constant.real.astype(op.result_dtype()))
    return op.w.cast(op[0], op.result_dtype())


def _densify(op: Op) -> Constant:
    if (constant := op.constant(0)) is None:
        raise ValueError("DENSIFY reads no constant")
    return constant


def _quantize(op: Op) -> Tensor | Constant:
    """Every result is put on its grid, so nothing else is left to do."""
    constant, grid = op.constant(0), op.scope.grid(op.outputs[0])
    if constant and grid and grid.axis is None:
        return Constant(constant.name, grid.integers(constant.real), grid)
    return op[0]


def _fake_quant(op: Op) -> Tensor:
    op.scope.shared.arithmetic.add("rounded")
    low, high = float(op.option("min")), float(op.option("max"))
    return op.w.op("FakeQuantWithMinMaxArgs", op[0], num_bits=op.option("numBits"), min=low, max=high)


def _divide(op: Op) -> Tensor:
    return op.activated(op.w.op("RealDiv" if "float" in op[0].dtype else "Div", op[0], op[1]))


def _softmax(op: Op) -> Tensor:
    beta = float(op.option("beta"))
    return op.w.op("Softmax", op[0] if beta == 1 else op.w.op("Mul", op[0], beta))


def _l2_normalization(op: Op) -> Tensor:
    w = op.w
    squared = w.op("Sum", w.op("Square", op[0]), [-1], keep_dims=True)
    return op.activated(w.op("Mul", op[0], w.op("Rsqrt", w.op("Maximum", squared, _LEAST_SQUARED_NORM))))


def _prelu(op: Op) -> Tensor:
    w = op.w
    minus_slope = w.constant(-slope.real, slope.name) if (slope := op.constant(1)) else w.op("Neg", op[1])
    return w.op("AddV2", w.op("Relu", op[0]), w.op("Mul", minus_slope, w.op("Relu", w.op("Neg", op[0]))))


def _hard_swish(op: Op) -> Tensor:
    w = op.w
    return w.op("Mul", op[0], w.op("Mul", w.op("Relu6", w.op("AddV2", op[0], 3.0)), 1 / 6))


def _gelu(op: Op) -> Tensor:
    w, x = op.w, op[0]
    if op.option("approximate"):
        cubic = w.op("AddV2", x, w.op("Mul", w.op("Pow", x, 3.0), 0.044715))
        sigmoidal = w.op("Tanh", w.op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        sigmoidal = w.op("Erf", w.op("Mul", x, math.sqrt(0.5)))
    return w.op("Mul", w.op("Mul", x, 0.5), w.op("AddV2", sigmoidal, 1.0))


def _arg(target: str, op: Op) -> Tensor:
    return op.w.op(target, op[0], op.scalar(1), gives=op.result_dtype(), output_type=type_attr(op.result_dtype()))


def _cumsum(op: Op) -> Tensor:
    exclusive, reverse = bool(op.option("exclusive")), bool(op.option("reverse"))
    return op.w.op("Cumsum", op[0], op.scalar(1), exclusive=exclusive, reverse=reverse)


def _bucketize(op: Op) -> Tensor:
    return op.w.op("Bucketize", op[0], gives="int32", boundaries=AttrValue(list={"f": op.option("boundaries")}))


def _rfft(op: Op) -> Tensor:
    """The converter writes a transform of one axis as one of two, of which the first has one element."""
    lengths = op.constant(1)
    if lengths and lengths.values[0] == 1 and op.shape(0)[-2] == 1:
        return op.w.op("RFFT", op[0], lengths.values[1:], gives="complex64")
    return op.w.op("RFFT2D", op[0], op[1], gives="complex64")


def _magnitude(w: Writer, tensor: Tensor, dtype: str) -> Tensor:
    """Taken before any reshaping, so that only a transform and its magnitude hold complex numbers."""
    node = w.graph[tensor.name]
    if node.op not in ("Reshape", "Squeeze"):
        return w.op("ComplexAbs", tensor, gives=dtype, Tout=type_attr(dtype))
    magnitude = _magnitude(w, Tensor(node.inputs[0], tensor.dtype), dtype)
    others = [Tensor(name, node.attr("Tshape")) for name in node.inputs[1:]]
    return w.op(node.op, magnitude, *others, squeeze_dims=node.attrs.get("squeeze_dims"))


RULES: dict[str, Rule] = {
    "ADD_N": lambda op: op.w.op("AddN", *op.operands, N=len(op.inputs)),
    "ARG_MAX": partial(_arg, "ArgMax"),
    "ARG_MIN": partial(_arg, "ArgMin"),
    "BUCKETIZE": _bucketize,
    "CAST": _cast,
    "COMPLEX_ABS": lambda op: _magnitude(op.w, op[0], op.result_dtype()),
    "CUMSUM": _cumsum,
    "DENSIFY": _densify,
    "DEQUANTIZE": _dequantize,
    "DIV": _divide,
    "FAKE_QUANT": _fake_quant,
    "GELU": _gelu,
    "HARD_SWISH": _hard_swish,
    "L2_NORMALIZATION": _l2_normalization,
    "PRELU": _prelu,
    "QUANTIZE": _quantize,
    "RELU_0_TO_1": lambda op: clip(op.w, op[0], 0.0, 1.0),
    "RELU_N1_TO_1": lambda op: clip(op.w, op[0], -1.0, 1.0),
    "RFFT2D": _rfft,
    "SOFTMAX": _softmax,
}
