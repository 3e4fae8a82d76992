"""Measures, on the source, the detail of real values that a high SQNR can hide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.parity.channels import by_channel, channel_axes, in_channels, small_channels, smaller_groups
from export_sdk.parity.variety import FLAT
from export_sdk.records import Detail

# Fewer samples may lie close together by chance.
_LEAST_SAMPLES = 4
_LEAST_POSITIONS = 64
# These are shares of a bounded output's range. A saturated one is right though it hardly varies.
_LEAST_VARIATION = 0.03
_ONE_STEP = 1 / 255
_MOST_NEAR = 0.1
# A value is near the threshold within this share of the usual distance from it.
_NEAR = 0.25
# Fewer values may all lie at the threshold by chance.
_LEAST_DECISIONS = 100


@dataclass(frozen=True)
class Bounds:
    """An output when its last activation gives its least and its most. A sigmoid `decides` halfway between."""

    low: np.ndarray
    high: np.ndarray
    decides: bool

    @property
    def ranges(self) -> np.ndarray:
        return np.abs(self.high.astype(np.float64) - self.low)


def find_detail(values: Sequence[np.ndarray], bounds: Bounds | None, is_random: bool) -> Detail | None:
    """`values` are one output's, for some samples. Many a right model hardly varies on random ones."""
    if any(value.shape != values[0].shape for value in values):
        return None
    stack = np.stack(values)
    detail = _with_small_channels(stack, bounds)
    variation = 0.0 if is_random else _variation(stack)
    if bounds and variation:
        variation = max(variation, _LEAST_VARIATION * float(np.sqrt(np.mean(np.square(bounds.ranges)))))
    if bounds and bounds.decides:
        detail = _with_threshold(detail, stack, bounds, is_random)
    detail = replace(detail, variation=variation)
    return None if detail == Detail() else detail


def _variation(stack: np.ndarray) -> float:
    """Across the samples. Where they are few, the positions of a map stand in for them."""
    if len(stack) < _LEAST_SAMPLES:
        stack = by_channel(stack, -1)
        if len(stack) < _LEAST_POSITIONS:
            return 0.0
    variation = float(np.sqrt(stack.var(0, np.float64).mean()))
    return variation if variation > FLAT * float(np.abs(stack).max()) else 0.0


def _with_small_channels(stack: np.ndarray, bounds: Bounds | None) -> Detail:
    """Bounded channels go by their range: a rare class is small, yet of one kind with the others."""
    for axis in channel_axes(stack.shape[1:]):
        if bounds is None:
            groups = small_channels(by_channel(stack, axis))
        else:
            fits = bounds.low.shape == stack.shape[1:]
            groups = smaller_groups(by_channel(bounds.ranges, axis).max(0)) if fits else ()
        if groups:
            return Detail(axis=axis, small_channels=groups)
    return Detail()


def _with_threshold(detail: Detail, stack: np.ndarray, bounds: Bounds, is_random: bool) -> Detail:
    low, high, values = (
        in_channels(one, detail.axis, detail.thresholded).astype(np.float64) for one in (bounds.low, bounds.high, stack)
    )
    # Padding stays as it is.
    is_moved = low != high
    middles, span = ((low + high) / 2)[is_moved], float(np.abs(high - low).max())
    # Where each place has an offset of its own, the sigmoid gives a position in a grid.
    if not middles.size or np.ptp(middles) > _ONE_STEP * span:
        return detail
    threshold = float(middles[0])
    near = min(_NEAR * float(np.median(np.abs(values - threshold))), _MOST_NEAR * span)
    if is_random or values.size < _LEAST_DECISIONS:
        near = max(near, _ONE_STEP * span)
        return replace(detail, threshold=threshold, near=near, tied=near)
    return replace(detail, threshold=threshold, near=near, tied=min(near, _ONE_STEP * span))
