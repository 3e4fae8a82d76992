"""Interval arithmetic over flags, rates and masks: enough to prove that a dropout mask keeps everything."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Node

_MAX_ELEMENTS = 64
_LARGEST_UNIFORM = 1 - 2.0**-23
UNIFORMS = frozenset({"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"})
NORMALS = frozenset(
    {"RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2"}
    | {"TruncatedNormal", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2"}
)
# Ops whose result holds only values of their first input.
MOVERS = (
    ops.READS | ops.RESHAPES | {"StridedSlice", "Slice", "Tile", "BroadcastTo", "Transpose", "All", "Any", "Unpack"}
)


class Range(NamedTuple):
    """Bounds on every element of a tensor, booleans as 0 and 1, and whether chance or a pin had a part in it."""

    low: float
    high: float
    random: bool = False
    pinned: bool = False

    @property
    def point(self) -> float | None:
        return self.low if self.low == self.high else None


def range_of_value(value: np.ndarray, pinned: bool = False) -> Range | None:
    if not 0 < value.size <= _MAX_ELEMENTS or value.dtype.kind not in "biuf":
        return None
    low, high = (float(value.item()),) * 2 if value.size == 1 else (float(value.min()), float(value.max()))
    return None if math.isnan(low) else Range(low, high, pinned=pinned)


def _product(left: float, right: float) -> float:
    return 0.0 if left == 0 or right == 0 else left * right


# Each is monotonic in its operands, so its extremes lie at the corners.
_MONOTONIC: dict[str, Callable[[float, float], float]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": _product,
    "Maximum": max,
    "Minimum": min,
    "LogicalAnd": min,
    "LogicalOr": max,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
}
_UNARY: dict[str, Callable[[float], float]] = {
    "LogicalNot": lambda value: 1 - value,
    "Neg": operator.neg,
    "Floor": np.floor,
    "Sqrt": lambda value: math.sqrt(value) if value >= 0 else math.nan,
}
# These are worked out for single values only, as the exponent of each.
_POWERS = {"Square": 2.0, "Reciprocal": -1.0, "Inv": -1.0, "Rsqrt": -0.5}
ARITHMETIC = frozenset({*_MONOTONIC, *_UNARY, *_POWERS, *ops.DIVISIONS, "Pow", "Equal", "NotEqual", "Cast"})


def _power(base: float | None, exponent: float | None) -> list[float]:
    if base is None or exponent is None:
        return []
    try:
        return [math.pow(base, exponent)]
    except (ValueError, OverflowError):
        return []


def _bounds(node: Node, operands: Sequence[Range]) -> Sequence[float]:
    first, op = operands[0], node.op
    ends = first[:2]
    if op in _MONOTONIC:
        return [_MONOTONIC[op](left, right) for left in ends for right in operands[1][:2]]
    is_integer = "int" in str(node.attr("T"))
    if op in ops.DIVISIONS:
        divisor = operands[1].point
        return [end / divisor for end in ends] if divisor and not is_integer else []
    if op in _POWERS or op == "Pow":
        return [] if is_integer else _power(first.point, operands[1].point if op == "Pow" else _POWERS[op])
    if op in ("Equal", "NotEqual"):
        exact = first.point is not None and operands[1].point is not None
        return [(first.low == operands[1].low) == (op == "Equal")] if exact else [0, 1]
    if op in _UNARY:
        return [_UNARY[op](end) for end in ends]
    target = str(node.attr("DstT"))
    if target == "bool":
        return [0, 1] if first.point is None else [first.low != 0]
    return ends if "float" in target else [np.trunc(end) for end in ends]


def range_of(node: Node, operands: Sequence[Range | None]) -> Range | None:
    """The range of the node's result, or None where it depends on data."""
    op = node.op
    if node.value is not None:
        return range_of_value(node.value)
    if op in UNIFORMS:
        return Range(0.0, _LARGEST_UNIFORM, random=True)
    if op in NORMALS:
        return Range(-math.inf, math.inf, random=True)
    if op in ("OnesLike", "ZerosLike"):
        return Range(1.0, 1.0) if op == "OnesLike" else Range(0.0, 0.0)
    if operands and (op in MOVERS or op == "Fill"):
        return operands[-1 if op == "Fill" else 0]
    if op not in ARITHMETIC or len(operands) != (2 if op in ops.BINARY else 1):
        return None
    known = [operand for operand in operands if operand]
    if len(known) < len(operands):
        absorbing = {"Mul": 0.0, "LogicalAnd": 0.0, "LogicalOr": 1.0}.get(op, math.nan)
        return known[0] if known and known[0].point == absorbing else None
    bounds = [float(bound) for bound in _bounds(node, known)]
    if not bounds or any(map(math.isnan, bounds)):
        return None
    return Range(min(bounds), max(bounds), any(r.random for r in known), any(r.pinned for r in known))
