"""Finds the step counter with which quantisation-aware training delays its rounding, and sets it past the delay.

    cond(++step >= delay, FakeQuant(x), x)   becomes   FakeQuant(x)

That is the evaluation graph of `tf.contrib.quantize`, which always rounds.
"""

from collections.abc import Collection, Iterator

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.cut import bypass
from export_sdk.graph.ir import Graph, Node, node_of, reachable, split_port
from export_sdk.records import Arrays
from export_sdk.training.choices import GIVEN
from export_sdk.training.switches import Search, Setting

_COUNTS = frozenset({"AssignAdd", "AssignAddVariableOp"})
_CARRIES_COUNT = ops.READS | _COUNTS | {"Cast"}
_CARRIES_TEST = ops.COPIES | {"Squeeze"}
_STATISTICS = ops.FUSED_BATCH_NORMS | {"Mean"}
# By how much the count must pass the number that it is compared with.
_LATER = {"GreaterEqual": 0, "Greater": 1}
_ROLE = "a counter that delays FakeQuant"


def end_delays(search: Search, given: Arrays) -> list[Setting]:
    """The setting of each such counter. In the search's graph it no longer counts."""
    graph, delays = search.graph, dict[str, int]()
    gates = list(_gates(graph))
    for _, counter, delay in gates:
        delays[counter] = max(delay, delays.get(counter, 0))
    readers = graph.consumers() if delays else {}
    settings = []
    for name, delay in delays.items():
        copies = reachable([name], lambda one: (r.name for r in readers[one] if r.op in _CARRIES_COUNT))
        only_compared = all(r.op in _LATER or r.name in copies for copy in copies for r in readers[copy])
        stored = search.stored(name)
        if stored is None or stored.ndim or not only_compared:
            continue
        others = {r.name for copy in copies for r in readers[copy] if r.op in _LATER} - {gate[0] for gate in gates}
        pending = [test for test in others if not _is_past(graph, graph[test], stored)]
        if name not in given and not _only_freeze_batch_norm(graph, pending):
            continue
        counts = {copy: name for copy in copies if graph[copy].op == "AssignAdd"}
        graph.nodes.update(bypass(graph, counts).nodes)
        settings.append(_setting(search, graph[name], stored, delay, given.get(name)))
    return settings


def _is_past(graph: Graph, test: Node, stored: np.ndarray) -> bool:
    """Whether the comparison holds now, and so in every later call."""
    bound = graph.value(test.inputs[1])
    return bound is not None and bool(np.all(stored >= bound + _LATER[test.op]))


def _only_freeze_batch_norm(graph: Graph, tests: Collection[str]) -> bool:
    """`freeze_bn_delay` chooses among corrections of a batch's statistics, which all cancel with the moving ones."""
    if not tests:
        return True
    inputs = [node.name for node in graph if node.op in ops.PLACEHOLDERS]
    data = graph.downstream(inputs, not_through=ops.SHAPE_READERS)
    activations = graph.downstream(inputs, not_through=ops.SHAPE_READERS | _STATISTICS)
    switches = [node for node in graph if node.op in ops.SWITCHES]
    for test in tests:
        steered = {node_of(one.inputs[0]) for one in switches if graph.origin(one.inputs[1], _CARRIES_TEST) == test}
        if steered & activations or not steered & data:
            return False
    return True


def _setting(search: Search, counter: Node, stored: np.ndarray, delay: int, given: np.ndarray | None) -> Setting:
    if given is not None:
        return search.decided("switch", counter, given, ["another value"], GIVEN)
    value = np.asarray(np.maximum(stored, delay), stored.dtype)
    reached = "training was past that" if stored >= delay else f"training stopped at {stored}, before it ever rounded"
    evidence = f"it turns FakeQuant on at step {delay}, as the evaluation graph has it; {reached}"
    setting = search.decided("switch", counter, value, ["0, for no rounding"], evidence)
    return Setting(counter.name, value, setting.choice, search.switch(counter, value, _ROLE))


def _gates(graph: Graph) -> Iterator[tuple[str, str, int]]:
    """For each choice between a tensor and its FakeQuant: its test, the counter, and the first step that rounds."""
    for merge in (node for node in graph if node.op in ops.MERGES and len(node.inputs) == 2):
        for plain, rounded in (merge.inputs, merge.inputs[::-1]):
            fake, branch = graph[graph.origin(rounded, ops.READS)], graph.origin(plain)
            if not fake.op.startswith("FakeQuant") or graph[branch].op not in ops.SWITCHES or split_port(branch)[1]:
                continue
            test = graph[graph.origin(graph[branch].inputs[1], _CARRIES_TEST)]
            if test.op in _LATER and graph.origin(plain, ops.READS) == graph.origin(fake.inputs[0], ops.READS):
                counter, delay = graph[graph.origin(test.inputs[0], _CARRIES_COUNT)], graph.value(test.inputs[1])
                if counter.op in ops.VARIABLES and delay is not None and not delay.ndim:
                    yield test.name, counter.name, int(delay) + _LATER[test.op]
