"""The figures of each output and slice, over samples that stream by."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from export_sdk.parity.criteria import (
    Agreement,
    DiscreteTally,
    LinearTally,
    Outcome,
    ResidualTally,
    ScoresTally,
    SeriesTally,
    TaskTally,
)
from export_sdk.parity.detections import detection_tallies
from export_sdk.parity.guards import GuardedTally
from export_sdk.parity.metrics import Error, measure, problem, sliced
from export_sdk.parity.scores import class_scores
from export_sdk.records import Arrays, OutputParity, Slice, Task

_PLOTTED_VALUES = 256
# In float, a discrete value misses its level by rounding at most.
_FLOAT_LEVEL = 1e-3
_TALLIES: Mapping[str, Callable[[Task], TaskTally]] = {
    "series": SeriesTally,
    "residual": ResidualTally,
    "linear": LinearTally,
    "scores": ScoresTally,
    "probabilities": ScoresTally,
}


class Tallies:
    """All outputs of one hop. `tolerance` is that of a float hop.

    Only the target is judged `by_task`. Discrete values are always counted and detections always matched, though a
    float hop uses the match only to put the rows in order.
    """

    def __init__(
        self, tasks: Mapping[str, Task], slices: Mapping[str, Sequence[Slice]], tolerance: float | None, by_task: bool
    ) -> None:
        self._tasks, self._slices, self._tolerance = tasks, slices, tolerance
        self._by_task = by_task and tolerance is None
        self._lists = {name: one for one in detection_tallies(tasks) for name in one.names}
        self._matched = self._lists if tolerance is None else {}
        self._tallies: dict[tuple[str, Slice | None], tuple[_ErrorTally, TaskTally | None]] = {}

    def add(self, sample: int, reference: Arrays, actual: Arrays) -> None:
        faults: dict[str, str] = {}
        for one in dict.fromkeys(self._lists.values()):
            fault = one.fault(reference, actual)
            actual = actual if fault else actual | one.add(sample, reference, actual)
            faults |= dict.fromkeys(one.names, fault) if self._matched else {}
        for name, values in reference.items():
            fault = faults[name] if name in faults else problem(values, actual.get(name))
            for part in (None,) if name in faults else (None, *self._slices.get(name, ())):
                if (name, part) not in self._tallies:
                    self._tallies[name, part] = self._open(name, part, reference)
                if fault:
                    self._tallies[name, part][0].add_fault(sample, fault)
                else:
                    self._add(sample, name, part, sliced(values, part), sliced(actual[name], part))

    def _open(self, name: str, part: Slice | None, outputs: Arrays) -> "tuple[_ErrorTally, TaskTally | None]":
        values = outputs[name]
        task = self._tasks.get(name) or Task("discrete" if values.dtype.kind in "biu" else "values", near=0.45)
        if part and task.kind != "discrete":
            own = self._tasks.get(part.name, Task())
            task = own if own.kind == "discrete" or part.name not in outputs else Task()
        tally: TaskTally | None = None
        if task.kind == "discrete":
            tally = DiscreteTally(task.near * (1 if self._tolerance is None else _FLOAT_LEVEL))
        elif self._by_task and task.kind in _TALLIES:
            tally = _TALLIES[task.kind](task)
        if self._by_task and task.detail:
            tally = GuardedTally(task.detail, tally)
        blank = OutputParity(name, True, slice=part, kind=task.kind)
        return _ErrorTally(blank, by_sqnr=self._tolerance is None), tally

    def _add(self, sample: int, name: str, part: Slice | None, reference: np.ndarray, actual: np.ndarray) -> None:
        errors, tally = self._tallies[name, part]
        is_worst = None
        if tally and reference.size:
            tally.add(sample, reference, actual)
            is_worst = None if errors.worst.kind in ("values", "linear", "residual") else tally.worst_sample == sample
        elif name in self._matched:
            is_worst = self._lists[name].worst_sample == sample
            shared = tuple(map(slice, np.minimum(reference.shape, actual.shape)))
            reference, actual = np.asarray(reference[shared]), np.asarray(actual[shared])
        errors.add(sample, reference, actual, is_worst)

    def results(self, min_db: float, least: Agreement) -> Iterator[tuple[OutputParity, Outcome | None]]:
        for (name, _), (errors, tally) in self._tallies.items():
            if errors.worst.problem:
                yield errors.worst, None
            elif name in self._matched:
                yield errors.worst, self._lists[name].outcome(name, min_db, least)
            else:
                yield errors.worst, tally.outcome(min_db, least) if tally else None


class _ErrorTally:
    """The worst of each figure so far, and the sample that is worst by SQNR or else by relative error."""

    def __init__(self, blank: OutputParity, by_sqnr: bool) -> None:
        self.worst = blank
        self._by_sqnr = by_sqnr
        self._error: Error | None = None
        self._agreeing = self._rows = 0

    def add_fault(self, sample: int, fault: str) -> None:
        worst = self.worst
        if not worst.problem:
            self.worst = OutputParity(
                worst.name, False, worst_sample=sample, slice=worst.slice, problem=fault, kind=worst.kind
            )

    def add(self, sample: int, reference: np.ndarray, actual: np.ndarray, is_worst: bool | None) -> None:
        """`is_worst` chooses the sample to show where the task knows better."""
        worst = self.worst
        if worst.problem:
            return
        if not worst.slice and (scores := class_scores(reference)) is not None:
            self._agreeing += int((scores.argmax(1) == actual.reshape(scores.shape).argmax(1)).sum())
            self._rows += len(scores)
        error = measure(reference, actual)
        known = self._error or error
        if is_worst is None:
            is_worst = error.sqnr_db < known.sqnr_db if self._by_sqnr else error.relative > known.relative
        if is_worst or self._error is None:
            worst = replace(
                worst, worst_sample=sample, reference_values=_spread(reference), target_values=_spread(actual)
            )
        so_far = self._error = Error(
            max(error.relative, known.relative), min(error.sqnr_db, known.sqnr_db), min(error.psnr_db, known.psnr_db)
        )
        self.worst = replace(
            worst,
            relative_error=so_far.relative,
            sqnr_db=so_far.sqnr_db,
            psnr_db=so_far.psnr_db,
            top1_agreement=self._agreeing / self._rows if self._rows else None,
        )


def _spread(array: np.ndarray) -> tuple[float, ...]:
    if array.dtype.kind not in "biuf":
        return ()
    step = max(1, -(-array.size // _PLOTTED_VALUES))
    return tuple(float(f"{value:.7g}") for value in array.reshape(-1)[::step].astype(float))
