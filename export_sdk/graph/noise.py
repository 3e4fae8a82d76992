"""Finds the dropout and noise of a resolved graph, and what each gives on average.

    x / keep * floor(keep + uniform)             is on average   x
    select(uniform >= rate, x / (1 - rate), 0)   is on average   x
    x * (1 + normal * spread)                    is on average   x
    x + normal * spread                          is on average   x
    x * floor(keep + uniform)                    is on average   x * keep

Noise whose spread the network works out, as a VAE's, is a sample and no disturbance: it is not listed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from export_sdk.graph import ops
from export_sdk.graph.draws import TOLERANCE, Draw, Draws
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.ranges import Range
from export_sdk.graph.shapes.declared import declared_shape


@dataclass(frozen=True)
class Noise:
    """A node whose mean over all draws is `gain` times the `clean` tensor. Only a mask has a gain other than 1."""

    node: str
    clean: str
    draw: Draw
    gain: float = 1.0
    is_added: bool = False


def find_noise(graph: Graph, ranges: Mapping[str, Range]) -> list[Noise]:
    return _Finder(graph, Draws(graph, ranges)).run() if any(ops.is_random(node.op) for node in graph) else []


def _is_one(number: float) -> bool:
    return math.isclose(number, 1, rel_tol=TOLERANCE)


class _Finder:
    def __init__(self, graph: Graph, draws: Draws) -> None:
        self._graph, self._draws = graph, draws
        self._readers = graph.consumers()

    def run(self) -> list[Noise]:
        found = (self._added(node) or self._multiplied(node) for node in self._graph if not self._draws.of(node.name))
        return [noise for noise in found if noise]

    def _added(self, node: Node) -> Noise | None:
        if len(node.inputs) != 2 or (node.op not in ops.ADDS and node.op != "Sub"):
            return None
        for side in (1,) if node.op == "Sub" else (1, 0):
            draw, clean = self._draws.of(node.inputs[side]), node.inputs[1 - side]
            if draw and draw.mean == 0 and self._disturbs(node, draw, clean):
                return Noise(node.name, clean, draw, is_added=True)
        return None

    def _multiplied(self, node: Node) -> Noise | None:
        if not (masked := self._masked(node)) or not self._disturbs(node, *masked):
            return None
        draw, clean = masked
        before = self._scaling(self._graph[self._graph.origin(clean)])
        if before and _is_one(draw.mean * before[1]):
            return Noise(node.name, before[0], draw)
        reader = self._sole_reader(node)
        if reader and (after := self._scaling(reader)) and _is_one(draw.mean * after[1]):
            return Noise(reader.name, clean, draw)
        if _is_one(draw.mean):
            return Noise(node.name, clean, draw)
        return Noise(node.name, clean, draw, draw.mean) if draw.threshold else None

    def _masked(self, node: Node) -> tuple[Draw, str] | None:
        """The random factor of this node, and the tensor that it multiplies."""
        if node.op == "Mul" and len(node.inputs) == 2:
            for factor, clean in (node.inputs, node.inputs[::-1]):
                if (draw := self._draws.of(factor)) and draw.mean:
                    return draw, clean
        elif node.op in ops.SELECTS and len(node.inputs) == 3 and (mask := self._draws.of(node.inputs[0])):
            if self._draws.number(node.inputs[2]) == 0:
                return mask, node.inputs[1]
            if self._draws.number(node.inputs[1]) == 0:
                return mask.affine(-1, 1), node.inputs[2]
        return None

    def _scaling(self, node: Node) -> tuple[str, float] | None:
        """The operand and factor, if the node scales a tensor by a number."""
        if len(node.inputs) == 2 and (node.op == "Mul" or node.op in ops.DIVISIONS):
            for side in (1, 0) if node.op == "Mul" else (1,):
                if number := self._draws.number(node.inputs[side]):
                    return node.inputs[1 - side], number if node.op == "Mul" else 1 / number
        return None

    def _sole_reader(self, node: Node) -> Node | None:
        while len(readers := self._readers[node.name]) == 1:
            node = readers[0]
            if node.op != "Identity":
                return node
        return None

    def _disturbs(self, node: Node, draw: Draw, clean: str) -> bool:
        """Whether the node is the clean tensor with noise on it, and no sample that the model means to draw."""
        if self._multiplies_samples(node, clean):
            return False
        origin = self._graph.origin
        scales = {node_of(scale) for scale in draw.scales if origin(scale) != origin(clean)}
        if not scales:
            return True
        return scales.isdisjoint(self._learnt) and (scales.isdisjoint(self._data) or node_of(clean) in self._data)

    def _multiplies_samples(self, node: Node, clean: str) -> bool:
        before, after = declared_shape(self._graph, clean), declared_shape(self._graph, node.name)
        if before is None or after is None:
            return False
        return len(before) != len(after) or any(old == 1 and new != 1 for old, new in zip(before, after, strict=True))

    @cached_property
    def _learnt(self) -> set[str]:
        graph = self._graph
        roots = [n.name for n in graph if n.op in ops.LINEAR or (n.op in ops.VARIABLES and self._is_float_array(n))]
        return graph.downstream(roots, not_through=ops.SHAPE_READERS)

    @cached_property
    def _data(self) -> set[str]:
        graph = self._graph
        roots = [n.name for n in graph if n.op in ops.PLACEHOLDERS and declared_shape(graph, n.name) not in ((), None)]
        return graph.downstream(roots, not_through=ops.SHAPE_READERS)

    def _is_float_array(self, variable: Node) -> bool:
        return "float" in str(variable.attr("dtype")) and variable.attr("shape") not in ((), (1,))
