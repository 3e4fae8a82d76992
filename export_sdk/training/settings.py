"""Gives every flag and rate of a cut graph its value, with the evidence or a question."""

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.discovery.arms import Trial
from export_sdk.graph.discovery.switches import controlling_nodes, switch_candidates
from export_sdk.graph.ir import Graph, Node, reachable
from export_sdk.graph.ranges import ARITHMETIC, MOVERS
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import is_numeric
from export_sdk.records import Arrays, DecisionKind
from export_sdk.training.choices import GIVEN
from export_sdk.training.flag_names import name_hint
from export_sdk.training.flags import settle_flags
from export_sdk.training.rates import probes, settle_rates
from export_sdk.training.switches import Search, Setting, pins_of


def find_settings(search: Search, given: Arrays) -> list[Setting]:
    """`given` are the user's constants. Flags go first, since a rate matters only on the branches that are taken."""
    graph = search.graph
    candidates = [node for node in switch_candidates(graph) if is_numeric(node.attr("dtype"))]
    scaling = controlling_nodes(graph)[1] if candidates else set()
    readers = graph.consumers()
    rates = [node for node in candidates if node.name in scaling and "float" in node.attr("dtype")]
    rates = [node for node in rates if not _is_named_flag(search, node)]
    taken = {node.name for node in rates}
    rates = [node for node in rates if not _is_data(graph, readers, node)]
    flags = [node for node in candidates if node.name not in taken]
    taken |= {node.name for node in flags}
    flags += [node for node in graph if node.name not in taken and _is_named_flag(search, node)]

    settings = [*_as_given(search, "switch", flags, given), *_as_given(search, "noise", rates, given)]
    rates = [node for node in rates if node.name not in given]
    probed = given | probes(graph, rates)
    flag_settings = settle_flags(search, _without_idle_constants(search, flags, probed), probed)
    return [*settings, *flag_settings, *settle_rates(search, rates, given, pins_of(flag_settings))]


def _as_given(search: Search, kind: DecisionKind, nodes: list[Node], given: Arrays) -> list[Setting]:
    return [search.decided(kind, n, given[n.name], ["another value"], GIVEN) for n in nodes if n.name in given]


def _is_data(graph: Graph, readers: dict[str, list[Node]], node: Node) -> bool:
    """A placeholder of unknown rank may be the model's input: then noise takes its shape, or a layer reads it."""
    if node.op != "Placeholder" or declared_shape(graph, node.name) == ():
        return False
    copies = reachable([node.name], lambda name: (r.name for r in readers[name] if r.op in MOVERS | {"Cast"}))
    if any(r.op in ops.LINEAR or r.op == "Shape" for name in copies for r in readers[name]):
        return True
    # Or it is the only thing that is fed at all.
    fed = [other for other in graph if other.op == "Placeholder" and declared_shape(graph, other.name) != ()]
    return len(fed) == 1 and any(r.op in ARITHMETIC for name in copies for r in readers[name])


def _is_named_flag(search: Search, node: Node) -> bool:
    """A number may steer in ways that no pattern finds, so its name is cause to look at it."""
    if node.op not in ops.PLACEHOLDERS | ops.VARIABLES or declared_shape(search.graph, node.name) != ():
        return False
    if not is_numeric(node.attr("dtype")) or name_hint(node.name).trains_when is None:
        return False
    default = search.default(node)
    return node.op == "Placeholder" or (default is not None and bool(np.isin(default, (0, 1)).all()))


def _without_idle_constants(search: Search, flags: list[Node], pins: Arrays) -> list[Node]:
    """A graph may have thousands of boolean constants. They are worth their trials only if they hold training on."""
    constants = [node for node in flags if node.value is not None and not name_hint(node.name).mentions_phase]
    flipped = {node.name: np.logical_not(node.value) for node in constants if node.value is not None}
    if not flipped or _signs(search, pins) - _signs(search, pins | flipped):
        return flags
    return [node for node in flags if node.name not in flipped]


def _signs(search: Search, pins: Arrays) -> set[str]:
    trial = Trial(search.resolve(pins), search.outputs, pins)
    return trial.effects | trial.statistics
