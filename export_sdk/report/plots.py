"""The geometry of the report's plots. Positions are percentages, so that a plot stretches and its text does not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from export_sdk.parity.metrics import MAX_DB
from export_sdk.quantize.record import LayerRecord
from export_sdk.records import LayerParity, OutputParity

_SMALLEST_ERROR = 1e-9
_LARGEST_ERROR = 1e3
_MOST_TICKS = 6


@dataclass(frozen=True)
class Point:
    """A place in a plot. `y` counts from the top, as in SVG."""

    x: float
    y: float
    label: str = ""


@dataclass(frozen=True)
class Plot:
    """Two series, the ticks of their axis, and the place to mark."""

    first: tuple[Point, ...]
    second: tuple[Point, ...]
    ticks: tuple[Point, ...]
    marked: Point | None = None


def _across(index: int, count: int) -> float:
    return round(100 * (index + 0.5) / count, 2)


def _down(value: float, low: float, high: float) -> float:
    return round(96 - 92 * (value - low) / (high - low), 2)


def _decade(error: float) -> float:
    """An exact layer lies on the floor, and NaN on the ceiling."""
    return math.log10(_LARGEST_ERROR if math.isnan(error) else min(max(error, _SMALLEST_ERROR), _LARGEST_ERROR))


def _error(layer: LayerParity) -> float | None:
    return math.nan if layer.relative_error is None and layer.diverged else layer.relative_error


def layer_plot(layers: Sequence[LayerParity], first_divergence: str | None = None) -> Plot | None:
    """Accumulated and own relative error by layer, on a log scale."""
    accumulated, own = [_error(layer) for layer in layers], [layer.own_relative_error for layer in layers]
    decades = [_decade(error) for error in (*accumulated, *own) if error is not None]
    if not decades:
        return None
    low = math.floor(min(decades))
    high = max(math.ceil(max(decades)), low + 1)

    def points(errors: Sequence[float | None]) -> tuple[Point, ...]:
        return tuple(
            Point(_across(index, len(errors)), _down(_decade(error), low, high), f"{layer.name}: {error:.2g}")
            for index, (layer, error) in enumerate(zip(layers, errors, strict=True))
            if error is not None
        )

    step = math.ceil((high - low + 1) / _MOST_TICKS)
    ticks = tuple(Point(0, _down(decade, low, high), f"1e{decade}") for decade in range(high, low - 1, -step))
    names = [layer.name for layer in layers]
    marked = None
    if first_divergence in names:
        marked = Point(_across(names.index(first_divergence), len(names)), 0, first_divergence)
    return Plot(points(accumulated), points(own), ticks, marked)


def simulation_plot(layers: Sequence[LayerRecord]) -> Plot | None:
    """RMS error by layer, from the SQNRs in the record of a quantisation."""
    measured = [
        LayerParity(layer["name"], "", False, 10 ** (-max(layer["sqnr_db"], -MAX_DB) / 20))
        for layer in layers
        if layer["sqnr_db"] is not None
    ]
    return layer_plot(measured)


def call_plot(errors: Sequence[float | None]) -> Plot | None:
    """Relative error by call, on a log scale."""
    return layer_plot([LayerParity(f"call {index}", "", error is None, error) for index, error in enumerate(errors)])


def value_plot(output: OutputParity) -> Plot | None:
    """The reference's and the target's values of the worst sample, in element order."""
    values = [value for value in (*output.reference_values, *output.target_values) if math.isfinite(value)]
    if not values:
        return None
    low, high = min(values), max(values)
    # With no margin, rounding noise on a constant output would fill the plot.
    margin = max(0.0, 0.1 * max(abs(low), abs(high)) - (high - low)) / 2 if low or high else 1.0
    low, high = low - margin, high + margin

    def points(series: Sequence[float]) -> tuple[Point, ...]:
        return tuple(
            Point(_across(index, len(series)), _down(value, low, high))
            for index, value in enumerate(series)
            if math.isfinite(value)
        )

    levels = (high, 0.0, low) if 0.2 < high / (high - low) < 0.8 else (high, low)
    ticks = tuple(Point(0, _down(value, low, high), f"{value:.3g}") for value in levels)
    return Plot(points(output.reference_values), points(output.target_values), ticks)
