"""Follows arithmetic on a tensor x and on the moments of its rows, as polynomials.

The variables are x, its mean, its mean square, and the deviation sqrt(variance + epsilon). So each way to spell a
variance or a normalisation comes out as the same terms.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.onnx_graph import Operand, array_of, attribute, number_of, shape_of


class Term(NamedTuple):
    """The power of each variable."""

    x: int = 0
    mean: int = 0
    mean_square: int = 0
    deviation: int = 0


# A coefficient has one number, or one for each position in a row.
Polynomial = dict[Term, np.ndarray]
ONE = Term()
_VARIANCE = {Term(mean_square=1): 1.0, Term(mean=2): -1.0}
_HIGHEST_POWER = 2


class Moments:
    """What is computed from `source` and constants alone. A row spans the axes from `axis` on."""

    def __init__(self, source: ir.Value, shape: tuple[int, ...], axis: int) -> None:
        self.epsilon: float | None = None
        self._source, self._shape, self._axis = source, shape, axis
        self._known: dict[Operand, Polynomial] = {source: {Term(x=1): np.array(1.0)}}

    def results(self) -> Iterator[tuple[ir.Node, Polynomial]]:
        """Each node after those that it reads."""
        waiting = deque(self._source.consumers())
        while waiting:
            node = waiting.popleft()
            if node.outputs[0] in self._known or (result := self._evaluate(node)) is None:
                continue
            if all(abs(power) <= _HIGHEST_POWER for term in result for power in term):
                self._known[node.outputs[0]] = result
                waiting.extend(node.outputs[0].consumers())
                yield node, result

    def _evaluate(self, node: ir.Node) -> Polynomial | None:
        if node.op_type == "Min" and len(node.inputs) == 2 and number_of(node.inputs[1]) == math.inf:
            return self._known.get(node.inputs[0])
        if node.op_type not in ("Add", "Sub", "Neg", "Mul", "Div", "Pow", "Sqrt", "Max", "ReduceMean"):
            return None
        operands = [found for value in node.inputs if (found := self._operand(value)) is not None]
        if len(operands) < len(node.inputs):
            return None
        match node.op_type, operands:
            case "Add", [left, right]:
                return _sum(left, right)
            case "Sub", [left, right]:
                return _sum(left, _negated(right))
            case "Neg", [only]:
                return _negated(only)
            case "Mul", [left, right]:
                return _product(left, right)
            case "Div", [left, right] if inverse := _inverse(right):
                return _product(left, inverse)
            case "Sqrt", [only]:
                return self._deviation(only)
            case "Pow", [base, _]:
                return self._power(base, number_of(node.inputs[1]))
            case "Max", [left, right] if not (left and right) and _is_raised_variance(left or right):
                # A bound of 0 only guards against rounding.
                return left or right
            case "ReduceMean", [only] if first_row_axis(node) == self._axis:
                return _mean(only)
        return None

    def _operand(self, value: Operand) -> Polynomial | None:
        if (array := array_of(value)) is None:
            return self._known.get(value)
        row = row_of(array, self._shape, self._axis)
        return None if row is None else _sum({ONE: row})

    def _power(self, base: Polynomial, exponent: float | None) -> Polynomial | None:
        if exponent == 2:
            return _product(base, base)
        root = self._deviation(base) if exponent in (0.5, -0.5) else None
        return _inverse(root) if root and exponent == -0.5 else root

    def _deviation(self, square: Polynomial) -> Polynomial | None:
        epsilon = square.get(ONE, np.array(0.0))
        rest = {term: factor for term, factor in square.items() if term != ONE}
        if not _is_variance(rest) or epsilon.size > 1 or not epsilon > 0 or self.epsilon not in (None, epsilon.item()):
            return None
        self.epsilon = epsilon.item()
        return {Term(deviation=1): np.array(1.0)}


def first_row_axis(mean: ir.Node) -> int | None:
    """Where the axes of a ReduceMean start, if they reach to the last and are kept."""
    shape, axes = shape_of(mean.inputs[0]), sorted(attribute(mean, "axes", ()))
    if not shape or not axes or not attribute(mean, "keepdims", 1):
        return None
    return axes[0] if axes == list(range(axes[0], len(shape))) else None


def row_of(array: np.ndarray, shape: tuple[int, ...], axis: int) -> np.ndarray | None:
    """What a constant gives every row of a tensor of this shape: one number, or a flat row. None if the rows differ."""
    padded = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    if padded.ndim > len(shape) or any(size not in (1, full) for size, full in zip(padded.shape, shape, strict=True)):
        return None
    if not padded.size or not np.isfinite(padded).all() or not (padded == (first := padded[(0,) * axis])).all():
        return None
    row = first.reshape(()) if first.size == 1 else np.broadcast_to(first, shape[axis:]).reshape(-1)
    return np.asarray(row, np.float64)


def _is_variance(polynomial: Polynomial) -> bool:
    return polynomial.keys() == _VARIANCE.keys() and all(np.all(polynomial[t] == f) for t, f in _VARIANCE.items())


def _is_raised_variance(polynomial: Polynomial) -> bool:
    rest = {term: factor for term, factor in polynomial.items() if term != ONE}
    return _is_variance(rest) and bool(np.all(polynomial.get(ONE, 0) >= 0))


def _sum(*parts: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for term, factor in itertools.chain.from_iterable(part.items() for part in parts):
        total[term] = total.get(term, 0) + factor
    return {term: factor for term, factor in total.items() if factor.any()}


def _negated(polynomial: Polynomial) -> Polynomial:
    return {term: -factor for term, factor in polynomial.items()}


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    pairs = itertools.product(left, right)
    return _sum(*({Term(*map(int.__add__, one, other)): left[one] * right[other]} for one, other in pairs))


def _inverse(polynomial: Polynomial) -> Polynomial | None:
    """Only of a constant or of the deviation, which is never 0."""
    if len(polynomial) != 1:
        return None
    ((term, factor),) = polynomial.items()
    is_invertible = term._replace(deviation=0) == ONE and factor.all()
    return {Term(deviation=-term.deviation): 1 / factor} if is_invertible else None


def _mean(polynomial: Polynomial) -> Polynomial | None:
    if any(factor.size > 1 or term.x > 2 for term, factor in polynomial.items()):
        return None
    means = (ONE, Term(mean=1), Term(mean_square=1))
    parts = (_product({term._replace(x=0): f}, {means[term.x]: np.array(1.0)}) for term, f in polynomial.items())
    return _sum(*parts)
