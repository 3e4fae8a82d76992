"""The expected value of each tensor that is computed from random numbers, where plain arithmetic gives it.

uniform                       0.5
floor(0.7 + uniform)          0.7, a mask whose threshold is the 0.7
1 + normal * anything         1
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.ranges import MOVERS, NORMALS, UNIFORMS, Range

TOLERANCE = 1e-4
_KEEP_MEAN = MOVERS - {"All", "Any"}


class Threshold(NamedTuple):
    """The tensor that sets how much a mask keeps: its `value`, and those at which the mask is all on or all off."""

    tensor: str
    value: float
    all_on: float
    all_off: float

    def inverted(self) -> "Threshold":
        return self._replace(all_on=self.all_off, all_off=self.all_on)


class Draw(NamedTuple):
    """A random tensor. `source` is the op that draws it, and `scales` are its factors that are no known numbers."""

    mean: float
    source: str
    threshold: Threshold | None = None
    scales: tuple[str, ...] = ()
    is_uniform: bool = False

    def affine(self, factor: float, offset: float = 0.0) -> "Draw":
        mean = self.mean * factor + offset
        threshold = self.threshold.inverted() if self.threshold and factor < 0 else self.threshold
        return self._replace(mean=0.0 if abs(mean) <= TOLERANCE * abs(offset) else mean, threshold=threshold)


class Draws:
    """The random tensors of a resolved graph. `ranges` are those that resolving it gave."""

    def __init__(self, graph: Graph, ranges: Mapping[str, Range]) -> None:
        self._graph, self._ranges = graph, ranges
        self._draws: dict[str, Draw] = {}
        for node in graph.ordered() if any(ops.is_random(node.op) for node in graph) else ():
            if draw := self._draw(node):
                self._draws[node.name] = draw

    def of(self, tensor: str) -> Draw | None:
        return self._draws.get(node_of(tensor))

    def number(self, tensor: str) -> float | None:
        """The one value of a tensor in which neither chance nor data has a part."""
        bounds = self._ranges.get(node_of(tensor))
        return bounds.point if bounds and not bounds.random else None

    def _draw(self, node: Node) -> Draw | None:
        if node.op in UNIFORMS:
            return Draw(0.5, node.name, is_uniform=True)
        if node.op in NORMALS:
            return Draw(0.0, node.name)
        if node.op == "Mul" or node.op in ops.DIVISIONS:
            return self._product(node)
        if node.op in ops.ADDS or node.op == "Sub":
            return self._sum(node)
        if node.op.startswith(("Greater", "Less")):
            return self._comparison(node)
        draw = self.of(node.inputs[0]) if node.inputs else None
        if not draw or node.op in _KEEP_MEAN:
            return draw
        if node.op == "Cast":
            return draw if draw.threshold or "float" in str(node.attr("DstT")) else None
        if node.op in ("Neg", "LogicalNot"):
            return draw.affine(-1, 1 if node.op == "LogicalNot" else 0)
        if node.op == "Floor" and draw.is_uniform:
            return self._floor(node, draw)
        return self._choice(node, draw) if node.op in ops.SELECTS else None

    def _product(self, node: Node) -> Draw | None:
        if len(node.inputs) != 2:
            return None
        for side in (0, 1) if node.op == "Mul" else (0,):
            draw, factor = self.of(node.inputs[side]), node.inputs[1 - side]
            if not draw:
                continue
            if number := self.number(factor):
                return draw.affine(number if node.op == "Mul" else 1 / number)
            other = self.of(factor)
            if draw.mean == 0 and not (other and other.source == draw.source):
                return Draw(0.0, draw.source, scales=(*draw.scales, factor))
        return None

    def _sum(self, node: Node) -> Draw | None:
        if len(node.inputs) != 2:
            return None
        sign = -1 if node.op == "Sub" else 1
        left, right = map(self.of, node.inputs)
        first, second = map(self.number, node.inputs)
        if left and right:
            return Draw(left.mean + sign * right.mean, left.source, scales=left.scales + right.scales)
        if left and second is not None:
            return left.affine(1, sign * second)
        return right.affine(sign, first) if right and first is not None else None

    def _floor(self, node: Node, draw: Draw) -> Draw | None:
        shift = self._graph[self._graph.origin(node.inputs[0], _KEEP_MEAN)]
        bounds = self._ranges.get(shift.name)
        if not bounds or not 0 < bounds.low < 1 or not math.isclose(bounds.high - bounds.low, 1, rel_tol=TOLERANCE):
            return None
        threshold = None
        for side, tensor in enumerate(shift.inputs if shift.op in ops.ADDS | {"Sub"} else ()):
            if (value := self.number(tensor)) is not None:
                sign = -1 if shift.op == "Sub" and side else 1
                threshold = Threshold(tensor, value, value + sign * (1 - bounds.low), value - sign * bounds.low)
        return Draw(bounds.low, draw.source, threshold)

    def _comparison(self, node: Node) -> Draw | None:
        for side, tensor in enumerate(node.inputs if len(node.inputs) == 2 else ()):
            draw, bounds, limit = self.of(tensor), self._ranges.get(node_of(tensor)), node.inputs[1 - side]
            value = self.number(limit)
            if draw and draw.is_uniform and bounds and value is not None and bounds.low <= value < bounds.high:
                share = (value - bounds.low) / (bounds.high - bounds.low)
                below = Draw(share, draw.source, Threshold(limit, value, bounds.high, bounds.low))
                return below if node.op.startswith("Less") == (side == 0) else below.affine(-1, 1)
        return None

    def _choice(self, node: Node, mask: Draw) -> Draw | None:
        """A mask that chooses between two numbers."""
        numbers = [number for tensor in node.inputs[1:] if (number := self.number(tensor)) is not None]
        return mask.affine(numbers[0] - numbers[1], numbers[1]) if len(numbers) == 2 else None
