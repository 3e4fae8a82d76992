"""Element-wise ops and activations."""

import functools
import math

import numpy as np

from export_sdk.graph.ir import Node
from export_sdk.lowering.builder import Builder, Rule, Value
from export_sdk.lowering.ranks import with_few_axes

_SAME_NAME = (
    *("Abs", "Add", "Ceil", "Cos", "Elu", "Equal", "Exp", "Floor", "Greater", "Less", "Log", "Mul", "Pow"),
    *("Relu", "Round", "Selu", "Sign", "Sin", "Softplus", "Sqrt", "Sub", "Tanh"),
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


def _number(b: Builder, node: Node, value: float) -> Value:
    """A scalar of the type that the node works on."""
    return b.constant(value, b.dtype(node.inputs[0]))


def _square(b: Builder, source: Value) -> Value:
    return b.emit("Mul", source, source)


def _erfc(b: Builder, node: Node) -> Value:
    """erfc(-x * c) as erf(x / (1 / c)) + 1: the backend has the error function only inside that spelling of GELU."""
    one, scaling = _number(b, node, 1), b.graph[node.inputs[0]]
    for tensor, other in (scaling.inputs, scaling.inputs[::-1]) if scaling.op == "Mul" else ():
        if factor := b.scalar(other):
            if b.graph[tensor].op == "Neg":
                tensor, factor = b.graph[tensor].inputs[0], -factor
            return b.emit("Add", b.emit("Erf", b.emit("Div", b.tensor(tensor), _number(b, node, -1 / factor))), one)
    return b.emit("Sub", one, b.emit("Erf", *b.inputs(node)))


def _is_finite(b: Builder, node: Node) -> Value:
    largest = _number(b, node, float(np.finfo(b.dtype(node.inputs[0])).max))
    return b.emit("LessOrEqual" if node.op == "IsFinite" else "Greater", b.emit("Abs", *b.inputs(node)), largest)


def _negative(b: Builder, node: Node) -> Value:
    if b.dtype(node.name).startswith("float"):
        return b.emit("Neg", *b.inputs(node))
    return b.emit("Sub", _number(b, node, 0), *b.inputs(node))


def _one_hot(b: Builder, node: Node) -> Value:
    positions, _, on, off = node.inputs
    shape = b.shape(node.name)
    axis = node.attr("axis", -1) % len(shape)
    spread = b.reshape(b.converted(positions, "int32"), [math.prod(shape[:axis]), 1, -1])
    chosen = b.emit("Equal", spread, b.constant(np.arange(shape[axis])[:, None], "int32"))
    return b.reshape(b.emit("Where", chosen, b.tensor(on), b.tensor(off)), shape)


def _floor_division(b: Builder, node: Node) -> Value | None:
    """Runtimes round a quotient of integers differently, so the remainder is taken off first."""
    if b.dtype(node.name).startswith("float"):
        return None
    dividend, divisor = b.inputs(node)
    remainder = b.emit("Mod", dividend, divisor)
    return remainder if node.op == "FloorMod" else b.emit("Div", b.emit("Sub", dividend, remainder), divisor)


def _sigmoid(b: Builder, node: Node) -> Value:
    """The backend's own has a fixed error, which is all that is left of a small result. 1 / (1 + exp(-x)) has none."""
    if node.name not in b.guarded:
        return b.emit("Sigmoid", *b.inputs(node))
    one = _number(b, node, 1)
    return b.emit("Div", one, b.emit("Add", b.emit("Exp", b.emit("Neg", *b.inputs(node))), one))


def _softsign(b: Builder, node: Node) -> Value:
    return b.emit("Div", *b.inputs(node), b.emit("Add", b.emit("Abs", *b.inputs(node)), _number(b, node, 1)))


_ELEMENTWISE: dict[str, Rule] = {
    **dict.fromkeys(_DIRECT, lambda b, node: b.emit(_DIRECT[node.op], *b.inputs(node))),
    **dict.fromkeys(("FloorDiv", "FloorMod"), _floor_division),
    "AddN": lambda b, node: functools.reduce(functools.partial(b.emit, "Add"), b.inputs(node)),
    "Cast": lambda b, node: b.converted(node.inputs[0], b.dtype(node.name)),
    **dict.fromkeys(("IsFinite", "IsInf"), _is_finite),
    "Neg": _negative,
    "Expm1": lambda b, node: b.emit("Sub", b.emit("Exp", *b.inputs(node)), _number(b, node, 1)),
    "LeakyRelu": lambda b, node: b.emit("LeakyRelu", *b.inputs(node), alpha=node.attr("alpha", 0.2)),
    "Log1p": lambda b, node: b.emit("Log", b.emit("Add", *b.inputs(node), _number(b, node, 1))),
    "Relu6": lambda b, node: b.emit("Clip", *b.inputs(node), _number(b, node, 0), _number(b, node, 6)),
    "Rsqrt": lambda b, node: b.emit("Div", _number(b, node, 1), b.emit("Sqrt", *b.inputs(node))),
    "Sigmoid": _sigmoid,
    "Softsign": _softsign,
    "Square": lambda b, node: _square(b, *b.inputs(node)),
    "SquaredDifference": lambda b, node: _square(b, b.emit("Sub", *b.inputs(node))),
}
RULES: dict[str, Rule] = {
    **{op: with_few_axes(rule) for op, rule in _ELEMENTWISE.items()},
    "Erfc": _erfc,
    "OneHot": _one_hot,
}
