"""Sums up what one value of a flag makes a graph compute, so that it can be held against the other value.

A join is a node that both values keep, and an arm is what leads to it under one of them. Equal computations get equal
numbers, whatever their nodes are called. Noise and plain factors do not count for the number: they go into the gain.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.discovery.means import batch_statistics
from export_sdk.graph.draws import Draws
from export_sdk.graph.ir import Node, node_of, reachable, split_port
from export_sdk.graph.resolve import Resolved

_SAMPLED_VALUES = 2048


@dataclass(frozen=True)
class Arm:
    """A computation by its `number`. `gain` is its mean factor, and `bare_gain` the same without the masks' means.

    The rest says what lies on it since the last joins: noise; other randomness; statistics of the batch; a stored
    tensor that the other value does not read; and one such that training changed.
    """

    number: int
    gain: float | None = 1.0
    bare_gain: float | None = 1.0
    has_noise: bool = False
    samples: bool = False
    has_statistics: bool = False
    reads_stored: bool = False
    reads_learnt: bool = False

    def times(self, factor: float | None, is_random: bool = False) -> "Arm":
        if factor is None or self.gain is None or self.bare_gain is None:
            return replace(self, gain=None, bare_gain=None)
        return replace(self, gain=self.gain * factor, bare_gain=self.bare_gain * (1 if is_random else factor))

    def joined(self, others: Sequence["Arm"]) -> "Arm":
        traits = ("has_noise", "samples", "has_statistics", "reads_stored", "reads_learnt")
        return replace(self, **{trait: any(getattr(arm, trait) for arm in (self, *others)) for trait in traits})


class Trial:
    """A graph under one value of a flag. `settings` are the switches, which are no data.

    `signal` are the nodes, in order, that carry data or weights to the outputs; `stored` has a key for each weight.
    """

    def __init__(self, resolved: Resolved, outputs: Sequence[str], settings: Collection[str]) -> None:
        self.resolved, self.graph = resolved, resolved.graph
        self.draws = Draws(self.graph, resolved.ranges)
        needed = reachable(map(node_of, outputs), lambda name: map(node_of, self.operands(self.graph[name])))
        self.order = [node for node in self.graph.ordered() if node.name in needed]
        self.signal: dict[str, Node] = {}
        for node in self.order:
            if self._carries_signal(node, settings):
                self.signal[node.name] = node

    def operands(self, node: Node) -> Sequence[str]:
        """The inputs whose values count on average."""
        draw = self.draws.of(node.name)
        if draw or self.draws.number(node.name) is not None or node.op in ops.SHAPE_READERS:
            return ()
        if node.op in ops.PLACEHOLDERS:
            return ()
        if ops.is_training_batch_norm(node):
            return node.inputs[:3]
        return node.inputs[:1] if ops.writes_variable(node.op) else node.inputs

    def _carries_signal(self, node: Node, settings: Collection[str]) -> bool:
        if node.name in settings or (self.draws.number(node.name) is not None and node.value is None):
            return False
        if node.value is not None:
            return node.value.dtype.kind == "f" and node.value.ndim > 0
        if node.op in ops.VARIABLES:
            return "float" in str(node.attr("dtype"))
        operands = self.operands(node)[:1] if node.op in ops.READS else self.operands(node)
        return node.op in ops.PLACEHOLDERS or any(node_of(tensor) in self.signal for tensor in operands)

    @cached_property
    def stored(self) -> dict[Hashable, Node]:
        weights = (node for node in self.signal.values() if node.op in ops.VARIABLES or node.value is not None)
        return {stored_key(node): node for node in weights}

    @cached_property
    def effects(self) -> set[str]:
        """The random ops, updates and training batch norms, which inference does without as a rule."""
        nodes = self.graph
        return {
            n.name for n in nodes if ops.is_random(n.op) or ops.writes_variable(n.op) or ops.is_training_batch_norm(n)
        }

    @cached_property
    def statistics(self) -> set[str]:
        return batch_statistics(self.graph) & self.signal.keys()

    @cached_property
    def depth(self) -> int:
        """The most layers on any one way to the outputs."""
        depths: dict[str, int] = {}
        for name, node in self.signal.items():
            before = (depths.get(node_of(tensor), 0) for tensor in self.operands(node))
            depths[name] = max(before, default=0) + (node.op in ops.LINEAR)
        return max(depths.values(), default=0)


def stored_key(node: Node) -> Hashable:
    """A constant goes by its values, since freezing may give each branch its own copy of a weight."""
    return node.name if node.value is None else (node.value.shape, _sample(node.value).astype(float).tobytes())


def is_learnt(node: Node) -> bool:
    """A constant of one repeated value is a default, such as the scale of a batch norm that has none."""
    return node.value is None or len(np.unique(_sample(node.value))) > 1


def _sample(value: np.ndarray) -> np.ndarray:
    return value.flat[:: (value.size // _SAMPLED_VALUES) | 1]


class Tracer:
    """Numbers the nodes of one trial. `numbers` is shared with the other trial's tracer."""

    def __init__(self, trial: Trial, other: Trial, numbers: dict[Hashable, int]) -> None:
        self._trial, self._other, self._numbers = trial, other, numbers
        self._arms: dict[str, Arm] = {}
        self._plain: dict[str, int] = {}
        self._chance: set[str] = set()

    def joins(self) -> dict[str, Arm]:
        found = {}
        for node in self._trial.order:
            if node.name not in self._trial.signal:
                self._number_plain(node)
            elif self._is_join(node):
                found[node.name] = self._arm(node, is_shared=True)
                self._arms[node.name] = Arm(self._number("join", node.name))
            else:
                self._arms[node.name] = self._arm(node, is_shared=False)
        return found

    def _is_join(self, node: Node) -> bool:
        twin = self._other.signal.get(node.name)
        if not twin or not self._trial.operands(node):
            return False
        return node.op not in ops.READS or (twin.op, twin.inputs) != (node.op, node.inputs)

    def _number(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _number_plain(self, node: Node) -> None:
        """Shapes, axes, rates and random numbers."""
        trial = self._trial
        operands = [node_of(tensor) for tensor in trial.operands(node)]
        draw, number = trial.draws.of(node.name), trial.draws.number(node.name)
        if draw or ops.is_random(node.op) or not self._chance.isdisjoint(operands):
            self._chance.add(node.name)
            self._plain[node.name] = self._number("chance", draw and draw.mean)
        elif node.value is not None and node.value.dtype.kind in "biuf":
            self._plain[node.name] = self._number("constant", stored_key(node))
        elif node.op in ops.READS and operands and operands[0] in self._plain:
            self._plain[node.name] = self._plain[operands[0]]
        elif number is not None:
            self._plain[node.name] = self._number("constant", ((), np.float64(number).tobytes()))
        else:
            read = (self._key(tensor, self._read(tensor)) for tensor in node.inputs)
            self._plain[node.name] = self._number(
                node.op, self._attributes(node), *(read if node.inputs else [node.name])
            )

    def _attributes(self, node: Node) -> Hashable:
        return tuple(sorted((key, repr(node.attr(key))) for key in node.attrs if not key.startswith("_")))

    def _arm(self, node: Node, is_shared: bool) -> Arm:
        trial = self._trial
        if node.op in ops.PLACEHOLDERS:
            # A flag may also choose between a training and a test pipeline.
            return Arm(self._number("source", node.name if node.name in self._other.signal else None))
        if not (operands := trial.operands(node)):
            is_own = stored_key(node) not in self._other.stored
            key = self._number("stored", stored_key(node))
            return Arm(key, reads_stored=is_own, reads_learnt=is_own and is_learnt(node))
        arms = [self._read(tensor) for tensor in operands]
        known = [arm for arm in arms if arm]
        if passed := self._passed_on(node, operands, arms):
            return passed.joined(known)
        keys = [self._key(tensor, arm) for tensor, arm in zip(operands, arms, strict=True)]
        attrs = None if is_shared else self._attributes(node)
        is_inference_norm = node.op in ops.FUSED_BATCH_NORMS and not ops.is_training_batch_norm(node)
        return Arm(
            self._number(node.op, attrs, *keys),
            samples=(not is_shared and ops.is_random(node.op)) or not self._chance.isdisjoint(map(node_of, operands)),
            has_statistics=not is_shared and node.name in trial.statistics,
            reads_stored=not is_shared and is_inference_norm,
        ).joined(known)

    def _read(self, tensor: str) -> Arm | None:
        name, port = split_port(tensor)
        arm = self._arms.get(name)
        if arm and port and self._trial.graph[name].op not in ops.SWITCHES:
            return replace(arm, number=self._number("port", arm.number, port))
        return arm

    def _key(self, tensor: str, arm: Arm | None) -> Hashable:
        if arm is None:
            name, port = split_port(tensor)
            is_copy = self._trial.graph[name].op in ops.READS
            return self._plain.get(name, name), 0 if is_copy else port
        return arm.number, 1.0 if arm.gain is None else float(f"{arm.gain:.4g}")

    def _passed_on(self, node: Node, operands: Sequence[str], arms: Sequence[Arm | None]) -> Arm | None:
        """The arm of the node's one operand, if the node only copies or scales it, or puts noise on it."""
        known = [arm for arm in arms if arm]
        plain = [tensor for tensor, arm in zip(operands, arms, strict=True) if not arm]
        if node.op in ops.READS or ops.writes_variable(node.op):
            by_chance = any(node_of(tensor) in self._chance for tensor in plain)
            return arms[0] and replace(arms[0], samples=arms[0].samples or by_chance)
        if node.op in ops.MERGES | ops.SELECTS and len(known) > 1 and not (node.op in ops.SELECTS and arms[0]):
            alike = len({(arm.number, arm.gain) for arm in known}) == 1
            return known[0] if alike and len(known) == len(arms) - (node.op in ops.SELECTS) else None
        if len(known) != 1 or not plain:
            return None
        if node.op in ops.SELECTS:
            return None if arms[0] else self._masked(known[0], operands, is_kept=arms[1] is not None)
        if node.op == "Mul" or (node.op in ops.DIVISIONS and arms[0]):
            return self._scaled(known[0], plain[0], node.op)
        if node.op in ops.ADDS or (node.op == "Sub" and arms[0]):
            return self._shifted(known[0], plain[0])
        return None

    def _disturbed(self, arm: Arm, noise: str) -> Arm:
        is_known = self._trial.draws.of(noise) is not None
        return replace(arm, has_noise=True, samples=arm.samples or not is_known)

    def _masked(self, arm: Arm, operands: Sequence[str], is_kept: bool) -> Arm | None:
        if node_of(operands[0]) not in self._chance:
            return None
        mask, fill = self._trial.draws.of(operands[0]), self._trial.draws.number(operands[2 if is_kept else 1])
        kept = (mask.mean if is_kept else 1 - mask.mean) if mask and fill == 0 else None
        return self._disturbed(arm, operands[0]).times(kept, is_random=True)

    def _scaled(self, arm: Arm, factor: str, op: str) -> Arm | None:
        if node_of(factor) in self._chance:
            draw = self._trial.draws.of(factor)
            return self._disturbed(arm, factor).times(draw.mean if draw and op == "Mul" else None, is_random=True)
        number = self._trial.draws.number(factor)
        if not number:
            return arm.times(None) if arm.has_noise else None
        return arm.times(number if op == "Mul" else 1 / number)

    def _shifted(self, arm: Arm, offset: str) -> Arm | None:
        if node_of(offset) in self._chance:
            draw = self._trial.draws.of(offset)
            return self._disturbed(arm, offset).times(1 if draw and draw.mean == 0 else None)
        # Alpha dropout ends in an offset that makes up for its noise.
        return arm if arm.gain is None or self._trial.draws.number(offset) == 0 else None
