"""Element-wise ops, activations and reductions."""

import functools
import math

from export_sdk.graph.ir import Node
from export_sdk.qualcomm.lowering.builder import Builder, Rule

_SAME_NAME = (
    *("Abs", "Add", "Ceil", "Cos", "Elu", "Equal", "Exp", "Floor", "Greater", "Less", "Log", "Mul", "Neg", "Pow"),
    *("Relu", "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Sub", "Tanh"),
)
_DIRECT = {
    **{op: op for op in _SAME_NAME},
    "AddV2": "Add",
    "Div": "Div",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "SelectV2": "Where",
}
_REDUCTIONS = {"Max": "ReduceMax", "Mean": "ReduceMean", "Min": "ReduceMin", "Sum": "ReduceSum"}


def _number(b: Builder, node: Node, value: float) -> str:
    """A scalar of the type that the node works on."""
    return b.constant(value, b.dtype(node.inputs[0]))


def _square(b: Builder, source: str) -> str:
    return b.emit("Mul", source, source)


def _reduce(b: Builder, node: Node) -> str:
    source = b.tensor(node.inputs[0])
    axes = sorted(set(b.axes(node.inputs[1], len(b.shape(node.inputs[0])))))
    keep = int(node.attr("keep_dims", False))
    if not axes:
        return source
    if node.op == "Sum":
        return b.emit("ReduceSum", source, b.integers(axes), keepdims=keep)
    return b.emit(_REDUCTIONS[node.op], source, axes=axes, keepdims=keep)


def _product(b: Builder, node: Node) -> str:
    """The backend cannot reduce by multiplying, so halves are multiplied until one value is left."""
    shape = b.shape(node.inputs[0])
    axes = sorted(set(b.axes(node.inputs[1], len(shape))))
    count = math.prod(shape[axis] for axis in axes)
    order = axes + [axis for axis in range(len(shape)) if axis not in axes]
    rows, odd_rows = b.reshape(b.transpose(b.tensor(node.inputs[0]), order), [count, -1]), []
    while count > 1:
        count, odd = divmod(count, 2)
        first, second, *rest = b.emit_many("Split", [rows, b.integers([count, count] + [1] * odd)], 2 + odd, axis=0)
        rows = b.emit("Mul", first, second)
        odd_rows += rest
    return b.reshape(functools.reduce(functools.partial(b.emit, "Mul"), odd_rows, rows), b.shape(node.name))


def _erfc(b: Builder, node: Node) -> str:
    """erfc(-x * c) as erf(x / (1 / c)) + 1: the backend has the error function only inside that spelling of GELU."""
    one, scaling = _number(b, node, 1), b.graph[node.inputs[0]]
    for tensor, other in (scaling.inputs, scaling.inputs[::-1]) if scaling.op == "Mul" else ():
        if factor := b.scalar(other):
            if b.graph[tensor].op == "Neg":
                tensor, factor = b.graph[tensor].inputs[0], -factor
            return b.emit("Add", b.emit("Erf", b.emit("Div", b.tensor(tensor), _number(b, node, -1 / factor))), one)
    return b.emit("Sub", one, b.emit("Erf", *b.inputs(node)))


def _cast(b: Builder, node: Node) -> str:
    source = b.tensor(node.inputs[0])
    if b.dtype(node.inputs[0]) == "uint8":
        source = b.cast(source, "int32")
    return b.cast(source, b.dtype(node.name))


def _floor_division(b: Builder, node: Node) -> str | None:
    """Runtimes round a quotient of integers differently, so the remainder is taken off first."""
    if b.dtype(node.name).startswith("float"):
        return None
    dividend, divisor = b.inputs(node)
    remainder = b.emit("Mod", dividend, divisor)
    return remainder if node.op == "FloorMod" else b.emit("Div", b.emit("Sub", dividend, remainder), divisor)


def _softsign(b: Builder, node: Node) -> str:
    return b.emit("Div", *b.inputs(node), b.emit("Add", b.emit("Abs", *b.inputs(node)), _number(b, node, 1)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_DIRECT, lambda b, node: b.emit(_DIRECT[node.op], *b.inputs(node))),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), lambda b, node: b.emit(node.op, *b.inputs(node), axis=-1)),
    "AddN": lambda b, node: functools.reduce(functools.partial(b.emit, "Add"), b.inputs(node)),
    "Cast": _cast,
    "Erfc": _erfc,
    "Expm1": lambda b, node: b.emit("Sub", b.emit("Exp", *b.inputs(node)), _number(b, node, 1)),
    "Log1p": lambda b, node: b.emit("Log", b.emit("Add", *b.inputs(node), _number(b, node, 1))),
    "Prod": _product,
    "Softsign": _softsign,
    **dict.fromkeys(("FloorDiv", "FloorMod"), _floor_division),
    "LeakyRelu": lambda b, node: b.emit("LeakyRelu", *b.inputs(node), alpha=node.attr("alpha", 0.2)),
    "Relu6": lambda b, node: b.emit("Clip", *b.inputs(node), _number(b, node, 0), _number(b, node, 6)),
    "Rsqrt": lambda b, node: b.emit("Div", _number(b, node, 1), b.emit("Sqrt", *b.inputs(node))),
    "Square": lambda b, node: _square(b, *b.inputs(node)),
    "SquaredDifference": lambda b, node: _square(b, b.emit("Sub", *b.inputs(node))),
}
