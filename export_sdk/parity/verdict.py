"""Turns the outputs of two models into a hop's verdict."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from export_sdk.errors import listed
from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.accuracy import AccuracyTally
from export_sdk.parity.codes import decoded, past_one_step
from export_sdk.parity.criteria import Agreement, Criterion, Outcome
from export_sdk.parity.metrics import MAX_DB, Error
from export_sdk.parity.scores import class_scores as class_scores
from export_sdk.parity.shares import share_text
from export_sdk.parity.tally import Tallies
from export_sdk.parity.variety import Variety
from export_sdk.records import Accuracy, Arrays, Hop, OutputParity, Slice, Status, Task

# The source's own error, for each output and slice.
Noise = Mapping[tuple[str, Slice | None], float]

# A few draws of the source's noise show only its usual size, and an export rounds at more places than those draws.
_TIMES_NOISE = 4
# Past this error, a wrong model could hide in the noise.
MOST_EXPLAINED = 1e-2
_DEFAULT_ACCURACY_DROP = 1.0
# A wider miss is a fault, for which a lower mark is no advice.
NARROW_MISS_DB = 6.0
OTHER_MARK = "if your task can bear that, set the mark with"
_NOT_EXERCISED = "the source gives the same output for all {} samples, so a wrong model could pass too: {}"
_TOO_FAINT = "{} is off by only one step of its grid, but these samples move it too little to prove more: {}"
_NOTHING_FOUND = "there is no detection in any sample, so a wrong model could pass too: give --samples that have some"


@dataclass(frozen=True)
class Mark:
    """A pass mark: a relative error for a float hop, or an SQNR for the target.

    A default mark adapts, to the source's `noise` or to each output's task; a number that the user gave does not.
    `max_accuracy_drop`, in points, replaces the other marks for the classifier's output. A float or fp16 mark
    gives way to the one `for_quantised` where the source itself computes in integers.
    """

    max_relative_error: float | None = None
    min_sqnr_db: float | None = None
    max_accuracy_drop: float | None = None
    is_default: bool = False
    agreement: Agreement = field(default=Agreement(equal=0.99, top1=0.99))
    noise: Noise = field(default_factory=dict)
    for_quantised: "Mark | None" = field(default=None, compare=False)

    def accepts(self, error: Error) -> bool:
        return (self.max_relative_error is None or error.relative <= self.max_relative_error) and (
            self.min_sqnr_db is None or error.sqnr_db >= self.min_sqnr_db
        )

    @property
    def allowed_drop(self) -> float:
        """In points of accuracy, where there are labels."""
        return _DEFAULT_ACCURACY_DROP if self.max_accuracy_drop is None else self.max_accuracy_drop

    def __str__(self) -> str:
        if self.max_accuracy_drop is not None:
            return _drop_text(self.max_accuracy_drop)
        if self.min_sqnr_db is not None:
            return f"SQNR at least {self.min_sqnr_db:g} dB"
        return f"relative error at most {self.max_relative_error:g}"


FLOAT_MARK = Mark(max_relative_error=1e-4, is_default=True)
FP16_MARK = Mark(min_sqnr_db=30.0, is_default=True)
QUANTISED_MARK = Mark(min_sqnr_db=20.0, is_default=True, agreement=Agreement(equal=0.95, top1=0.98))


def float_mark(options: AccuracyOptions) -> Mark:
    """The mark of the `frozen` and `onnx` hops."""
    mark = FLOAT_MARK if options.tolerance is None else Mark(max_relative_error=options.tolerance)
    return replace(mark, for_quantised=target_mark(options, quantised=True))


def with_recorded_noise(mark: Mark, hops: Sequence[Hop]) -> Mark:
    """The mark beside the source's noise as an export measured it, for when the source is no longer at hand."""
    outputs = (output for hop in hops for output in hop.outputs)
    noise = {(one.name, one.slice): one.source_noise for one in outputs if one.source_noise is not None}
    return replace(mark, noise=noise)


def target_mark(options: AccuracyOptions, quantised: bool) -> Mark:
    """The mark of the `hexagon` and `device` hops: the user's budget, or else the default for the arithmetic."""
    mark = with_options(QUANTISED_MARK if quantised else FP16_MARK, options)
    coarser = None if quantised else target_mark(options, quantised=True)
    return replace(mark, max_accuracy_drop=options.max_accuracy_drop, for_quantised=coarser)


def with_options(mark: Mark, options: AccuracyOptions) -> Mark:
    """The mark under --min-sqnr and --min-agreement."""
    if options.min_sqnr is not None:
        mark = replace(mark, max_relative_error=None, min_sqnr_db=options.min_sqnr, is_default=False)
    if options.min_agreement is not None:
        mark = replace(mark, agreement=Agreement(options.min_agreement / 100, options.min_agreement / 100))
    return mark


