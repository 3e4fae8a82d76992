"""Judges the detail of real values, beside their other marks."""

from dataclasses import replace

import numpy as np

from export_sdk.parity.channels import in_channels
from export_sdk.parity.criteria import Agreement, Criterion, DiscreteTally, Outcome, TaskTally, share_criterion
from export_sdk.parity.metrics import decibels
from export_sdk.parity.shares import share
from export_sdk.records import Detail

_UNDER_VARIATION_DB = 10.0
_SMALL_CHANNELS_DB = 20.0
_NAMED_CHANNELS = 8
_SAME_SIDE = "on the same side of the sigmoid's middle"
_NEAR_MISSES = 5


class GuardedTally:
    """The marks of `inner`, or else the plain SQNR, with guards for what these cannot see."""

    worst_sample = 0

    def __init__(self, detail: Detail, inner: TaskTally | None) -> None:
        self._detail, self._inner = detail, inner
        self._noise, self._count = 0.0, 0
        self._small = {group: np.zeros(2) for group in detail.small_channels}
        self._sides = None if detail.threshold is None else _SidesTally(detail.threshold, detail.near, detail.tied)

    def add(self, sample: int, reference: np.ndarray, actual: np.ndarray) -> None:
        if self._inner:
            self._inner.add(sample, reference, actual)
        detail, wanted = self._detail, reference.astype(np.float64)
        error = actual - wanted
        self._noise += float(np.square(error).sum())
        self._count += error.size
        for group, energies in self._small.items():
            energies += [np.square(in_channels(one, detail.axis, group)).sum() for one in (wanted, error)]
        if self._sides:
            self._sides.add(sample, *(in_channels(one, detail.axis, detail.thresholded) for one in (wanted, actual)))

    def outcome(self, min_db: float, least: Agreement) -> Outcome:
        outcome = self._inner.outcome(min_db, least) if self._inner else Outcome([], keeps_sqnr=True)
        guards = [self._of_channels(group, min(min_db, _SMALL_CHANNELS_DB)) for group in self._small]
        if self._detail.variation:
            guards.append(self._of_variation())
        if self._sides:
            guards.append(self._sides.criterion(least))
        return replace(outcome, criteria=[*outcome.criteria, *(guard.as_guard() for guard in guards)])

    def _of_channels(self, group: tuple[int, ...], min_db: float) -> Criterion:
        figure = decibels(*self._small[group].tolist())
        named = ", ".join(map(str, group[:_NAMED_CHANNELS])) + ", ..." * (len(group) > _NAMED_CHANNELS)
        found = f"SQNR {figure:.1f} dB in the small channels [{named}] on axis {self._detail.axis}"
        return Criterion(figure - min_db, f"SQNR of small channels at least {min_db:g} dB", found)

    def _of_variation(self) -> Criterion:
        figure = decibels(self._count * self._detail.variation**2, self._noise)
        needs = f"an error {_UNDER_VARIATION_DB:g} dB under the output's variation"
        found = f"the error is {10 ** (-figure / 20):.2g} times the output's variation over the samples"
        return Criterion(figure - _UNDER_VARIATION_DB, needs, found)


class _SidesTally:
    """A sigmoid chooses between two classes, so its values have the mark for top-1."""

    def __init__(self, threshold: float, near: float, tied: float) -> None:
        self._threshold, self._near, self._tied = threshold, near, tied
        self._clear = DiscreteTally(0, _SAME_SIDE)
        self._untied_hits = self._untied_total = 0

    def add(self, sample: int, reference: np.ndarray, actual: np.ndarray) -> None:
        distances = np.abs(reference - self._threshold)
        wanted, given = np.asarray(reference > self._threshold), np.asarray(actual > self._threshold)
        is_clear, is_untied = distances > self._near, distances > self._tied
        if is_clear.any():
            self._clear.add(sample, wanted[is_clear], given[is_clear])
        self._untied_hits += int((wanted == given)[is_untied].sum())
        self._untied_total += int(is_untied.sum())

    def criterion(self, least: Agreement) -> Criterion:
        """The first that is missed, since all tell of the same values; or else the nearest."""
        whole = self._clear.outcome(0, replace(least, equal=least.top1)).criteria[0]
        parts = self._clear.outcome(0, least).criteria[1:]
        untied = share(self._untied_hits, self._untied_total)
        lower = max(1 - _NEAR_MISSES * (1 - least.top1), 0)
        criteria = [whole, *parts, share_criterion(untied, lower, f"{_SAME_SIDE}, with those near it")]
        missed = [criterion for criterion in criteria if criterion.slack_db < 0]
        return missed[0] if missed else min(criteria, key=lambda criterion: criterion.slack_db)
