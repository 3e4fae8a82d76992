"""Matches two lists of detections by overlap, class and score, in any order."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from export_sdk.parity.criteria import Agreement, Criterion, Outcome, share_criterion
from export_sdk.parity.metrics import decibels, problem
from export_sdk.parity.shares import share
from export_sdk.records import Arrays, Detections, Task

_MIN_OVERLAP = 0.7
# A tiny box loses its overlap by rounding alone, so corners this near, as a share of the largest, count too.
_NEAR_CORNERS = 0.01
# Rows are first paired as loosely as 8 bits need. The mark decides afterwards how exact the pairs must be.
_NEAR_SCORES = 0.05
_DENSE = 4


@dataclass(frozen=True)
class _Rows:
    """One image's detections, without padding. `places` are their positions, and `values` holds each output's."""

    places: np.ndarray
    values: Arrays
    boxes: np.ndarray | None
    scores: np.ndarray | None
    classes: np.ndarray
    is_full: bool


def _overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union, whichever two opposite corners a box is given by."""
    (low, high), corners = np.sort(box.reshape(2, 2), 0), np.sort(others.reshape(-1, 2, 2), 1)
    shared = (np.minimum(high, corners[:, 1]) - np.maximum(low, corners[:, 0])).clip(0).prod(1)
    union = (high - low).prod() + (corners[:, 1] - corners[:, 0]).prod(1) - shared
    return shared / np.maximum(union, np.finfo(float).tiny)


def _score_tolerance(wanted: _Rows) -> float:
    return 0.0 if wanted.scores is None else _NEAR_SCORES * max(np.abs(wanted.scores).max(initial=0), 1)


def _pairs(wanted: _Rows, given: _Rows) -> dict[int, int]:
    """For each wanted row that has one, the nearest given row that is still free and is the same detection."""
    pairs: dict[int, int] = {}
    free = np.ones(len(given.places), bool)
    for row in range(len(wanted.places)):
        fits = free & (np.abs(given.classes - wanted.classes[row]) < 0.5).all(1)
        distance = np.zeros(len(free))
        if wanted.scores is not None and given.scores is not None:
            distance += np.abs(given.scores - wanted.scores[row])
            fits &= distance <= _score_tolerance(wanted)
        if wanted.boxes is not None and given.boxes is not None:
            overlap = _overlaps(wanted.boxes[row], given.boxes)
            near = np.abs(given.boxes - wanted.boxes[row]).max(1) <= _NEAR_CORNERS * np.abs(wanted.boxes).max()
            fits &= (overlap >= _MIN_OVERLAP) | near
            distance += 1 - overlap
        if fits.any():
            pairs[row] = int(np.where(fits, distance, np.inf).argmin())
            free[pairs[row]] = False
    return pairs


