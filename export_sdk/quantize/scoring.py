"""Measures candidates on calibration samples: how noisy they are, and whether they meet the budget."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.parity.metrics import MAX_DB, measure, problem, sliced
from export_sdk.parity.verdict import Mark, class_scores, judge, sqnr_of, worst_sqnr_db
from export_sdk.quantize.simulation import Simulation
from export_sdk.records import Arrays, Slice

Slices = Mapping[str, Sequence[Slice]]


def decibels(noise: float) -> float:
    """The SQNR of a ratio of noise to signal."""
    return float(-10 * np.log10(max(noise, 10 ** (-MAX_DB / 10))))


def sqnr(reference: np.ndarray, actual: np.ndarray) -> float:
    return -MAX_DB if problem(reference, actual) else measure(reference, actual).sqnr_db


class NoiseMeter:
    """A comparison of simulated tensors with their unrounded values, which it holds for a few samples."""

    def __init__(
        self, simulation: Simulation, constants: Arrays, samples: Samples, tensors: Sequence[str], slices: Slices
    ) -> None:
        self.simulation = simulation
        self._samples = samples
        self._tensors = tensors
        self.parts = [(name, part) for name in tensors for part in (None, *slices.get(name, ()))]
        exact = simulation.exact(constants)
        self._references = [simulation.run(exact, feed, tensors) for feed in samples]

    @property
    def counts(self) -> list[int]:
        """How many values each part has in all samples together, and at least 1."""
        return [max(1, sum(sliced(run[name], part).size for run in self._references)) for name, part in self.parts]

    def noise(self, settings: Arrays, gains: Arrays | None = None) -> np.ndarray:
        """The ratio of noise to signal, as [samples, parts]. `gains` are those of an equalisation to undo."""
        rows = []
        for feed, reference in zip(self._samples, self._references, strict=True):
            actual = self.simulation.run(settings, feed, self._tensors)
            actual |= {name: actual[name] / gain for name, gain in (gains or {}).items() if name in actual}
            rows.append([sqnr(sliced(reference[name], part), sliced(actual[name], part)) for name, part in self.parts])
        # A part that is all zeros has no signal; its noise must not drown the other samples'.
        return 10 ** (-np.maximum(rows, -20) / 10)


@dataclass(frozen=True, order=True)
class Score:
    """A plan's result. `slack` is the worst output's dB above the mark, or minus the missing points of accuracy."""

    slack: float
    sqnr_db: float


REFUSED = Score(-2 * MAX_DB, -MAX_DB)


@dataclass(frozen=True)
class Budget:
    """The hop's own rules on calibration samples. These have no labels, so the float model's answers stand in."""

    mark: Mark
    slices: Slices

    def score(self, expected: Sequence[Arrays], actual: Iterable[Arrays]) -> Score:
        allowed = self.mark.max_accuracy_drop
        classifier = next((name for name, values in expected[0].items() if class_scores(values) is not None), None)
        labels = None
        if allowed is not None and classifier is not None:
            labels = [sample[classifier].argmax(-1).reshape(-1).tolist() for sample in expected]
        hop = judge("calibration", expected, actual, self.mark, slices=self.slices, labels=labels)
        figures = [(output.name, sqnr_of(output)) for output in hop.outputs]
        marked = [value for name, value in figures if hop.accuracy is None or name != classifier or value == -MAX_DB]
        slack = min(marked, default=MAX_DB) - (self.mark.min_sqnr_db or 0)
        if hop.accuracy is not None and allowed is not None and 100 - hop.accuracy.after > allowed + 1e-9:
            slack = min(slack, allowed - (100 - hop.accuracy.after))
        return Score(slack, worst_sqnr_db(hop))
