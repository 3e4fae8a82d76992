"""What a task asks of one output on the target, tallied over the samples."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from export_sdk.parity.metrics import MAX_DB, decibels
from export_sdk.parity.scores import as_rows, centred_scores
from export_sdk.parity.shares import share, share_slack_db, share_text
from export_sdk.records import Share, Task

# One sample has few scores, so its figure is much less steady than that of all samples.
_ONE_SAMPLE_DB = 10.0
# From 1, 2 or 3 numbers, a noise comes out this far over its true power one time in 20 (chi-squared).
_CHANCE_DB = {1: 5.8, 2: 4.8, 3: 4.2}
_UNDER_RESIDUAL_DB = 10.0
# An unlabelled linear layer may be a regression, which needs its differences less than a classifier does.
_LINEAR_DB = 20.0
# The centred logarithms cannot see a common factor. Rounding many small probabilities to 0 loses some of their sum.
_BEST_PROBABILITY_RATIO = (0.8, 1.25)

# One sample and the foreground have a share of their own, if they have this many values, and a lower mark.
_DENSE = 100
_LEAST_FOREGROUND = 10
_PART_MISSES = 5
_COUNTED_VALUES = 1024


@dataclass(frozen=True)
class Agreement:
    """The least shares of equal values or matched detections, and of rows with the same best class."""

    equal: float
    top1: float


@dataclass(frozen=True)
class Criterion:
    """One demand on an output, which is met if `slack_db` is not negative. `option` is the flag that changes it.

    A guard closes a gap in the main demands, and is mentioned only when it fails.
    """

    slack_db: float
    needs: str
    found: str
    option: str = "--min-sqnr"
    is_guard: bool = False

    def as_guard(self) -> "Criterion":
        return replace(self, is_guard=True)


@dataclass(frozen=True)
class Outcome:
    """A task's figures for one output. `criteria` take the place of the plain SQNR mark unless `keeps_sqnr`."""

    criteria: list[Criterion]
    sqnr_db: float | None = None
    agreement: Share | None = None
    keeps_sqnr: bool = False


class TaskTally(Protocol):
    """`worst_sample` is the one to show, unless the plain SQNR counts too and chooses it."""

    worst_sample: int

    def add(self, sample: int, reference: np.ndarray, actual: np.ndarray) -> None: ...

    def outcome(self, min_db: float, least: Agreement) -> Outcome: ...


def share_criterion(found: Share, least: float, what: str) -> Criterion:
    needs = f"{100 * least:.4g}% {what}"
    return Criterion(share_slack_db(found, least), needs, f"{what}: {share_text(found)}", "--min-agreement")


def task_sqnr_db(reference: np.ndarray, actual: np.ndarray, task: Task) -> float:
    """One sample's. Near a decision boundary it has next to no signal of its own, so it counts as a usual one."""
    signal, noise = _powers(reference, actual, task)
    return decibels(max(signal, task.spread**2), noise)


def _powers(reference: np.ndarray, actual: np.ndarray, task: Task) -> tuple[float, float]:
    """The power of what matters to the task in one sample, and that of its error."""
    if task.kind == "residual":
        return task.spread**2, _power(actual - reference.astype(np.float64))
    if task.kind == "series":
        return _power(reference.astype(np.float64)), _power(actual - reference.astype(np.float64))
    wanted, given = (centred_scores(side, reference, task) for side in (reference, actual))
    return _power(wanted), _power(given - wanted)


def _power(values: np.ndarray) -> float:
    return float(np.mean(np.square(values)))


