"""Writes a graph a node at a time, typed and folded, so that each step of a loop knows the sizes and counters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.inference import TensorType
from export_sdk.graph.ir import Graph, Node, constant, make_node, node_of, tensor_name, type_attr
from export_sdk.graph.passes.constants import typed_and_folded
from export_sdk.graph.passes.loops.schedule import NotUnrollable
from export_sdk.graph.shapes.kernels import ShapeInference
from export_sdk.graph.tensors import static

_BOUND_DEPTH = 8
_ANYTHING = (-math.inf, math.inf)
# How each compares, and which operand is the smaller where it holds.
_COMPARISONS = {
    "Less": (np.less, 0),
    "LessEqual": (np.less_equal, 0),
    "Greater": (np.less, 1),
    "GreaterEqual": (np.less_equal, 1),
}


class Writer:
    """A growing graph. No new name is one of the source's, since a kept name stands for the same values."""

    def __init__(self, source: Graph) -> None:
        self.graph = source.with_nodes(())
        self.types: dict[str, TensorType] = {}
        self._source = source
        self._inference = ShapeInference()
        self._branches: dict[str, int] = {}
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def free_name(self, wanted: str) -> str:
        name, count = wanted, 0
        while name in self.graph.nodes or name in self._source.nodes:
            count += 1
            name = f"{wanted}_{count}"
        return name

    def is_in_branch(self, tensor: str) -> bool:
        return node_of(tensor) in self._branches

    def put(self, node: Node) -> list[str]:
        """The tensors that hold the node's results. A new node that folds shares its constant with all equal ones."""
        depth = max((self._branches.get(name, 0) for name in node.predecessors), default=0)
        kinds, values = typed_and_folded(node, self.graph, self.types, self._inference, depth > 0)
        if values is None:
            if (depth := depth + (node.op in ops.SWITCHES) - (node.op in ops.MERGES)) > 0:
                self._branches[node.name] = depth
            return self._keep(node, kinds)
        if node.name not in self._source.nodes:
            return [self.constant(node.name, value) for value in values]
        first = self._keep(constant(node.name, values[0]), [TensorType(kinds[0].dtype, values[0].shape)])
        return [*first, *(self.constant(f"{node.name}/output", value) for value in values[1:])]

    def _keep(self, node: Node, kinds: Sequence[TensorType]) -> list[str]:
        self.graph.put(node)
        tensors = [tensor_name(node.name, port) for port in range(len(kinds))]
        self.types.update(zip(tensors, kinds, strict=True))
        return tensors

    def add(self, wanted: str, op: str, inputs: Sequence[str], **attrs: Any) -> list[str]:
        return self.put(make_node(self.free_name(wanted), op, inputs, **attrs))

    def constant(self, wanted: str, value: np.ndarray) -> str:
        key = (value.dtype.name, value.shape, value.tobytes())
        if key not in self._constants:
            [self._constants[key]] = self.put(constant(self.free_name(wanted), value))
        return self._constants[key]

    def type_of(self, tensor: str) -> Any:
        return type_attr(self.types[tensor].dtype)

    def shape(self, tensor: str) -> tuple[int, ...]:
        if (shape := static(self.types[tensor].shape)) is None:
            raise NotUnrollable(f"the size of {tensor!r} depends on the data")
        return shape

    def value(self, tensor: str) -> np.ndarray:
        if (value := self.graph.value(tensor)) is None:
            raise NotUnrollable(f"the index or size {tensor!r} depends on the data")
        return value

    def bounds(self, tensor: str, depth: int = 0) -> tuple[float, float]:
        """The least and the greatest value of a number or a truth, whatever the data."""
        node = self.graph[tensor]
        if node.value is not None and node.value.size == 1 and node.value.dtype.kind in "biuf":
            return node.value.item(), node.value.item()
        if depth > _BOUND_DEPTH or node.op not in ("Identity", "Minimum", "Maximum", "LogicalAnd", *_COMPARISONS):
            return (0, 1) if self.types[tensor].dtype == "bool" else _ANYTHING
        lows, highs = zip(*(self.bounds(operand, depth + 1) for operand in node.inputs), strict=True)
        if node.op in _COMPARISONS:
            compare, small = _COMPARISONS[node.op]
            return compare(highs[small], lows[1 - small]), compare(lows[small], highs[1 - small])
        choose = max if node.op == "Maximum" else min
        return choose(lows), choose(highs)