class DetectionTally:
    """The outputs that together are one list of detections, and their counts if the model gives them."""

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self.names = list(tasks)
        self._counts = [name for name, task in tasks.items() if task.kind == "count"]
        self._parts = {name: t.detections for name, t in tasks.items() if t.detections and name not in self._counts}
        self._list: Detections = next(iter(self._parts.values()))
        self._matched = self._missed = self._borderline = 0
        self._signal = dict.fromkeys(self._parts, 0.0)
        self._noise = dict.fromkeys(self._parts, 0.0)
        self._worst, self.worst_sample = share(0, 0), 0

    def fault(self, reference: Arrays, actual: Arrays) -> str:
        """Why this sample cannot be matched, or nothing. The number of rows may differ."""
        axis = self._list.axis
        for name in self.names:
            wanted, given = reference[name], actual.get(name)
            if given is not None and name in self._parts and given.ndim == wanted.ndim > axis:
                shape = (*wanted.shape[:axis], given.shape[axis], *wanted.shape[axis + 1 :])
                wanted = wanted if problem(wanted, wanted) else np.zeros(shape)
            if fault := problem(wanted, given):
                return fault
        for side in (reference, actual):
            leading = {side[name].shape[: axis + 1] for name in self._parts}
            if len(leading) > 1 or len(min(leading)) <= axis:
                return "the outputs do not have one row for each detection"
        return ""

    def add(self, sample: int, reference: Arrays, actual: Arrays) -> Arrays:
        """Returns the actual outputs, with their rows in the reference's order if all have a match."""
        ordered = {name: actual[name].copy() for name in self._parts}
        matched = missed = 0
        for image in np.ndindex(reference[next(iter(self._parts))].shape[: self._list.axis]):
            wanted, given = self._rows(reference, image), self._rows(actual, image)
            pairs = _pairs(wanted, given)
            lost, invented = self._unmatched(wanted, list(pairs)), self._unmatched(given, list(pairs.values()))
            borderline = self._count_borderline(wanted, lost, given) + self._count_borderline(given, invented, wanted)
            matched += len(pairs)
            missed += len(lost) + len(invented) - borderline
            self._borderline += borderline
            self._add_errors(wanted, given, pairs)
            if not len(lost) + len(invented):
                for name, values in ordered.items():
                    values[image][given.places] = actual[name][image][given.places[list(pairs.values())]]
        self._matched += matched
        self._missed += missed
        own = share(matched, matched + missed)
        if own.fraction < self._worst.fraction:
            self._worst, self.worst_sample = own, sample
        return ordered

    def _rows(self, outputs: Arrays, image: tuple[int, ...]) -> _Rows:
        values = {name: _table(outputs[name][image]) for name in self._parts}
        parts = [(values[name], part) for name, part in self._parts.items()]
        boxes = next((table[:, part.box : part.box + 4] for table, part in parts if part.box is not None), None)
        scores = next((table[:, part.score] for table, part in parts if part.score is not None), None)
        classes = np.concatenate([table[:, list(part.classes)] for table, part in parts], 1)
        live = np.ones(len(classes), bool)
        if boxes is not None:
            # Padding is all 0 or all -1.
            live &= np.ptp(boxes, 1) > 0
        if scores is not None:
            live &= scores != 0
        for name in self._counts:
            count = outputs[name].reshape(-1)[image[-1] if image and outputs[name].size > 1 else 0]
            live &= np.arange(len(live)) < np.rint(count)
            # A count that takes in padding makes up detections.
            live[: max(int(np.rint(count)), 0)] = True
        return _Rows(
            np.flatnonzero(live),
            {name: table[live] for name, table in values.items()},
            None if boxes is None else boxes[live],
            None if scores is None else scores[live],
            classes[live],
            self._list.limit is not None and live.sum() >= self._list.limit,
        )

    @staticmethod
    def _unmatched(rows: _Rows, matched: list[int]) -> np.ndarray:
        return np.setdiff1d(np.arange(len(rows.places)), matched)

    def _count_borderline(self, rows: _Rows, unmatched: np.ndarray, other: _Rows) -> int:
        """Those that a small change of score would take off the other list: by its threshold, or by its length."""
        if rows.scores is None or other.scores is None:
            return 0
        cuts = [] if self._list.threshold is None else [self._list.threshold]
        cuts += [other.scores.min()] if other.is_full and len(other.scores) else []
        distances = np.abs(rows.scores[unmatched, None] - np.array(cuts))
        return int((distances <= _score_tolerance(rows)).any(1).sum())

    def _add_errors(self, wanted: _Rows, given: _Rows, pairs: Mapping[int, int]) -> None:
        for name, part in self._parts.items():
            ours = np.delete(wanted.values[name][list(pairs)], part.classes, 1)
            theirs = np.delete(given.values[name][list(pairs.values())], part.classes, 1)
            self._signal[name] += float(np.square(ours).sum())
            self._noise[name] += float(np.square(theirs - ours).sum())

    def outcome(self, name: str, min_db: float, least: Agreement) -> Outcome:
        # Where most of a list is borderline, excusing it all would excuse anything. A swap at the end counts twice.
        unexcused = max(self._borderline - max(self._matched, 1), 0)
        agreement = share(self._matched, self._matched + self._missed + unexcused)
        criteria = [share_criterion(agreement, least.equal, "detections matched")]
        if self._worst.total >= _DENSE:
            guard = share_criterion(self._worst, min(least.equal, 0.5), "detections matched in this sample")
            criteria.append(guard.as_guard())
        if not self._signal.get(name):
            return Outcome(criteria, agreement=agreement)
        sqnr_db = decibels(self._signal[name], self._noise[name])
        needs, found = f"their SQNR at least {min_db:g} dB", f"SQNR of the matched detections {sqnr_db:.1f} dB"
        return Outcome([*criteria, Criterion(sqnr_db - min_db, needs, found)], sqnr_db, agreement)


def _table(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), int(np.prod(values.shape[1:]))).astype(np.float64)


def detection_tallies(tasks: Mapping[str, Task]) -> list[DetectionTally]:
    lists: dict[str, dict[str, Task]] = {}
    for name, task in tasks.items():
        if task.detections:
            lists.setdefault(task.detections.name, {})[name] = task
    return [DetectionTally(one) for one in lists.values() if any(task.kind == "detections" for task in one.values())]
