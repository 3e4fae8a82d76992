"""Every while loop becomes its steps, by running the graph on its shapes and counters alone.

    h = h0; while t < 2: h = cell(x[t], h)   becomes   cell(x[1], cell(x[0], h0))

A loop that the data may end early, as sequence lengths do, runs to its bound, and a Select keeps the result of the last
step that counts. A node whose operands are the same in several steps is written once, so the weights are shared.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from export_sdk import limits
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, make_node, node_of, split_port
from export_sdk.graph.loops import has_loop, is_back_edge
from export_sdk.graph.passes.base import Context, Rewrite
from export_sdk.graph.passes.loops.lists import Elements, ListOp, Value, is_list_op, too_long, zeros
from export_sdk.graph.passes.loops.schedule import Frame, NotUnrollable, Step, schedule
from export_sdk.graph.passes.loops.writer import Writer
from export_sdk.graph.shapes.kernels import ShapeError
from export_sdk.records import Arrays, Progress, silent
from export_sdk.system.progress import Tally

_CARRIERS = ops.ENTERS | ops.EXITS | {"Identity", "NextIteration"}


def unroll_loops(graph: Graph, context: Context) -> Rewrite:
    """Raises NotUnrollable unless all loops can go."""
    if not has_loop(graph):
        return Rewrite(graph, [])
    result = _unrolled(graph, context.progress).writer.graph
    if lost := [name for name in context.outputs if name not in result]:
        raise NotUnrollable(f"{lost[0]!r} is no tensor after the loop")
    return Rewrite(result, [node.name for node in graph if node.op == "LoopCond"])


def start_values(graph: Graph) -> Arrays:
    """By its Enter node, each variable of an outermost loop that starts from a constant. Raises NotUnrollable."""
    unroller = _unrolled(graph)
    enters = [node for frame in schedule(graph) if isinstance(frame, Frame) for node in frame.enters]
    tensors = {node.name: unroller.value(node.name) for node in enters if not node.attr("is_constant")}
    values = {name: unroller.writer.graph.value(tensor) for name, tensor in tensors.items() if isinstance(tensor, str)}
    return {name: value for name, value in values.items() if value is not None}


def _unrolled(graph: Graph, progress: Progress = silent) -> "_Unroller":
    unroller = _Unroller(graph, progress)
    try:
        unroller.run(schedule(graph))
    except ShapeError as error:
        raise NotUnrollable(f"the shapes of a step do not fit at {error.node!r}") from error
    return unroller


class _Unroller:
    """Holds what each node gave when it last ran. None stands for a node or a port on a branch that is not taken."""

    def __init__(self, graph: Graph, progress: Progress) -> None:
        self.writer = Writer(graph)
        self._source, self._progress = graph, progress
        self._results: dict[str, Sequence[Value | None] | None] = {}
        self._pivots: dict[str, tuple[str, ...]] = {}
        self._written: dict[tuple[str, tuple[str, ...], tuple[str, ...]], list[str]] = {}
        self._turns: list[int] = []
        self._steps_taken = 0

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Frame):
                self._loop(step)
                continue
            self._visit(step)
            if not self._turns:
                self._keep_name(step)

    def value(self, tensor: str) -> Value | None:
        name, port = split_port(tensor)
        results = self._results.get(name)
        return results[port] if results and port < len(results) else None

    def _name(self, node: Node) -> str:
        if not self._turns:
            return node.name
        return self.writer.free_name(f"{node.name}/step_{'_'.join(map(str, self._turns))}")

    def _keep_name(self, node: Node) -> None:
        value = self.value(node.name)
        if isinstance(value, str) and node.name not in self.writer.graph:
            copy = self.writer.put(make_node(node.name, "Identity", [value], T=self.writer.type_of(value)))
            self._results[node.name] = [*copy, *(self._results[node.name] or ())[1:]]

    def _visit(self, node: Node) -> None:
        operands = [self.value(tensor) for tensor in node.inputs]
        live = [operand for operand in operands if operand is not None]
        is_dead = not live if node.op in ops.MERGES else len(live) < len(operands)
        if is_dead or any(self._results[name] is None for name in node.controls):
            self._results[node.name] = None
            return
        pivots = tuple(dict.fromkeys(pivot for name in node.controls for pivot in self._pivots.get(name, ())))
        results = self._results[node.name] = self._evaluate(node, live, pivots)
        first = next((result for result in results if result is not None), None)
        is_pivot = isinstance(first, str) and self.writer.is_in_branch(first)
        self._pivots[node.name] = (node_of(str(first)),) if is_pivot else pivots

    def _evaluate(self, node: Node, operands: list[Value], pivots: tuple[str, ...]) -> Sequence[Value | None]:
        """`pivots` are the nodes that hold it in a branch which the data decides."""
        tensors = [operand for operand in operands if isinstance(operand, str)]
        has_list = len(tensors) < len(operands)
        if is_list_op(node.op):
            return ListOp(self.writer, node, self._name(node), operands).results()
        if node.op == "NoOp":
            return []
        if node.op in ops.SWITCHES and (taken := self.writer.graph[tensors[-1]].value) is not None:
            return [None, operands[0]] if taken else [operands[0], None]
        if node.op in ops.SWITCHES and has_list:
            return [operands[0]] * 2
        if node.op in ops.MERGES and len(set(operands)) == 1:
            return operands[:1]
        is_held = bool(pivots) or any(map(self.writer.is_in_branch, tensors))
        if node.op in (*_CARRIERS, "IdentityN") and (has_list or not is_held):
            return operands
        if has_list:
            raise NotUnrollable(f"{node.name!r} ({node.op}) needs a list as it is")
        return self._write(node, tuple(tensors), pivots)

    def _write(self, node: Node, tensors: tuple[str, ...], pivots: tuple[str, ...]) -> list[str]:
        key = (node.name, tensors, pivots)
        if key not in self._written:
            if node.op in _CARRIERS:
                node = make_node(node.name, "Identity", T=node.attrs["T"])
            elif node.op in ops.MERGES:
                node = node.with_attrs(N=len(tensors))
            self._written[key] = self.writer.put(node.but(name=self._name(node), inputs=tensors, controls=pivots))
        return self._written[key]

    def _loop(self, frame: Frame) -> None:
        self._turns.append(0)
        self.run(frame.enters)
        final = self._turn(frame)
        self._set(frame, final, is_running=False)
        self.run(frame.body)
        self._turns.pop()
        for step in frame.body if not self._turns else ():
            if isinstance(step, Node) and step.op in ops.EXITS:
                self._keep_name(step)

    def _carried(self, frame: Frame, from_last_step: bool) -> list[Value | None]:
        edges = ([t for t in head.inputs if is_back_edge(self._source, t) == from_last_step] for head in frame.heads)
        return [self.value(tensors[0]) if tensors else None for tensors in edges]

    def _set(self, frame: Frame, values: Sequence[Value | None], is_running: bool) -> None:
        for head, value in zip(frame.heads, values, strict=True):
            self._results[head.name] = None if value is None else [value]
        self._results[frame.condition.name] = [self.writer.constant(self._name(frame.condition), np.array(is_running))]

    def _turn(self, frame: Frame) -> list[Value | None]:
        """Runs every step, and returns the loop's variables at its end."""
        final = current = self._carried(frame, from_last_step=False)
        still_running = None
        tally = Tally("Unrolling the steps of a loop", self._progress if len(self._turns) == 1 else silent)
        for turn in count():
            self._turns[-1] = turn
            self._set(frame, current, is_running=True)
            self.run(frame.test)
            condition = self.value(frame.condition.inputs[0])
            if not isinstance(condition, str):
                break
            is_sure, is_possible = self.writer.bounds(condition)
            if not is_possible:
                break
            if not is_sure:
                still_running = self._both(frame, still_running, condition)
            self._count_step(is_open=still_running is not None)
            if turn:
                tally.reach(turn, turn + self._steps_left(frame))
            self.run(frame.body)
            following = self._carried(frame, from_last_step=True)
            if still_running:
                states = zip(frame.heads, following, current, final, strict=True)
                final = [self._chosen(head, still_running, *values) for head, *values in states]
            else:
                final = following
            current = following
        return final

    def _steps_left(self, frame: Frame) -> int:
        """A guess for the progress alone: how far the counters are from their bounds. 0 if none is known."""
        tests = (step for step in frame.test if isinstance(step, Node) and step.op == "Less")
        sides = (map(self.value, test.inputs) for test in tests)
        bounds = self.writer.bounds
        gaps = [bounds(end)[1] - bounds(at)[0] for at, end in sides if isinstance(at, str) and isinstance(end, str)]
        return min((gap for gap in gaps if isinstance(gap, int)), default=0)

    def _count_step(self, is_open: bool) -> None:
        self._steps_taken += 1
        if self._steps_taken > limits.LOOP_STEPS:
            raise NotUnrollable("the number of steps depends on the data" if is_open else too_long())
        if len(self.writer.graph) > limits.NODES:
            raise NotUnrollable(f"the steps would take more than {limits.NODES:,} nodes")

    def _both(self, frame: Frame, earlier: str | None, condition: str) -> str:
        if earlier is None:
            return condition
        return self.writer.add(self._name(frame.condition), "LogicalAnd", [earlier, condition])[0]

    def _chosen(
        self, head: Node, is_running: str, new: Value | None, old: Value | None, final: Value | None
    ) -> Value | None:
        """A variable's `final` value, after a step that made `new` of `old` and that counts only if `is_running`."""
        if new == old:
            return final
        if isinstance(new, str) and isinstance(final, str):
            return self._select(head, is_running, new, final)
        if not (isinstance(new, Elements) and isinstance(old, Elements) and isinstance(final, Elements)):
            raise _grows(head)
        if len(new.items) != len(old.items):
            raise _grows(head)
        items = list(final.items)
        for at, item in enumerate(new.items):
            if item and item != old.items[at]:
                items[at] = self._select(head, is_running, item, items[at] or zeros(self.writer, head.name, new))
        return replace(new, items=tuple(items))

    def _select(self, head: Node, is_running: str, new: str, kept: str) -> str:
        if self.writer.shape(new) != self.writer.shape(kept):
            raise _grows(head)
        return self.writer.add(self._name(head), "Select", [is_running, new, kept], T=self.writer.type_of(new))[0]


def _grows(head: Node) -> NotUnrollable:
    return NotUnrollable(f"the size of {head.name!r} depends on the number of steps, and that on the data")
