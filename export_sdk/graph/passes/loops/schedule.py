"""The order in which a graph's nodes run, with each while loop as one step of the frame around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, reachable
from export_sdk.graph.loops import find_loops, is_loop_head


class NotUnrollable(Exception):
    """A reason why the loops of a graph must stay."""


@dataclass(frozen=True, eq=False)
class Frame:
    """A loop's nodes by their part. The `heads` hold its variables, and the `test` leads up to the `condition`."""

    enters: Sequence[Node]
    heads: Sequence[Node]
    test: Sequence["Step"]
    condition: Node
    body: Sequence["Step"]


Step = Node | Frame


def schedule(graph: Graph) -> list[Step]:
    members = {(*loop.outer_frames, loop.frame): loop.members for loop in find_loops(graph)}
    return list(_Scheduler(graph, members).steps((), list(graph)))


class _Scheduler:
    def __init__(self, graph: Graph, members: Mapping[tuple[str, ...], Sequence[Node]]) -> None:
        self._graph, self._members = graph, members

    def steps(self, place: tuple[str, ...], nodes: Sequence[Node]) -> dict[Step, list[Step]]:
        """In running order, each with the steps that it waits for."""
        owners: dict[str, Step] = {node.name: node for node in nodes}
        for inner, members in self._members.items():
            if inner[:-1] == place:
                owners |= dict.fromkeys((node.name for node in members), self._frame(inner))
        waits: dict[Step, list[Step]] = {step: [] for step in owners.values()}
        for node in nodes:
            step = owners[node.name]
            if step is not node or not is_loop_head(self._graph, node):
                waits[step] += [owners[name] for name in node.predecessors if owners.get(name, step) is not step]
        try:
            return {step: waits[step] for step in TopologicalSorter(waits).static_order()}
        except CycleError as error:
            raise NotUnrollable("a loop waits for its own result") from error

    def _frame(self, place: tuple[str, ...]) -> Frame:
        waits = self.steps(place, self._members[place])
        nodes = [step for step in waits if isinstance(step, Node)]
        conditions = [node for node in nodes if node.op == "LoopCond"]
        if len(conditions) != 1:
            raise NotUnrollable(f"{place[-1]!r} has {len(conditions)} conditions")
        enters = [node for node in nodes if node.op in ops.ENTERS]
        heads = [node for node in nodes if is_loop_head(self._graph, node)]
        driven = {*enters, *heads, *conditions}
        tested = reachable(waits[conditions[0]], waits.__getitem__)
        test = [step for step in waits if step not in driven and step in tested]
        body = [step for step in waits if step not in driven and step not in tested]
        return Frame(enters, heads, test, conditions[0], body)
