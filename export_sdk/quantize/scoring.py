"""Measures candidates on calibration samples: how noisy they are, and whether they meet the budget."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.parity.accuracy import AccuracyTally
from export_sdk.parity.criteria import task_sqnr_db
from export_sdk.parity.metrics import MAX_DB, measure, problem, sliced
from export_sdk.parity.verdict import Mark, judge, sqnr_of
from export_sdk.quantize.simulation import Simulation
from export_sdk.records import Arrays, OutputParity, Slice, Task

Slices = Mapping[str, Sequence[Slice]]


def decibels(noise: float) -> float:
    """The SQNR of a ratio of noise to signal."""
    return float(-10 * np.log10(max(noise, 10 ** (-MAX_DB / 10))))


def sqnr(reference: np.ndarray, actual: np.ndarray) -> float:
    return -MAX_DB if problem(reference, actual) else measure(reference, actual).sqnr_db


class NoiseMeter:
    """A comparison of simulated tensors with their unrounded values, which it holds for a few samples.

    A tensor that has one of the `tasks` is measured as its mark measures it.
    """

    def __init__(
        self,
        simulation: Simulation,
        constants: Arrays,
        samples: Samples,
        tensors: Sequence[str],
        slices: Slices,
        tasks: Mapping[str, Task] | None = None,
    ) -> None:
        self.simulation = simulation
        self._samples = samples
        self._tensors, self._tasks = tensors, tasks or {}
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
            rows.append([self._sqnr(name, part, reference[name], actual[name]) for name, part in self.parts])
        # A part that is all zeros has no signal; its noise must not drown the other samples'.
        return 10 ** (-np.maximum(rows, -20) / 10)

    def _sqnr(self, name: str, part: Slice | None, reference: np.ndarray, actual: np.ndarray) -> float:
        if part or name not in self._tasks or problem(reference, actual):
            return sqnr(sliced(reference, part), sliced(actual, part))
        return task_sqnr_db(reference, actual, self._tasks[name])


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
    tasks: Mapping[str, Task] = field(default_factory=dict)

    @property
    def metered_tasks(self) -> dict[str, Task]:
        """Those whose noise the mark measures otherwise than by plain SQNR."""
        kinds = ("series", "residual", "linear", "scores", "probabilities") if self.mark.is_default else ()
        return {name: task for name, task in self.tasks.items() if task.kind in kinds}

    def score(self, expected: Sequence[Arrays], actual: Iterable[Arrays]) -> Score:
        labels = self._answers(expected)
        hop = judge("calibration", expected, actual, self.mark, slices=self.slices, tasks=self.tasks, labels=labels)
        # An output that only its accuracy judges has no slack of its own.
        slacks = [output.slack_db for output in hop.outputs if output.slack_db is not None]
        if any(output.problem for output in hop.outputs):
            slacks.append(-MAX_DB - (self.mark.min_sqnr_db or 0))
        if hop.accuracy and (excess := 100 - hop.accuracy.after - self.mark.allowed_drop) > 1e-9:
            slacks.append(-excess)
        return Score(min(slacks, default=MAX_DB), min(map(judged_db, hop.outputs), default=-MAX_DB))

    def _answers(self, expected: Sequence[Arrays]) -> list[list[int]] | None:
        if self.mark.max_accuracy_drop is None and not any(task.labelled for task in self.tasks.values()):
            return None
        tally = AccuracyTally(self.tasks)
        given = [found.tolist() for outputs in expected if (found := tally.answers(outputs)) is not None]
        return given or None


def judged_db(output: OutputParity) -> float:
    """The figure that an output is judged by, in dB. Misses among discrete values grow with the noise's amplitude."""
    if output.problem or output.task_sqnr_db is None:
        return decibels((1 - output.agreement.fraction) ** 2) if output.agreement else sqnr_of(output)
    return output.task_sqnr_db if output.agreement else min(output.task_sqnr_db, sqnr_of(output))
