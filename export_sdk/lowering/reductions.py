"""Ops that work along axes: reductions, arg-extremes and softmax."""

import functools
import itertools
import math

from export_sdk.graph.ir import Node
from export_sdk.lowering.builder import MAX_RANK, Builder, Rule, Value

_REDUCTIONS = {"Max": "ReduceMax", "Mean": "ReduceMean", "Min": "ReduceMin", "Sum": "ReduceSum"}


def _along(b: Builder, node: Node, axes: list[int]) -> tuple[Value, list[int]]:
    """The node's input and these axes of it. From rank 5, neighbours that are both reduced or both kept are merged."""
    source, shape = b.tensor(node.inputs[0]), b.shape(node.inputs[0])
    if len(shape) < MAX_RANK:
        return source, sorted(set(axes))
    runs = [(reduced, list(run)) for reduced, run in itertools.groupby(range(len(shape)), axes.__contains__)]
    merged = b.reshape(source, [math.prod(shape[axis] for axis in run) for _, run in runs])
    return merged, [place for place, (reduced, _) in enumerate(runs) if reduced]


def _shaped(b: Builder, node: Node, result: Value) -> Value:
    return result if len(b.shape(node.inputs[0])) < MAX_RANK else b.reshape(result, b.shape(node.name))


def _given_axes(b: Builder, node: Node) -> list[int]:
    return b.axes(node.inputs[1], len(b.shape(node.inputs[0])))


def _reduce(b: Builder, node: Node) -> Value:
    source, axes = _along(b, node, _given_axes(b, node))
    keep = int(node.attr("keep_dims", False))
    if not axes:
        return b.tensor(node.inputs[0])
    if node.op == "Sum":
        return _shaped(b, node, b.emit("ReduceSum", source, b.integers(axes), keepdims=keep))
    return _shaped(b, node, b.emit(_REDUCTIONS[node.op], source, axes=axes, keepdims=keep))


def _position(b: Builder, node: Node) -> Value:
    source, (axis,) = _along(b, node, _given_axes(b, node))
    result = b.emit(node.op, source, axis=axis, keepdims=0)
    return _shaped(b, node, result if b.dtype(node.name) == "int64" else b.cast(result, b.dtype(node.name)))


def _softmax(b: Builder, node: Node) -> Value:
    source, _ = _along(b, node, [len(b.shape(node.name)) - 1])
    return _shaped(b, node, b.emit(node.op, source, axis=-1))


def _product(b: Builder, node: Node) -> Value:
    """The backend cannot reduce by multiplying, so halves are multiplied until one value is left."""
    shape = b.shape(node.inputs[0])
    axes = sorted(set(_given_axes(b, node)))
    count = math.prod(shape[axis] for axis in axes)
    order = axes + [axis for axis in range(len(shape)) if axis not in axes]
    rows, odd_rows = b.reshape(b.transpose(b.tensor(node.inputs[0]), order), [count, -1]), []
    while count > 1:
        count, odd = divmod(count, 2)
        first, second, *rest = b.emit_many("Split", [rows, b.integers([count, count] + [1] * odd)], 2 + odd, axis=0)
        rows = b.emit("Mul", first, second)
        odd_rows += rest
    return b.reshape(functools.reduce(functools.partial(b.emit, "Mul"), odd_rows, rows), b.shape(node.name))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("ArgMax", "ArgMin"), _position),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Prod": _product,
}