def skipped(name: str, reason: str) -> Hop:
    return Hop(name, "skipped", reason)


def ran_without_fault(hop: Hop) -> bool:
    """Also true of a hop that is skipped because its samples prove nothing."""
    return hop.status == "passed" or (hop.status == "skipped" and bool(hop.outputs))


def sqnr_of(output: OutputParity) -> float:
    """An output that could not be measured counts as the worst there is."""
    return -MAX_DB if output.sqnr_db is None else output.sqnr_db


def worst_sqnr_db(hop: Hop) -> float:
    return min(map(sqnr_of, hop.outputs), default=-MAX_DB)


def worst_output(hop: Hop) -> OutputParity:
    return min(hop.outputs, key=lambda output: (output.passed, sqnr_of(output)))


def float_error(output: OutputParity) -> float | None:
    """What a float hop judges: the relative error, or the share of discrete values that differ."""
    return 1 - output.agreement.fraction if output.agreement else output.relative_error


def describe(output: OutputParity) -> str:
    """One output's error in words."""
    where = repr(output.name)
    if part := output.slice:
        where += f" [{part.start}:{part.stop}] on axis {part.axis} (the slice {part.name!r})"
    figures = output.problem or output.shortfall or _plain_figures(output)
    return f"{where}, sample {output.worst_sample}: {figures}"


def numbered_as_in_bundle(hop: Hop, positions: Sequence[int]) -> Hop:
    """For a hop that judged only the samples at these positions."""
    outputs = tuple(replace(output, worst_sample=positions[output.worst_sample]) for output in hop.outputs)
    reason = hop.reason
    for old, new in zip(hop.outputs, outputs, strict=True):
        reason = reason if old.passed else reason.replace(describe(old), describe(new))
    return replace(hop, outputs=outputs, reason=reason)


def _plain_figures(output: OutputParity) -> str:
    if output.kind == "discrete" and output.agreement:
        return f"equal: {share_text(output.agreement)}"
    return f"error {output.relative_error:.2g}, SQNR {output.sqnr_db:.1f} dB"


def _drop_text(points: float) -> str:
    return f"accuracy drop at most {points:g} points"


def judge(
    name: str,
    expected: Iterable[Arrays],
    actual: Iterable[Arrays],
    mark: Mark,
    *,
    slices: Mapping[str, Sequence[Slice]] | None = None,
    tasks: Mapping[str, Task] | None = None,
    labels: Sequence[Sequence[int]] | None = None,
    random_samples: bool = False,
) -> Hop:
    """Judge each output by the mark for its task. Both sides stream, and the hop's time includes producing them."""
    started = time.perf_counter()
    tallies = Tallies(tasks or {}, slices or {}, mark.max_relative_error, by_task=mark.is_default)
    results: Iterator[Arrays] = iter(actual)
    answers, variety = AccuracyTally(tasks or {}), Variety()
    far: set[str] = set()
    for sample, reference in enumerate(expected):
        result = decoded(next(results, {}), tasks or {}, reference)
        reference = decoded(reference, tasks or {})
        tallies.add(sample, reference, result)
        variety.add(reference)
        far |= past_one_step(reference, result, tasks or {})
        if labels is not None:
            answers.add(reference, result, labels[sample])

    accuracy = answers.accuracy
    verdict = _Verdict(mark)
    verdict.judge_accuracy(accuracy)
    for figures, outcome in tallies.results(mark.min_sqnr_db or 0, mark.agreement):
        verdict.judge_output(figures, outcome, is_labelled=bool(accuracy) and figures.name == answers.classifier)
    status, reason = verdict.conclusion()
    fix = "give real inputs with --samples" if random_samples else "give --samples that the model tells apart"
    missed = {output.name for output in verdict.outputs if not output.passed}
    if status == "passed" and variety.proves_nothing:
        status, reason = "skipped", _NOT_EXERCISED.format(variety.count, fix)
    elif missed and missed.isdisjoint(far) and mark.is_default and mark.min_sqnr_db and labels is None:
        status, reason = "skipped", _TOO_FAINT.format(listed(sorted(missed)), fix)
    elif status == "passed" and any(map(_lists_nothing, verdict.outputs)):
        status, reason = "skipped", _NOTHING_FOUND
    seconds = time.perf_counter() - started
    outputs = tuple(verdict.outputs)
    return Hop(name, status, reason, verdict.needs, seconds, variety.count, random_samples, outputs, accuracy)


