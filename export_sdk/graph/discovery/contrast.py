"""Holds two values of a flag against each other: what each one alone keeps, and where that shows training."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.discovery.arms import Arm, Tracer, Trial, is_learnt
from export_sdk.graph.discovery.means import reduces_first_axis
from export_sdk.graph.ir import Node, node_of

# By join, the arm under one value and that under the other.
_Pairs = dict[str, tuple[Arm, Arm]]
_GAIN_TOLERANCE = 1e-3
_NO_GRADIENT = ("Sign", "Round", "Rint", "Floor", "Ceil", "ArgMax", "ArgMin", "NonMaxSuppression")
_THRESHOLDS = ("Greater", "GreaterEqual", "Less", "LessEqual")


@dataclass(frozen=True)
class Side:
    """What the graph has only under one value of a flag.

    `signs` are random ops, batch statistics and updates. `proof` names a place where this value only adds training
    to what the other computes, and `samples` says that it brings randomness which no export can take out. `weights`
    are stored tensors, of which `trained` are trainable. `test_trait` is work that training has no use for.
    """

    signs: frozenset[str]
    proof: str | None
    samples: bool
    weights: tuple[str, ...]
    trained: tuple[str, ...]
    test_trait: str | None
    loses_outputs: bool


@dataclass(frozen=True)
class Contrast:
    """Two sides, which compute the `same` values, or differ `only_in_training`, or differ in more."""

    sides: tuple[Side, Side]
    same: bool
    only_in_training: bool


def contrast(first: Trial, second: Trial, outputs: Collection[str], trainable: Collection[str] | None) -> Contrast:
    """`trainable` is None where the source does not say."""
    numbers: dict[Hashable, int] = {}
    joins = Tracer(first, second, numbers).joins(), Tracer(second, first, numbers).joins()
    # A node that is a join on one side only reads nothing on the other.
    pairs = {name: (arm, joins[1][name]) for name, arm in joins[0].items() if name in joins[1]}
    swapped = {name: (other, arm) for name, (arm, other) in pairs.items()}
    proofs = _proofs(pairs, second), _proofs(swapped, first)
    differing = {name for name, arms in pairs.items() if not _alike(*arms)}
    comparable = all(node_of(name) in first.signal and node_of(name) in second.signal for name in outputs)
    comparable = comparable and _sources(first) == _sources(second)
    sides = _side(first, second, pairs, proofs[0], trainable), _side(second, first, swapped, proofs[1], trainable)
    explained = differing <= {*proofs[0], *proofs[1]} and not (proofs[0] and proofs[1])
    return Contrast(sides, comparable and not differing, comparable and explained)


def _sources(trial: Trial) -> set[str]:
    return {name for name, node in trial.signal.items() if node.op in ops.PLACEHOLDERS}


def _close(one: float | None, other: float | None) -> bool:
    return one is not None and other is not None and math.isclose(one, other, rel_tol=_GAIN_TOLERANCE)


def _alike(one: Arm, other: Arm) -> bool:
    same_chance = (one.has_noise, one.samples) == (other.has_noise, other.samples)
    same_gain = one.gain == other.gain or _close(one.gain, other.gain)
    return one.number == other.number and same_chance and same_gain


def _proofs(pairs: _Pairs, other_trial: Trial) -> dict[str, str]:
    """By join, how the first arm is the second in training."""
    found = {}
    for name, (arm, other) in pairs.items():
        origin = other_trial.graph[other_trial.graph.origin(name, ops.READS)]
        is_stored = other.reads_stored or origin.op in ops.VARIABLES or origin.value is not None
        same_mean = arm.gain is None or _close(arm.gain, other.gain) or _close(arm.bare_gain, other.gain)
        if arm.has_statistics and not arm.reads_learnt and is_stored and not other.has_statistics:
            found[name] = f"puts the batch's statistics in place of stored ones at {name!r}"
        elif arm.number == other.number and same_mean and arm.has_noise and not other.has_noise:
            found[name] = f"adds dropout or noise to the same values at {name!r}"
    return found


def _side(
    trial: Trial,
    other: Trial,
    pairs: _Pairs,
    proofs: dict[str, str],
    trainable: Collection[str] | None,
) -> Side:
    own = [node for name, node in trial.signal.items() if name not in other.signal]
    weights = [node for key, node in trial.stored.items() if key not in other.stored and is_learnt(node)]
    trained = [node.name for node in weights if trainable is None or node.value is not None or node.name in trainable]
    other_ops = {node.op for name, node in other.signal.items() if name not in trial.signal}
    new = [node for node in own if node.op not in other_ops]
    # A mean over the batch shows training only where the other side has stored statistics in its place.
    statistics = trial.statistics - other.statistics if proofs else set()
    return Side(
        signs=frozenset((trial.effects - other.effects) | statistics),
        proof=next(iter(proofs.values()), None),
        samples=any(arm.samples and not twin.samples for arm, twin in pairs.values()),
        weights=tuple(node.name for node in weights),
        trained=tuple(trained),
        test_trait=_stops_gradients(trial, new) or (None if weights else _averages(trial, other, own)),
        loses_outputs=bool(trial.resolved.dead_outputs),
    )


def _stops_gradients(trial: Trial, nodes: list[Node]) -> str | None:
    # Training gets round such an op with a straight-through estimate.
    if any(node.op == "StopGradient" for node in nodes):
        return None
    selecting = {node_of(node.inputs[0]) for node in trial.signal.values() if node.op in ops.SELECTS}
    for node in nodes:
        if node.op.startswith(_NO_GRADIENT) or (node.op in _THRESHOLDS and node.name not in selecting):
            return f"passes no gradient through {node.name!r}"
    return None


def _averages(trial: Trial, other: Trial, own: list[Node]) -> str | None:
    layers, fewer = (sum(node.op in ops.LINEAR for node in one.signal.values()) for one in (trial, other))
    if layers > fewer and trial.depth <= other.depth:
        return "runs the same weights several times, as an average over flips or crops does"
    means = (node.name for node in own if node.op == "Mean" and reduces_first_axis(trial.graph, node))
    average = next((name for name in means if name not in trial.statistics), None)
    return average and f"averages several results at {average!r}"
