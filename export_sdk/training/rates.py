"""Settles keep probabilities, drop rates and noise levels, once the flags are pinned.

A rate is pinned to the value that stops its random numbers, if the mean over all draws is the same at any rate.
That is not so for a mask without a rescale, or for a level that the network also reads.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.cut import bypass
from export_sdk.graph.discovery.switches import compared_numbers, controlling_nodes, filled
from export_sdk.graph.draws import Draws
from export_sdk.graph.ir import Graph, Node, node_of, reachable
from export_sdk.graph.noise import Noise, find_noise
from export_sdk.graph.resolve import Resolved
from export_sdk.records import Arrays
from export_sdk.training.choices import GIVEN, Answer, Question
from export_sdk.training.spelling import value_text
from export_sdk.training.switches import Search, Setting

NO_RESCALE = "No scale makes up for its random mask, and the graph does not show what stands for that at test time."
SCALE_BY_SHARE = "Scale by the share that is kept, as classic dropout does"
KEEP_EVERYTHING = "Keep everything and do not scale, as a denoising autoencoder does"
# No usual constant makes up for a mask of this rate by chance.
_PROBE = 0.3171
_IDLE_OPERANDS = dict.fromkeys(("Mul", *ops.DIVISIONS), 1) | dict.fromkeys(("Sub", *ops.ADDS), 0)


def probes(graph: Graph, rates: Sequence[Node]) -> Arrays:
    """A value for each rate at which its noise is on."""
    return {node.name: filled(graph, node, _PROBE) for node in rates}


def settle_rates(search: Search, rates: Sequence[Node], given: Arrays, flags: Arrays) -> list[Setting]:
    if not rates:
        return []
    settler = _Settler(search, given | probes(search.graph, rates), flags)
    return [setting for node in rates if (setting := settler.settle(node))]


class _Probed:
    """A graph with its rates at their probes. `read` are the nodes that its mean over all draws still needs."""

    def __init__(self, search: Search, pins: Arrays) -> None:
        self.pins = pins
        self.resolved = search.resolve(pins)
        self.graph = self.resolved.graph
        self.noises = find_noise(self.graph, self.resolved.ranges)
        self._readers = self.graph.consumers()
        mean = bypass(self.graph, {noise.node: noise.clean for noise in self.noises})
        self.read = _values_read(mean, search.outputs)

    def computed_from(self, rate: str) -> set[str]:
        """The nodes that follow from the rate and that no data has a part in."""
        ranges = self.resolved.ranges
        return reachable([rate], lambda name: (r.name for r in self._readers[name] if r.name in ranges))

    def masks_of(self, rate: str) -> list[Noise]:
        computed = self.computed_from(rate)
        return [n for n in self.noises if n.draw.threshold and node_of(n.draw.threshold.tensor) in computed]

    def stays_random(self, rate: str) -> bool:
        """Whether the rate has a part in random numbers that are no known dropout or noise."""
        return any(name in self.read and self._is_random(name) for name in self.computed_from(rate))

    def corrects(self, rate: str) -> bool:
        """Whether data meets the rate itself, and not only its masks."""
        computed = self.computed_from(rate)
        plain = (name for name in computed if not self._is_random(name))
        return any(reader.name not in computed for name in plain for reader in self._readers[name])

    def changes_nothing(self, rate: str) -> bool:
        """Whether all that follows from the rate only multiplies by 1 or adds 0, as alpha dropout's correction may."""
        computed, ranges = self.computed_from(rate), self.resolved.ranges
        for reader in (self.graph[name] for name in self.read - computed):
            idle = _IDLE_OPERANDS.get(reader.op)
            points = [ranges[name].point for name in map(node_of, reader.inputs) if name in computed]
            if reader.op not in ops.SHAPE_READERS and any(idle is None or point != idle for point in points):
                return False
        return True

    def _is_random(self, name: str) -> bool:
        return name in self.resolved.ranges and self.resolved.ranges[name].random


def _values_read(graph: Graph, outputs: Sequence[str]) -> set[str]:
    def operands(name: str) -> list[str]:
        return [] if graph[name].op in ops.SHAPE_READERS else [node_of(tensor) for tensor in graph[name].inputs]

    return reachable(map(node_of, outputs), operands)