def _lists_nothing(output: OutputParity) -> bool:
    return output.kind == "detections" and output.agreement is not None and not output.agreement.total


class _Verdict:
    """A mark applied to one figure after another, with the words for what was asked and what was missed."""

    def __init__(self, mark: Mark) -> None:
        self.outputs: list[OutputParity] = []
        self._mark = mark
        self._needs: list[str] = []
        self._reasons: list[str] = []
        self._options: list[str] = []
        self._accuracy_holds = True

    @property
    def needs(self) -> str:
        return ", ".join(dict.fromkeys(self._needs)) or str(self._mark)

    def conclusion(self) -> tuple[Status, str]:
        reasons = self._reasons if self.outputs else ["there are no samples to judge", *self._reasons]
        if options := " and ".join(dict.fromkeys(self._options)):
            reasons = [*reasons, f"{OTHER_MARK} {options}"]
        return ("failed" if reasons else "passed"), "; ".join(reasons)

    def judge_accuracy(self, accuracy: Accuracy | None) -> None:
        decides = self._mark.max_accuracy_drop is not None
        if accuracy is None:
            self._reasons += ["accuracy cannot be measured: it needs labels and an output of class scores"] * decides
            return
        if self._mark.min_sqnr_db is None:
            return
        if decides and not accuracy.before:
            self._reasons.append("the source gets no label of these samples right: check the labels, or give more")
            self._accuracy_holds = False
            return
        self._needs.append(_drop_text(self._mark.allowed_drop))
        self._accuracy_holds = accuracy.before - accuracy.after <= self._mark.allowed_drop + 1e-9
        if not self._accuracy_holds:
            self._reasons.append(f"accuracy fell from {accuracy.before:.2f}% to {accuracy.after:.2f}%")
            self._options += [] if decides else ["--max-accuracy-drop"]

    def judge_output(self, figures: OutputParity, outcome: Outcome | None, is_labelled: bool) -> None:
        if outcome and not figures.problem:
            figures = replace(figures, task_sqnr_db=outcome.sqnr_db, agreement=outcome.agreement)
        if figures.problem:
            output = figures
        elif self._mark.max_relative_error is not None:
            output = self._in_float(figures, self._mark.max_relative_error)
        elif is_labelled and self._mark.max_accuracy_drop is not None:
            output = replace(figures, passed=self._accuracy_holds)
        else:
            output = self._on_target(figures, outcome, is_labelled)
            output = replace(output, passed=False) if is_labelled and not self._accuracy_holds else output
        self.outputs.append(output)
        self._reasons += [] if output.passed else [describe(output)]

    def _in_float(self, figures: OutputParity, tolerance: float) -> OutputParity:
        is_exact = figures.kind == "discrete" and self._mark.is_default
        allowed = 0.0 if is_exact else tolerance
        self._needs.append("equal values" if is_exact else str(self._mark))
        error, noise = float_error(figures) or 0.0, self._mark.noise.get((figures.name, figures.slice))
        if noise is not None and allowed < error <= min(_TIMES_NOISE * noise, MOST_EXPLAINED):
            self._needs.append(f"or {_TIMES_NOISE} times the source's own rounding noise of {noise:.2g}")
            allowed = error
        return replace(figures, passed=error <= allowed, source_noise=noise)

    def _on_target(self, figures: OutputParity, outcome: Outcome | None, is_labelled: bool) -> OutputParity:
        criteria = list(outcome.criteria) if outcome else []
        if outcome is None or outcome.keeps_sqnr:
            min_db = self._mark.min_sqnr_db or 0
            needs = f"SQNR at least {min_db:g} dB"
            slack = sqnr_of(figures) - min_db
            option = "--min-sqnr" if slack > -NARROW_MISS_DB else ""
            criteria.insert(0, Criterion(slack, needs, _plain_figures(figures), option))
        missed = [criterion for criterion in criteria if criterion.slack_db < 0]
        missed = [criterion for criterion in missed if not criterion.is_guard] or missed
        self._needs += [criterion.needs for criterion in criteria if not criterion.is_guard or criterion in missed]
        # After a wide miss of one mark, to lower the others is no advice.
        options = [criterion.option for criterion in missed] if all(one.option for one in missed) else []
        if options and is_labelled:
            options = ["--max-accuracy-drop"]
        elif "--min-sqnr" in options and figures.kind != "detections":
            # It takes the place of all of these marks.
            options = ["--min-sqnr"]
        self._options += options
        slack = min(criterion.slack_db for criterion in criteria)
        return replace(figures, passed=not missed, slack_db=slack, shortfall=", ".join(one.found for one in missed))
