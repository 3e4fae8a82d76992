"""Dropout with a fixed rate goes. This alters meaning on purpose.

    x / keep * floor(keep + uniform)          becomes   x
    select(uniform >= rate, x / (1 - rate), 0)  becomes   x
    x * (1 + normal * spread)                   becomes   x

A random mask that no scale makes up for is no dropout: it stays, and the export refuses it.
"""

import math
from collections.abc import Mapping

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.ranges import MOVERS, NORMALS, UNIFORMS, Range

_TOLERANCE = 1e-4


def fixed_dropouts(graph: Graph, ranges: Mapping[str, Range]) -> dict[str, str]:
    """For the last node of each dropout, the tensor that went into it."""
    return _Finder(graph, ranges).run() if any(ops.is_random(node.op) for node in graph) else {}


class _Finder:
    def __init__(self, graph: Graph, ranges: Mapping[str, Range]) -> None:
        self._graph, self._ranges = graph, ranges
        self._uniform: set[str] = set()
        # The expected value of each mask.
        self._masks: dict[str, float] = {}

    def run(self) -> dict[str, str]:
        readers = self._graph.consumers()
        found = {}
        for node in self._graph.ordered():
            self._track(node)
            if not (site := self._masked(node)):
                continue
            tensor, mean = site
            before, after = self._scaling(self._graph[self._graph.origin(tensor)]), None
            if len(readers[node.name]) == 1:
                after = self._scaling(readers[node.name][0])
            if before and math.isclose(mean * before[1], 1, rel_tol=_TOLERANCE):
                found[node.name] = before[0]
            elif after and math.isclose(mean * after[1], 1, rel_tol=_TOLERANCE):
                found[readers[node.name][0].name] = tensor
            elif math.isclose(mean, 1, rel_tol=_TOLERANCE):
                found[node.name] = tensor
        return found

    def _point(self, tensor: str) -> float | None:
        bounds = self._ranges.get(node_of(tensor))
        return bounds.point if bounds and not bounds.random else None

    def _scaling(self, node: Node) -> tuple[str, float] | None:
        """The operand and factor, if the node scales a tensor by a number."""
        if node.op == "Mul" or node.op in ops.DIVISIONS:
            for side in (1, 0) if node.op == "Mul" else (1,):
                number = self._point(node.inputs[side])
                # A tensor of ones is what a recurrent layer drops out, not a factor.
                if number and self._graph[node.inputs[side]].op not in ("Fill", "OnesLike"):
                    return node.inputs[1 - side], number if node.op == "Mul" else 1 / number
        return None

    def _track(self, node: Node) -> None:
        first = node_of(node.inputs[0]) if node.inputs else ""
        varying = [node_of(tensor) for tensor in node.inputs if self._point(tensor) is None]
        if node.op in UNIFORMS:
            self._uniform.add(node.name)
        elif node.op in NORMALS:
            self._masks[node.name] = 0.0
        elif node.op in ops.ADDS and len(varying) == 1 and varying[0] in self._masks:
            self._masks[node.name] = self._masks[varying[0]] + sum(self._point(tensor) or 0 for tensor in node.inputs)
        elif node.op in MOVERS or node.op == "Cast":
            if first in self._uniform and node.op != "Cast":
                self._uniform.add(node.name)
            if first in self._masks:
                self._masks[node.name] = self._masks[first]
        elif (scaling := self._scaling(node)) and node_of(scaling[0]) in self._masks:
            self._masks[node.name] = self._masks[node_of(scaling[0])] * scaling[1]
        elif len(varying) == 1 and varying[0] in self._uniform and varying[0] in self._ranges:
            low, high = self._ranges[varying[0]][:2]
            if node.op in ops.ADDS | {"Mul", "Sub"}:
                self._uniform.add(node.name)
            elif node.op == "Floor" and 0 < low < 1 and math.isclose(high - low, 1, rel_tol=_TOLERANCE):
                self._masks[node.name] = low
            elif node.op.startswith(("Greater", "Less")) and high > low:
                uniform_is_left = first == varying[0]
                threshold = self._point(node.inputs[1 if uniform_is_left else 0]) or 0.0
                below = (threshold - low) / (high - low)
                self._masks[node.name] = below if node.op.startswith("Less") == uniform_is_left else 1 - below

    def _masked(self, node: Node) -> tuple[str, float] | None:
        """The tensor that this node masks, and the mask's expected value."""
        masks = [self._masks.get(node_of(tensor)) for tensor in node.inputs]
        if node.op == "Mul" and node.name not in self._masks:
            return next(((node.inputs[1 - side], mean) for side, mean in enumerate(masks) if mean), None)
        if node.op in ops.SELECTS and masks[0]:
            if self._point(node.inputs[2]) == 0:
                return node.inputs[1], masks[0]
            if self._point(node.inputs[1]) == 0:
                return node.inputs[2], 1 - masks[0]
        return None
