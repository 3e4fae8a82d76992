"""Element-wise ops, activations and reductions."""

import functools

from export_sdk.graph.ir import Node
from export_sdk.qualcomm.lowering.builder import Builder, Rule

_SAME_NAME = "Abs Add Ceil Cos Elu Equal Exp Floor Greater Less Log Mul Neg Pow Relu Round Sigmoid Sign Sin Softplus Sqrt Sub Tanh"
_DIRECT = {
    **{op: op for op in _SAME_NAME.split()},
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
_REDUCTIONS = {"Max": "ReduceMax", "Mean": "ReduceMean", "Min": "ReduceMin", "Prod": "ReduceProd", "Sum": "ReduceSum"}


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


RULES: dict[str, Rule] = {
    **dict.fromkeys(_DIRECT, lambda b, node: b.emit(_DIRECT[node.op], *b.inputs(node))),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), lambda b, node: b.emit(node.op, *b.inputs(node), axis=-1)),
    "AddN": lambda b, node: functools.reduce(functools.partial(b.emit, "Add"), b.inputs(node)),
    "Cast": lambda b, node: b.cast(b.tensor(node.inputs[0]), b.dtype(node.name)),
    "LeakyRelu": lambda b, node: b.emit("LeakyRelu", *b.inputs(node), alpha=node.attr("alpha", 0.2)),
    "Relu6": lambda b, node: b.emit("Clip", *b.inputs(node), _number(b, node, 0), _number(b, node, 6)),
    "Rsqrt": lambda b, node: b.emit("Div", _number(b, node, 1), b.emit("Sqrt", *b.inputs(node))),
    "Square": lambda b, node: _square(b, *b.inputs(node)),
    "SquaredDifference": lambda b, node: _square(b, b.emit("Sub", *b.inputs(node))),
}
