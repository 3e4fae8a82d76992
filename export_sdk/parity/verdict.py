"""Turns the outputs of two models into a hop's verdict."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.metrics import MAX_DB, Error, measure, problem, sliced
from export_sdk.records import Accuracy, Arrays, Hop, OutputParity, Slice, Status

_PLOTTED_VALUES = 256


@dataclass(frozen=True)
class Mark:
    """A pass mark. `max_accuracy_drop`, in points, replaces the SQNR mark for the classifier's output."""

    max_relative_error: float | None = None
    min_sqnr_db: float | None = None
    max_accuracy_drop: float | None = None

    def accepts(self, error: Error) -> bool:
        return (self.max_relative_error is None or error.relative <= self.max_relative_error) and (
            self.min_sqnr_db is None or error.sqnr_db >= self.min_sqnr_db
        )

    def __str__(self) -> str:
        if self.max_accuracy_drop is not None:
            return f"accuracy drop at most {self.max_accuracy_drop:g} points"
        if self.min_sqnr_db is not None:
            return f"SQNR at least {self.min_sqnr_db:g} dB"
        return f"relative error at most {self.max_relative_error:g}"


FLOAT_MARK = Mark(max_relative_error=1e-4)
FP16_MARK = Mark(min_sqnr_db=30.0)
QUANTISED_MARK = Mark(min_sqnr_db=20.0)


def target_mark(options: AccuracyOptions, quantised: bool) -> Mark:
    """The mark of the `hexagon` and `device` hops: the user's budget, or else the default for the arithmetic."""
    default = QUANTISED_MARK if quantised else FP16_MARK
    min_sqnr = default.min_sqnr_db if options.min_sqnr is None else options.min_sqnr
    return Mark(min_sqnr_db=min_sqnr, max_accuracy_drop=options.max_accuracy_drop)


def skipped(name: str, reason: str) -> Hop:
    return Hop(name, "skipped", reason)


def sqnr_of(output: OutputParity) -> float:
    """An output that could not be measured counts as the worst there is."""
    return -MAX_DB if output.sqnr_db is None else output.sqnr_db


def worst_sqnr_db(hop: Hop) -> float:
    return min(map(sqnr_of, hop.outputs), default=-MAX_DB)


def worst_output(hop: Hop) -> OutputParity:
    return min(hop.outputs, key=lambda output: (output.passed, sqnr_of(output)))


def class_scores(output: np.ndarray) -> np.ndarray | None:
    """The output as [rows, classes], if it is shaped like a classifier's."""
    if output.dtype.kind != "f" or output.ndim == 0 or output.shape[-1] < 2 or output.size == 0:
        return None
    return output.reshape(-1, output.shape[-1]) if all(size == 1 for size in output.shape[1:-1]) else None


class _Tally:
    """The worst sample so far of one output or slice."""

    def __init__(self, name: str, part: Slice | None, mark: Mark) -> None:
        self.worst = OutputParity(name, True, slice=part)
        self._mark = mark
        self._error: Error | None = None
        self._agreeing = self._rows = 0

    def add(self, sample: int, reference: np.ndarray, actual: np.ndarray | None) -> None:
        worst, part = self.worst, self.worst.slice
        fault = problem(reference, actual)
        if worst.problem:
            return
        if fault or actual is None:
            self.worst = OutputParity(worst.name, False, worst_sample=sample, slice=part, problem=fault)
            return
        if part:
            reference, actual = sliced(reference, part), sliced(actual, part)
        elif (scores := class_scores(reference)) is not None:
            self._agreeing += int((scores.argmax(1) == actual.reshape(scores.shape).argmax(1)).sum())
            self._rows += len(scores)
        error = measure(reference, actual)
        by_sqnr, known = self._mark.max_relative_error is None, self._error or error
        is_worse = error.sqnr_db < known.sqnr_db if by_sqnr else error.relative > known.relative
        if is_worse or self._error is None:
            worst = replace(
                worst, worst_sample=sample, reference_values=_spread(reference), target_values=_spread(actual)
            )
        so_far = self._error = Error(
            max(error.relative, known.relative), min(error.sqnr_db, known.sqnr_db), min(error.psnr_db, known.psnr_db)
        )
        self.worst = replace(
            worst,
            passed=self._mark.accepts(so_far),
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


class _Top1:
    """The right answers so far, before and after, of the first output that is shaped like class scores."""

    def __init__(self) -> None:
        self.classifier: str | None = None
        self._right = np.zeros(2)
        self._rows = 0

    def add(self, reference: Arrays, actual: Arrays, labels: Sequence[int]) -> None:
        scores = (name for name, values in reference.items() if class_scores(values) is not None)
        name = self.classifier = self.classifier or next(scores, None)
        if name and not problem(reference[name], actual.get(name)):
            self._right += [(side[name].argmax(-1).reshape(-1) == labels).sum() for side in (reference, actual)]
            self._rows += len(labels)

    @property
    def accuracy(self) -> Accuracy | None:
        return Accuracy(*(100 * self._right / self._rows).tolist()) if self._rows else None


def describe(output: OutputParity) -> str:
    """One output's error in words."""
    where = repr(output.name)
    if part := output.slice:
        where += f" [{part.start}:{part.stop}] on axis {part.axis} (the slice {part.name!r})"
    if output.problem:
        return f"{where}, sample {output.worst_sample}: {output.problem}"
    return f"{where}, sample {output.worst_sample}: error {output.relative_error:.2g}, SQNR {output.sqnr_db:.1f} dB"


def judge(
    name: str,
    expected: Iterable[Arrays],
    actual: Iterable[Arrays],
    mark: Mark,
    *,
    slices: Mapping[str, Sequence[Slice]] | None = None,
    labels: Sequence[Sequence[int]] | None = None,
    random_samples: bool = False,
) -> Hop:
    """Judge each output's worst sample. Both sides stream, and the hop's time includes producing them."""
    started = time.perf_counter()
    tallies: dict[tuple[str, Slice | None], _Tally] = {}
    results: Iterator[Arrays] = iter(actual)
    top1, count = _Top1(), 0
    for count, reference in enumerate(expected, 1):
        result = next(results, {})
        for output, values in reference.items():
            for part in (None, *(slices or {}).get(output, ())):
                tally = tallies.setdefault((output, part), _Tally(output, part, mark))
                tally.add(count - 1, values, result.get(output))
        if labels is not None:
            top1.add(reference, result, labels[count - 1])

    outputs, accuracy = [tally.worst for tally in tallies.values()], top1.accuracy
    reasons = [] if outputs else ["there are no samples to judge"]
    if mark.max_accuracy_drop is not None:
        if accuracy is None:
            reasons.append("accuracy cannot be measured: it needs labels and an output of class scores")
        else:
            holds = accuracy.before - accuracy.after <= mark.max_accuracy_drop + 1e-9
            outputs = [replace(o, passed=holds) if o.name == top1.classifier and not o.problem else o for o in outputs]
            reasons += [] if holds else [f"accuracy fell from {accuracy.before:.2f}% to {accuracy.after:.2f}%"]
    reasons += [describe(output) for output in outputs if not output.passed]
    status: Status = "failed" if reasons else "passed"
    seconds = time.perf_counter() - started
    return Hop(name, status, "; ".join(reasons), str(mark), seconds, count, random_samples, tuple(outputs), accuracy)
