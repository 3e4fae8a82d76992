"""Follows pinned switches through a graph, and deletes what they turn off.

    Switch(x, false) -> a, b -> Merge    becomes   x -> a
    Select(false, a, b)                  becomes   b
    x * floor(1.0 + uniform)             becomes   x
    x + normal * 0.0                     becomes   x

A node that is decided becomes an Identity of the same name. A condition that depends on data is left alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of, tensor_name
from export_sdk.graph.loops import is_back_edge
from export_sdk.graph.ranges import Range, range_of, range_of_value
from export_sdk.records import Arrays


@dataclass
class Resolved:
    """A graph less what its pins turn off. `ports` gives the tensor that each decided Switch stands for, `silencers`
    are the dropouts that drop everything, and `dead_outputs` lie on a branch that is not taken.
    """

    graph: Graph
    ranges: dict[str, Range] = field(default_factory=dict)
    ports: dict[str, str] = field(default_factory=dict)
    decided: list[str] = field(default_factory=list)
    silencers: set[str] = field(default_factory=set)
    dead_outputs: list[str] = field(default_factory=list)


def resolve(graph: Graph, pins: Arrays, outputs: Sequence[str]) -> Resolved:
    """`pins` go by node name."""
    if not any(node.op in ops.SWITCHES | ops.SELECTS or ops.is_random(node.op) for node in graph) and not pins:
        return Resolved(graph.pruned(outputs))
    return _Resolver(graph, pins).run(outputs)


class _Resolver:
    def __init__(self, graph: Graph, pins: Arrays) -> None:
        self._source = graph
        self._pins = pins
        self._result = Resolved(graph.copy())
        self._dead_nodes: set[str] = set()
        self._dead_ports: set[str] = set()

    def run(self, outputs: Sequence[str]) -> Resolved:
        result = self._result
        for node in self._source.ordered():
            if node.op in ops.MERGES:
                self._merge(node)
            elif any(map(self._is_dead, node.inputs)) or not self._dead_nodes.isdisjoint(node.controls):
                self._dead_nodes.add(node.name)
            else:
                self._visit(node)
        result.dead_outputs = [tensor for tensor in outputs if self._is_dead(tensor)]
        result.graph.rewire({port: name for name, port in result.ports.items() if port != name})
        result.graph = result.graph.pruned(outputs)
        result.decided = [name for name in result.decided if name in result.graph]
        return result

    def _is_dead(self, tensor: str) -> bool:
        return tensor in self._dead_ports or node_of(tensor) in self._dead_nodes

    def _range(self, tensor: str) -> Range | None:
        return self._result.ranges.get(node_of(tensor))

    def _forward(self, node: Node, tensor: str) -> None:
        controls = tuple(name for name in node.controls if name not in self._dead_nodes)
        self._result.graph.put(Node(node.name, "Identity", (tensor,), {"T": node.attrs.get("T")}, controls))
        self._result.decided.append(node.name)
        self._note(node, self._range(tensor))

    def _note(self, node: Node, bounds: Range | None) -> None:
        if bounds:
            self._result.ranges[node.name] = bounds

    def _merge(self, node: Node) -> None:
        live = [tensor for tensor in node.inputs if not self._is_dead(tensor)]
        if all(is_back_edge(self._source, tensor) for tensor in live):
            self._dead_nodes.add(node.name)
        elif len(live) == 1:
            self._forward(node, live[0])
        elif len(live) < len(node.inputs):
            self._result.graph.put(node.but(inputs=tuple(live)).with_attrs(N=len(live)))

    def _visit(self, node: Node) -> None:
        if node.name in self._pins:
            self._note(node, range_of_value(np.asarray(self._pins[node.name]), pinned=True))
            return
        operands = [self._range(tensor) for tensor in node.inputs]
        if node.op in ops.SWITCHES and len(operands) == 2 and operands[1] and operands[1].point is not None:
            taken = int(bool(operands[1].point))
            self._dead_ports.add(tensor_name(node.name, 1 - taken))
            self._result.ports[node.name] = tensor_name(node.name, taken)
            self._forward(node, node.inputs[0])
        elif node.op in ops.SELECTS and len(operands) == 3:
            self._select(node, operands)
        elif node.op == "All" and (false := self._false_member(node)):
            self._note(node, false)
        elif (kept := self._unchanged_operand(node, operands)) is not None:
            self._forward(node, kept)
        else:
            self._note(node, range_of(node, operands))

    def _false_member(self, node: Node) -> Range | None:
        """`reduce_all([training, ...])` is false with `training`, whatever the rest."""
        members, axes = self._source[node.inputs[0]], self._source.value(node.inputs[-1])
        whole = self._source[node.inputs[-1]].op == "Range" if axes is None else members.attr("axis", 0) in axes
        if members.op != "Pack" or not whole:
            return None
        return next((bounds for bounds in map(self._range, members.inputs) if bounds and bounds.point == 0), None)

    def _select(self, node: Node, operands: list[Range | None]) -> None:
        condition = operands[0]
        if not condition or condition.point is None:
            return
        side = 1 if condition.point else 2
        chosen, value = operands[side], self._source.value(node.inputs[side])
        if condition.random and chosen and not operands[3 - side]:
            self._result.silencers.add(node.name)
        # SelectV2 broadcasts, so a lone number cannot stand for its result.
        if node.op == "SelectV2" and chosen and (condition.random or (value is not None and value.ndim == 0)):
            self._note(node, chosen._replace(random=condition.random, pinned=condition.pinned))
        else:
            self._forward(node, node.inputs[side])

    def _unchanged_operand(self, node: Node, operands: list[Range | None]) -> str | None:
        """The operand that a mask of ones or a noise of zeros leaves as it is."""
        if len(operands) != 2 or (node.op != "Mul" and node.op not in ops.ADDS):
            return None
        for side, bounds in enumerate(operands):
            other = operands[1 - side]
            if not bounds:
                continue
            if node.op == "Mul" and bounds.random:
                if bounds.point == 1 and not (other and self._source.value(node.inputs[1 - side]) is not None):
                    return node.inputs[1 - side]
                if bounds.point == 0 and self._source[node.inputs[side]].op in ("Floor", "Cast"):
                    self._result.silencers.add(node.name)
            elif node.op != "Mul" and bounds.point == 0 and (bounds.random or bounds.pinned) and not other:
                return node.inputs[1 - side]
        return None