class _PooledSqnr:
    """The SQNR of all samples together, and of the worst one."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._signal = self._noise = 0.0
        self._count = 0
        self._worst_db, self.worst_sample = MAX_DB, 0

    def add(self, sample: int, reference: np.ndarray, actual: np.ndarray) -> None:
        signal, noise = _powers(reference, actual, self._task)
        self._signal += signal
        self._noise += noise
        self._count += 1
        figure = decibels(max(signal, self._task.spread**2), noise)
        if figure < self._worst_db:
            self._worst_db, self.worst_sample = figure, sample

    @property
    def sqnr_db(self) -> float:
        return decibels(max(self._signal, self._count * self._task.spread**2), self._noise)

    def criterion(self, min_db: float, what: str) -> Criterion:
        slack = min(self.sqnr_db - min_db, self._worst_db - (min_db - _ONE_SAMPLE_DB))
        found = f"{what} {self.sqnr_db:.1f} dB, and {self._worst_db:.1f} dB in the worst sample"
        return Criterion(slack, f"{what} at least {min_db:g} dB", found)


class SeriesTally(_PooledSqnr):
    """Calls in a row are parts of one signal, so a quiet call is measured against the usual one."""

    def outcome(self, min_db: float, least: Agreement) -> Outcome:
        found = f"SQNR {self._worst_db:.1f} dB against the usual call"
        return Outcome([Criterion(self._worst_db - min_db, f"SQNR at least {min_db:g} dB", found)], self._worst_db)


class ResidualTally(_PooledSqnr):
    """An output that adds the input back has a high SQNR even if the model adds nothing."""

    def outcome(self, min_db: float, least: Agreement) -> Outcome:
        criterion = self.criterion(_UNDER_RESIDUAL_DB, "SQNR of what the model adds to its input")
        return Outcome([criterion], self.sqnr_db, keeps_sqnr=True)


class LinearTally(_PooledSqnr):
    """A last linear layer may hold class scores, whose common offset would hide their error."""

    def outcome(self, min_db: float, least: Agreement) -> Outcome:
        criterion = self.criterion(min(min_db, _LINEAR_DB), "centred SQNR")
        return Outcome([criterion], self.sqnr_db, keeps_sqnr=True)


class ScoresTally(_PooledSqnr):
    """A row agrees if the class that it chooses is the source's best, or in the source is nearly tied with that."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._agreeing = self._rows = self._differences = 0
        self._best = np.zeros(2)

    def add(self, sample: int, reference: np.ndarray, actual: np.ndarray) -> None:
        super().add(sample, reference, actual)
        scores, given = centred_scores(reference, reference, self._task), as_rows(actual, self._task)
        chosen = scores[np.arange(len(scores)), given.argmax(1)]
        self._agreeing += int((scores.max(1) - chosen <= self._task.near).sum())
        self._rows += len(scores)
        self._differences += scores.size - len(scores)
        self._best += as_rows(reference, self._task).max(1).sum(), given.max(1).sum()

    def outcome(self, min_db: float, least: Agreement) -> Outcome:
        agreement = share(self._agreeing, self._rows)
        chance = _CHANCE_DB.get(self._differences, 0.0)
        centred = self.criterion(min_db - chance, "centred SQNR")
        criteria = [centred, share_criterion(agreement, least.top1, "same top-1")]
        if self._task.kind == "probabilities":
            ratio = self._best[1] / max(self._best[0], np.finfo(float).tiny)
            if not _BEST_PROBABILITY_RATIO[0] <= ratio <= _BEST_PROBABILITY_RATIO[1]:
                found = f"the best probabilities are {ratio:.2g} times the source's"
                criteria.append(Criterion(-_ONE_SAMPLE_DB, "probabilities of the source's size", found, is_guard=True))
        return Outcome(criteria, self.sqnr_db, agreement, keeps_sqnr=bool(chance))


def equal_values(reference: np.ndarray, actual: np.ndarray, within: float) -> np.ndarray:
    if actual.dtype.kind != "f":
        return np.asarray(reference == actual)
    # A device writes integers as float32, which rounds the large ones.
    return np.abs(actual.astype(np.float64) - reference.astype(actual.dtype)) <= within


class DiscreteTally:
    """Classes, masks and ids are equal or wrong. A float is equal `within` this distance."""

    def __init__(self, within: float, what: str = "equal") -> None:
        self._within, self._what = within, what
        self._hits = self._total = 0
        self._hits_by_value: Counter[float] = Counter()
        self._worst, self.worst_sample = share(0, 0), 0

    def add(self, sample: int, reference: np.ndarray, actual: np.ndarray) -> None:
        equal = equal_values(reference, actual, self._within)
        own = share(int(equal.sum()), equal.size)
        self._hits += own.hits
        self._total += own.total
        values, counts = np.unique(reference[equal], return_counts=True)
        self._hits_by_value.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        if len(self._hits_by_value) > _COUNTED_VALUES:
            self._hits_by_value = Counter(dict(self._hits_by_value.most_common(_COUNTED_VALUES // 2)))
        if own.fraction < self._worst.fraction:
            self._worst, self.worst_sample = own, sample

    def outcome(self, min_db: float, least: Agreement) -> Outcome:
        agreement = share(self._hits, self._total)
        criteria = [share_criterion(agreement, least.equal, self._what)]
        # The whole may look good though one sample is lost, or a small object is.
        background = max(self._hits_by_value.values(), default=0)
        foreground = share(self._hits - background, self._total - background)
        parts = [(self._worst, f"{self._what} in this sample")] if self._worst.total >= _DENSE else []
        if foreground.total >= _LEAST_FOREGROUND:
            parts.append((foreground, f"{self._what} beside the commonest value"))
        lower = max(1 - _PART_MISSES * (1 - least.equal), 0)
        criteria += [share_criterion(part, lower, what).as_guard() for part, what in parts]
        return Outcome(criteria, agreement=agreement)