class _Settler:
    def __init__(self, search: Search, pins: Arrays, flags: Arrays) -> None:
        self._search = search
        self._readers = search.graph.consumers()
        self._steering = controlling_nodes(search.graph)[0]
        self._live = _Probed(search, pins | flags)
        self._any_branch = _Probed(search, pins) if flags else self._live

    def settle(self, node: Node) -> Setting | None:
        live, name = self._live, node.name
        neutral = self._neutral(node, live)
        unscaled = [noise for noise in live.masks_of(name) if noise.gain != 1]
        if any(noise.draw.source not in live.read for noise in unscaled):
            return self._unscaled(node, neutral)
        if name not in live.read and not self._chooses_by_level(name):
            if neutral is not None:
                return self._pinned(node, neutral, "the mean over all draws is the same at any value")
            unused = self._neutral(node, self._any_branch)
            return None if unused is None else self._pinned(node, unused, "only a training branch reads it")
        if not live.stays_random(name):
            return self._read_by_network(node, self._neutral(node, self._any_branch))
        if neutral is None:
            return None
        quiet = _Probed(self._search, {**live.pins, name: neutral})
        if quiet.stays_random(name):
            return None
        if (not unscaled or live.corrects(name)) and quiet.changes_nothing(name):
            return self._pinned(node, neutral, "it stops the random numbers, and then changes nothing else")
        why = f"{value_text(neutral)} stops its random numbers, but may change the mean of what the network computes."
        builder = Answer("Build the inference graph from code", {"builder": "FILE:FUNCTION"})
        return self._asked(node, neutral, why, [self._search.pin_answer(node, neutral), builder])

    def _chooses_by_level(self, name: str) -> bool:
        """As in `cond(sigma > 0.2, ...)`. A comparison with 0 or 1 only asks whether training is on."""
        limits = set(compared_numbers(self._search.graph, self._readers, name)) - {0, 1}
        return bool(limits) and name in self._steering and not self._any_branch.masks_of(name)

    def _neutral(self, node: Node, probed: _Probed) -> np.ndarray | None:
        """Of 0 and 1, the value that leaves fewer random ops, and drops nothing for good."""
        search = self._search
        if node.name not in probed.graph:
            return None
        trials = []
        for value in (filled(search.graph, node, number) for number in (0, 1)):
            resolved = search.resolve({**probed.pins, node.name: value})
            trials.append((_faults(resolved), _layers(resolved), value))
        (best, layers, value), (other, other_layers, _) = sorted(trials, key=lambda trial: trial[0])
        # A number that chooses between networks of different depth is a setting, not a rate.
        return None if best == other or best[1] or layers < other_layers else value

    def _pinned(self, node: Node, value: np.ndarray, why: str) -> Setting:
        setting = self._search.decided("noise", node, value, ["its value in training"], why)
        reason = "a keep probability" if value.all() else "a drop rate or noise level"
        return replace(setting, switch=self._search.switch(node, value, reason))

    def _asked(self, node: Node, value: np.ndarray | None, why: str, answers: Sequence[Answer]) -> Setting:
        return Setting(node.name, value, Question("noise", self._search.label(node.name), why, tuple(answers)))

    def _trained_rate(self, node: Node, neutral: np.ndarray | None, text: str) -> tuple[np.ndarray, Answer]:
        """A pin to go on with, and the answer that sets the rate of training."""
        held = self._search.default(node)
        if held is not None and not np.isin(held, (0, 1)).all():
            return held, self._search.pin_answer(node, held, text)
        word = "RATE" if neutral is not None and not neutral.any() else "KEEP"
        options = {"consts": (f"{self._search.label(node.name)}={word}",)}
        value = filled(self._search.graph, node, 1) if neutral is None else neutral
        return value, Answer(f"{text}, with its value in training for {word}", options)

    def _unscaled(self, node: Node, neutral: np.ndarray | None) -> Setting:
        value, classic = self._trained_rate(node, neutral, SCALE_BY_SHARE)
        whole = [] if neutral is None else [self._search.pin_answer(node, neutral, KEEP_EVERYTHING)]
        return self._asked(node, value, NO_RESCALE, [classic, *whole])

    def _read_by_network(self, node: Node, neutral: np.ndarray | None) -> Setting | None:
        search, held = self._search, self._search.default(node)
        if node.name in search.fed:
            return search.left_as_input("noise", node, GIVEN)
        is_mask_rate = bool(self._any_branch.masks_of(node.name))
        is_off = held is not None and np.isin(held, (0, 1)).all()
        if held is not None and (search.is_built_for_inference or (not is_off and node.op not in ops.PLACEHOLDERS)):
            return search.decided("noise", node, held, ["another value"], "it is stored, and the network reads it")
        if is_mask_rate and held is not None and not is_off:
            return search.decided(
                "noise", node, held, ["another value"], "it is the default, and inference scales by it"
            )
        if is_mask_rate:
            value, answer = self._trained_rate(node, neutral, SCALE_BY_SHARE)
            answers = [answer]
            if neutral is not None and (held is not None or self._live.masks_of(node.name)):
                answers.append(search.pin_answer(node, neutral, KEEP_EVERYTHING))
            return self._asked(node, value, "Inference scales by it, so it needs the value that training had.", answers)
        if held is None:
            return search.left_as_input("noise", node, "the network reads it, besides the noise that it scales")
        answers = [search.pin_answer(node, held), search.input_answer(node)]
        if neutral is not None and not np.array_equal(neutral, held):
            answers.append(search.pin_answer(node, neutral))
        return self._asked(node, held, "It scales noise, and the network also reads it.", answers)


def _faults(resolved: Resolved) -> tuple[int, int, int]:
    graph = resolved.graph
    # No range proves that `uniform > 0`, but its mean is 1.
    masks = filter(None, map(Draws(graph, resolved.ranges).of, graph.nodes))
    full = {draw.source for draw in masks if draw.threshold and draw.threshold.value == draw.threshold.all_on}
    signs = sum(ops.is_random(node.op) or ops.is_training_batch_norm(node) for node in graph if node.name not in full)
    return len(resolved.dead_outputs), len(resolved.silencers), signs


def _layers(resolved: Resolved) -> int:
    return sum(node.op in ops.LINEAR for node in resolved.graph)
