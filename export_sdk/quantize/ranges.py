"""Chooses each tensor's 8-bit range from the values that calibration saw.

The samples are dealt into folds. A range is the extremes times a factor for each end, and the factors are those
under which the extremes of the other folds serve each fold best. So a small tensor whose extremes keep growing gets
headroom, and a large one with a few outliers is clipped.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from export_sdk.quantize.encodings import Range
from export_sdk.quantize.network import Network
from export_sdk.quantize.saturation import within_use

FOLDS = 8


@dataclass(frozen=True)
class _Method:
    """A way to choose a range. New samples are taken to lie `margin` standard deviations of the extremes further out.

    Clipping errs in one direction and strikes single samples, so it weighs more than rounding noise of equal power.
    """

    least_factor: float
    greatest_factor: float
    margin: float = 0.0
    clipping_weight: float = 4.0


# All of them also leave out what no reader can tell apart.
METHODS = {"widened": _Method(1, 2, 1, 16), "clipped": _Method(0.3, 2), "extremes": _Method(1, 1)}
_BINS = 512
_HIDDEN_SHARE = 0.1
_MOST_WIDENING = 3.0


def widened_under_noise(ends: Range, noise: float) -> Range:
    """The range, widened until its rounding adds a tenth to a noise of this power. An end at 0 stays."""
    low, high = ends
    affordable = 255 * math.sqrt(12 * _HIDDEN_SHARE * noise)
    if not affordable > high - low > 0:
        return ends
    width = min(affordable, _MOST_WIDENING * (high - low))
    if not (low and high):
        return (-width, 0.0) if low < 0 else (0.0, width)
    # The shorter side of 0 gets the room first.
    start = float(np.clip(-width / 2, high - width, low))
    return start, start + width


def choose_ranges(network: Network, observers: Mapping[str, "Observer"], method: str) -> dict[str, Range]:
    ranges = {name: observer.range(method) for name, observer in observers.items()}
    return within_use(network, ranges) if method in METHODS else ranges


class Observer:
    """One tensor's extremes and histogram in each fold. Every sample goes to `add_extremes`, then to `add_counts`."""

    def __init__(self, folds: int) -> None:
        self._ends = np.zeros((folds, 2))
        self._counts = np.zeros((folds, _BINS + 1))

    @property
    def extremes(self) -> Range:
        return float(self._ends[:, 0].min()), float(self._ends[:, 1].max())

    def add_extremes(self, sample: int, values: np.ndarray) -> None:
        ends = self._ends[sample % len(self._ends)]
        low, high = values.min(initial=0), values.max(initial=0)
        if not np.isfinite([low, high]).all():
            self.add_extremes(sample, values[np.isfinite(values)])
        else:
            ends[:] = min(ends[0], low), max(ends[1], high)

    def add_counts(self, sample: int, values: np.ndarray) -> None:
        # Zero is on every grid, so it has no error.
        values = values[values != 0]
        self._counts[sample % len(self._ends)] += np.histogram(values, _BINS + 1, self.extremes)[0]

    def range(self, method: str) -> Range:
        low, high = self.extremes
        if method not in METHODS or len(self._ends) < 2 or low == high:
            return low, high
        how = METHODS[method]
        least, greatest = np.rint(16 * np.log2([how.least_factor, how.greatest_factor]))
        steps = np.arange(least, greatest + 1)
        # Nearest to 1 first, so that a tie leaves an end alone.
        factors = 2.0 ** (steps[np.argsort(np.abs(steps), kind="stable")] / 16)
        edges = np.linspace(low, high, _BINS + 2)
        centres = (edges[1:] + edges[:-1]) / 2
        variation = self._ends.std(0) / np.maximum(np.abs([low, high]), np.finfo(float).tiny)
        expected = centres * (1 + how.margin * np.where(centres < 0, *variation))
        losses = np.zeros((len(factors), len(factors)))
        for fold, counts in enumerate(self._counts):
            others = np.delete(self._ends, fold, 0)
            lows, highs = others[:, 0].min() * factors, others[:, 1].max() * factors
            below = np.square(np.maximum(lows[:, None] - expected, 0)) @ counts
            above = np.square(np.maximum(expected - highs[:, None], 0)) @ counts
            rounding = counts.sum() * np.square((highs - lows[:, None]) / 255) / 12
            losses += rounding + how.clipping_weight * (below[:, None] + above)
        best_low, best_high = np.unravel_index(losses.argmin(), losses.shape)
        return float(low * factors[best_low]), float(high * factors[best_high])
