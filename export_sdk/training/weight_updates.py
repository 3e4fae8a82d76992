"""Finds the variables that each call writes although they remember nothing: training's upkeep of the weights.

    w = w * mask                      an unstripped pruning mask: every call after the first writes the same
    u = normalise(u W' W), W / sigma  spectral norm: u only refines one number, by which the weights are divided

Both are worked out once, from the stored values. What an update does is found by running it for two calls.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.errors import listed
from export_sdk.graph import ops
from export_sdk.graph.cut import without_side_effects
from export_sdk.graph.ir import Graph, node_of
from export_sdk.graph.passes.freeze import freeze
from export_sdk.graph.writes import why_no_values, with_writes_as_values, writes_to
from export_sdk.records import Arrays, Change, Decision
from export_sdk.training.naming import Names
from export_sdk.training.state import State
from export_sdk.training.subgraph import checked, with_switches
from export_sdk.training.untrain import Untrained, untrain
from export_sdk.training.values import stored_value

_SETTLED = "no input reaches the update, and every call gives the same weights, as with a pruning mask"
_POWER_ITERATION = "no input reaches the update, a power iteration that only scales weights, as in spectral norm"
_CLOSE = 1e-4


@dataclass(frozen=True)
class _Call:
    """What a call leaves in each variable, and the `weights`: the constants that it hands to the layers."""

    written: Arrays
    weights: Arrays


def find_weight_updates(found: Untrained) -> dict[State, str]:
    """With the evidence for each."""
    graph, last_writes = _with_values(found)
    if not last_writes:
        return {}
    fixed = graph.nodes.keys() - _varying(graph, found.subgraph.pins)
    handed = {t for node in graph if node.name not in fixed for t in node.inputs} | set(found.subgraph.outputs)
    updated = fixed & graph.downstream(last_writes)
    handed = {tensor for tensor in handed if node_of(tensor) in updated}
    part = graph.pruned([*handed, *last_writes.values()])
    stored = {n.name: stored_value(found.subgraph.names.model, n.name) for n in part if n.op in ops.VARIABLES}
    start = {name: value for name, value in stored.items() if value is not None} | dict(found.subgraph.pins)
    first = _run(part, start, last_writes, handed) if stored.keys() <= start.keys() else None
    second = first and _run(part, start | first.written, last_writes, handed)
    if not first or not second:
        return {}
    evidence = {name: _evidence(part, name, last_writes, first, second) for name in last_writes}
    others = {state.variable for state in found.state if not evidence.get(state.variable)}
    proven = (state for state in found.state if state.variable not in others)
    return {s: evidence[s.variable] for s in proven if others.isdisjoint(part.upstream([last_writes[s.variable]]))}


def without_weight_updates(found: Untrained, updates: Mapping[State, str], batch_norm: str) -> Untrained:
    """The model in which these updates give their values to the rest of the call, and store nothing."""
    model, endpoints = found.subgraph.names.model, found.subgraph.endpoints
    whole = model.require_graph()
    for state in updates:
        writes = [whole[node.name] for node in writes_to(found.updating, state.variable)]
        whole = with_writes_as_values(whole, state.variable, writes)
    names = Names(replace(model, graph=whole, original=None))
    return untrain(with_switches(names, endpoints, checked(endpoints.cut(whole))), batch_norm)


def with_record(result: Untrained, updates: Mapping[State, str]) -> Untrained:
    text = "Updates that no input reaches are worked out once, from the stored values."
    change = Change("weight_updates", text, tuple(state.variable for state in updates))
    decisions = [_decision([s for s in updates if updates[s] == why], why) for why in dict.fromkeys(updates.values())]
    return replace(result, changes=[change, *result.changes], choices=[*result.choices, *decisions])


def _decision(states: Sequence[State], evidence: str) -> Decision:
    subject = f"the update of {listed([state.label for state in states], 4)}"
    return Decision("state", subject, "worked out once", ("inputs and outputs",), evidence, "--state")


def _varying(graph: Graph, pins: Arrays) -> set[str]:
    sources = (node for node in graph if node.op in ops.PLACEHOLDERS or ops.is_random(node.op))
    return graph.downstream(node.name for node in sources if node.name not in pins)


def _with_values(found: Untrained) -> tuple[Graph, dict[str, str]]:
    """The call with values in place of the writes that no input reaches, and the last of those for each variable."""
    graph, varying, last_writes = found.updating, _varying(found.updating, found.subgraph.pins), {}
    for variable in (state.variable for state in found.state if not state.is_loose):
        writes = writes_to(found.updating, variable)
        if writes and varying.isdisjoint(node.name for node in writes) and not why_no_values(found.updating, variable):
            graph = with_writes_as_values(graph, variable, writes)
            last_writes[variable] = writes[-1].name
    return without_side_effects(graph, [*found.subgraph.outputs, *last_writes.values()]), last_writes


def _run(part: Graph, values: Arrays, last_writes: Mapping[str, str], handed: set[str]) -> _Call | None:
    from export_sdk.graph.passes.constants import fold_constants
    from export_sdk.graph.shapes.kernels import ShapeInference

    if any(ops.writes_variable(node.op) for node in part):
        return None
    folded = fold_constants(freeze(part, values), [*handed, *last_writes.values()], ShapeInference())[0].graph
    written = {name: value for name, write in last_writes.items() if (value := folded[write].value) is not None}
    weights = {node.name: node.value for node in folded.pruned(handed) if node.value is not None}
    return _Call(written, weights) if len(written) == len(last_writes) else None


def _evidence(part: Graph, variable: str, last_writes: Mapping[str, str], first: _Call, second: _Call) -> str:
    reached = part.downstream([variable])
    # A constant of a later port has a name of its own, and may come from any variable.
    pairs = [(first.weights[n], second.weights[n]) for n in first.weights if n in reached or n not in part]
    written = first.written[variable], second.written[variable]
    if all(np.array_equal(*pair) for pair in (written, *pairs)):
        return _SETTLED
    # The left and the right vector may both be stored.
    sources = part.upstream([last_writes[variable]]) & last_writes.keys()
    products = [name for name in part.upstream(last_writes[one] for one in sources) if part[name].op in ops.LINEAR]
    is_direction = all(v.size > 1 and v.dtype.kind == "f" and abs(np.linalg.norm(v) - 1) < _CLOSE for v in written)
    is_iteration = is_direction and len(products) > 1 and all(_differ_by_a_factor(*pair) for pair in pairs)
    return _POWER_ITERATION if is_iteration else ""


def _differ_by_a_factor(one: np.ndarray, other: np.ndarray) -> bool:
    one, other = one * np.linalg.norm(other), other * np.linalg.norm(one)
    return bool(np.abs(one - other).max(initial=0) <= _CLOSE * np.abs(one).max(initial=0))
