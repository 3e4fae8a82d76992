"""Activations that are made of scalings, shifts and bounds.

    Max(Min(Relu(x), 6), 0)                            ->    Clip(x, 0, 6)
    Relu6(x + 3) / 6    or    Clip(0.2 x + 0.5, 0, 1)  ->    HardSigmoid(x)
    x * Relu6(x + 3) / 6, in any order                 ->    HardSwish(x)

A step that something else reads ends the chain. A factor that is only near, such as 0.1667, stays as a Mul.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.links import FUSED
from export_sdk.lowering.onnx_graph import (
    Operand,
    become,
    constant_for,
    has_one_reader,
    insert,
    is_float,
    is_near,
    number_of,
    operand,
    producer,
    shape_of,
)

_LONGEST_CHAIN = 8


@dataclass(frozen=True)
class _Clamp:
    """The function clip(gain * source + shift, low, high), which is spelled in this many `steps`."""

    source: Operand
    gain: float = 1.0
    shift: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    steps: int = 1

    def at(self, number: float) -> float:
        return min(max(self.gain * number + self.shift, self.low), self.high)

    def after(self, inner: "_Clamp") -> "_Clamp":
        low, high = sorted((self.at(inner.low), self.at(inner.high)))
        shift = self.gain * inner.shift + self.shift
        return _Clamp(inner.source, self.gain * inner.gain, shift, low, high, self.steps + inner.steps)

    @property
    def only_scales(self) -> bool:
        return (self.shift, self.low, self.high) == (0, -math.inf, math.inf)

    @property
    def is_swish_gate(self) -> bool:
        """Whether it rises from 0 at -3 to its top at 3."""
        return self.low == 0 < self.high and is_near(6 * self.gain, self.high) and is_near(2 * self.shift, self.high)


def fuse_clamps(graph: ir.Graph) -> None:
    # From the end, so that the longest chain is met first.
    for node in reversed(graph):
        result = node.outputs[0]
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            graph.remove(node, safe=True)
        elif is_float(result) and shape_of(result) is not None and (op := _hard_swish(node) or _bounded(node)):
            node.meta[FUSED] = op


def _bounded(node: ir.Node) -> str | None:
    result = node.outputs[0]
    for clamp in reversed(list(_chains(result))):
        if clamp.steps < 2 or shape_of(clamp.source) != shape_of(result):
            continue
        if (clamp.gain, clamp.shift) == (1, 0) and -math.inf < clamp.low < clamp.high < math.inf:
            low, high = np.array([clamp.low, clamp.high], np.float32)
            become(node, "Clip", [clamp.source, constant_for(node, "low", low), constant_for(node, "high", high)])
            return node.op_type
        if clamp.gain > 0 and clamp.low == 0 and is_near(clamp.high, 1):
            become(node, "HardSigmoid", [clamp.source], alpha=clamp.gain, beta=clamp.shift)
            return node.op_type
    return None


def _hard_swish(node: ir.Node) -> str | None:
    result = node.outputs[0]
    for source, factor in _gated_products(result):
        if shape_of(source) != shape_of(result):
            continue
        if is_near(factor, 1):
            become(node, "HardSwish", [source])
        else:
            swish = insert(node, "swish", "HardSwish", [source])
            become(node, "Mul", [swish, constant_for(node, "factor", np.float32(factor))])
        return "HardSwish"
    return None


def _gated_products(result: ir.Value) -> Iterator[tuple[Operand, float]]:
    """Each x and factor for which the result is factor * HardSwish(x)."""
    for outer in _chains(result):
        product = producer(outer.source, "Mul")
        if not product or not outer.only_scales:
            continue
        if outer.steps and not has_one_reader(outer.source):
            continue
        for first, second in itertools.permutations(product.inputs):
            gates = [gate for gate in _chains(second) if gate.is_swish_gate] if has_one_reader(second) else []
            for gate, scaled in itertools.product(gates, _chains(first)):
                if scaled.source is gate.source and scaled.only_scales:
                    yield gate.source, outer.gain * scaled.gain * gate.high


def _chains(value: Operand) -> Iterator[_Clamp]:
    """The value as a function of itself, then of ever earlier values."""
    clamp = _Clamp(value, steps=0)
    yield clamp
    while clamp.steps < _LONGEST_CHAIN and (not clamp.steps or has_one_reader(clamp.source)):
        node = clamp.source and clamp.source.producer()
        if not node or not (step := _step(node)):
            return
        clamp = clamp.after(step)
        yield clamp


def _step(node: ir.Node) -> _Clamp | None:
    op, first, second = node.op_type, operand(node, 0), operand(node, 1)
    if op == "Relu":
        return _Clamp(first, low=0.0)
    if op == "Neg":
        return _Clamp(first, gain=-1.0)
    if op == "Clip":
        low, high = number_of(second), number_of(operand(node, 2))
        return None if low is None or high is None or low > high else _Clamp(first, low=low, high=high)
    if op not in ("Add", "Sub", "Mul", "Div", "Max", "Min") or len(node.inputs) != 2:
        return None
    is_swapped = number_of(second) is None
    source, number = (second, number_of(first)) if is_swapped else (first, number_of(second))
    if number is None or not math.isfinite(number):
        return None
    match op:
        case "Add":
            return _Clamp(source, shift=number)
        case "Sub":
            return _Clamp(source, -1.0, number) if is_swapped else _Clamp(source, shift=-number)
        case "Mul" if number:
            return _Clamp(source, gain=number)
        case "Div" if number and not is_swapped:
            return _Clamp(source, gain=1 / number)
        case "Max":
            return _Clamp(source, low=number)
        case "Min":
            return _Clamp(source, high=number)
    return None
