"""Splits a model around the nodes that must stay on the host, into the fewest and largest parts for the NPU.

Parts take turns. Each node goes into the first part of its kind that can have it, which gives the fewest parts; one
that only prepares a later part's work goes there, so that fewer tensors cross.
"""

import graphlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from export_sdk.graph.extract import computed_nodes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import node_of, reachable
from export_sdk.graph.loops import find_nesting
from export_sdk.records import Processor

# A call of the NPU costs more than the host takes for less of the work than this.
_LEAST_SHARE = 0.01
_HANDLES = ("resource", "variant")


@dataclass(frozen=True)
class Stretch:
    """The nodes of one part, in running order, and its share of the model's work."""

    runs_on: Processor
    nodes: tuple[str, ...]
    share: float


@dataclass(frozen=True)
class Partition:
    """A model's parts in running order, and the `reasons` of the nodes that the NPU cannot have."""

    stretches: tuple[Stretch, ...]
    reasons: Mapping[str, str]

    @property
    def host_nodes(self) -> set[str]:
        return {name for stretch in self.stretches if stretch.runs_on == "host" for name in stretch.nodes}

    @property
    def npu_share(self) -> float:
        return sum(stretch.share for stretch in self.stretches if stretch.runs_on == "npu")

    def reason(self, stretch: Stretch) -> str:
        found = dict.fromkeys(self.reasons[name] for name in stretch.nodes if name in self.reasons)
        return "; ".join(found) or ("too little work for a part of its own" if stretch.runs_on == "host" else "")


def control_flow_groups(model: InferenceGraph) -> list[set[str]]:
    """The nodes of each loop or condition, with its lists. No part can end among them."""
    graph, nesting = model.graph, find_nesting(model.graph)
    linked = defaultdict(set)
    for node in graph:
        for tensor in (*node.inputs, *node.controls):
            kind = model.types.get(tensor)
            if node_of(tensor) in nesting or (kind and kind.dtype in _HANDLES):
                linked[node.name].add(node_of(tensor))
                linked[node_of(tensor)].add(node.name)
    groups, left = [], set(linked)
    for name in list(linked):
        if name in left:
            groups.append(reachable([name], linked.__getitem__))
            left -= groups[-1]
    return groups


def partition(model: InferenceGraph, reasons: Mapping[str, str], work: Mapping[str, int]) -> Partition | None:
    """None if no part is left for the NPU. `work` is by node; where there is none at all, the nodes are counted."""
    nodes = computed_nodes(model)
    weights = {name: work.get(name, 0) for name in nodes}
    weights = weights if any(weights.values()) else dict.fromkeys(nodes, 1)
    total, groups = sum(weights.values()), {min(group): group for group in control_flow_groups(model)}
    unit_of = {name: name for name in nodes} | {name: unit for unit, group in groups.items() for name in group}
    needs: dict[str, set[str]] = {unit_of[name]: set() for name in nodes}
    for name in nodes:
        needs[unit_of[name]] |= {unit_of.get(other, "") for other in model.graph[name].predecessors} & needs.keys()
        needs[unit_of[name]].discard(unit_of[name])
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:
        return None
    constant_outputs = [end.name for end in model.outputs if model.graph[end.name].op == "Const"]
    on_host = {unit_of[name] for name in (*reasons, *constant_outputs, *groups) if name in unit_of}

    while len(on_host) < len(order):
        turns = _turns(order, needs, on_host)
        shares: Counter[int] = Counter()
        for name in nodes:
            shares[turns[unit_of[name]]] += weights[name]
        slight = {turn for turn, weight in shares.items() if turn % 2 and weight < _LEAST_SHARE * total}
        if not slight:
            stretches = (
                Stretch("npu" if turn % 2 else "host", tuple(n for n in nodes if turns[unit_of[n]] == turn), w / total)
                for turn, w in sorted(shares.items())
            )
            return Partition(tuple(stretches), reasons)
        on_host |= {unit for unit in order if turns[unit] in slight}
    return None


def _turns(order: list[str], needs: Mapping[str, set[str]], on_host: Collection[str]) -> dict[str, int]:
    """When each unit runs: the host has the even turns, and the NPU the odd ones."""
    readers = defaultdict(list)
    first: dict[str, int] = {}
    for unit in order:
        ready = max((first[other] for other in needs[unit]), default=0)
        first[unit] = ready + (ready % 2 == (unit in on_host))
        for other in needs[unit]:
            readers[other].append(unit)

    def latest(unit: str, later: Mapping[str, int]) -> int:
        due = min((later[reader] for reader in readers[unit]), default=final)
        return due - (due % 2 == (unit in on_host))

    final, last = max(first.values()), dict(first)
    for unit in reversed(order):
        last[unit] = latest(unit, last)
    # A unit stays where it is first ready if it has no choice, or if it goes on with what that part has made.
    stays: set[str] = set()
    for unit in order:
        if first[unit] == last[unit] or any(other in stays and first[other] == first[unit] for other in needs[unit]):
            stays.add(unit)
    turns = dict(first)
    for unit in reversed(order):
        if unit not in stays:
            turns[unit] = latest(unit, turns)
    return turns
