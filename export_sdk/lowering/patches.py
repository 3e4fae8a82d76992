"""ExtractImagePatches, an axis at a time: first along each row, then down the rows.

Along an axis the windows are a table of places by taps. It is cut out by whichever of the two are fewer.
"""

from dataclasses import dataclass

import numpy as np

from export_sdk import limits
from export_sdk.graph.ir import Node
from export_sdk.lowering.builder import Builder, NotLowerable, Rule, Value

_ROWS, _COLUMNS, _DEPTH = 1, 2, 3
# Past this many, one Gather takes the place of the slices.
_MOST_SLICES = 64
_MOST_POSITIONS = limits.FOLD_BYTES // np.dtype("int32").itemsize


@dataclass(frozen=True)
class _Windows:
    """The windows along one axis of `size` values."""

    axis: int
    size: int
    places: int
    taps: int
    stride: int
    rate: int

    @property
    def reach(self) -> int:
        return (self.places - 1) * self.stride + (self.taps - 1) * self.rate + 1

    @property
    def padding(self) -> tuple[int, int]:
        total = max(0, self.reach - self.size)
        return total // 2, total - total // 2

    @property
    def are_adjacent(self) -> bool:
        return self.rate == 1 and (self.stride == self.taps or self.places == 1)

    @property
    def has_few_taps(self) -> bool:
        return not self.are_adjacent and self.taps <= min(self.places, _MOST_SLICES)


def _slices(b: Builder, source: Value, axis: int, runs: list[range], joined_along: int) -> Value:
    bounds = (([run.start], [run[-1] + 1], [axis], [run.step]) for run in runs)
    parts = [b.emit("Slice", source, *map(b.integers, bound)) for bound in bounds]
    return parts[0] if len(parts) == 1 else b.emit("Concat", *parts, axis=joined_along)


def _runs(count: int, apart: int, length: int, step: int) -> list[range]:
    return [range(start, start + length * step, step) for start in range(0, count * apart, apart)]


def _by_taps(b: Builder, source: Value, windows: _Windows) -> Value:
    """The axis keeps the places, and the taps join the depth."""
    runs = _runs(windows.taps, windows.rate, windows.places, windows.stride)
    return _slices(b, source, windows.axis, runs, _DEPTH)


def _end_to_end(b: Builder, source: Value, windows: _Windows) -> Value:
    """The axis holds one window after the other."""
    axis, places, taps = windows.axis, windows.places, windows.taps
    if windows.are_adjacent:
        return source if windows.reach >= windows.size else _slices(b, source, axis, [range(windows.reach)], axis)
    if places > _MOST_SLICES and places * taps > _MOST_POSITIONS:
        raise NotLowerable(f"its window of {taps} values along one axis has {places} places, too many to list")
    runs = _runs(places, windows.stride, taps, windows.rate)
    return _slices(b, source, axis, runs, axis) if places <= _MOST_SLICES else b.gather(source, np.ravel(runs), axis)


def _patches(b: Builder, node: Node) -> Value:
    image, result = b.shape(node.inputs[0]), b.shape(node.name)
    if 0 in result:
        return b.constant(np.zeros(result, b.dtype(node.name)))
    settings = image, result, node.attr("ksizes"), node.attr("strides"), node.attr("rates")
    down, across = (_Windows(axis, *(setting[axis] for setting in settings)) for axis in (_ROWS, _COLUMNS))
    batch, height, depth = image[0], down.size + sum(down.padding), across.taps * image[_DEPTH]

    source = b.tensor(node.inputs[0])
    pads = np.array([(0, 0), down.padding, across.padding, (0, 0)])
    if pads.any():
        source = b.emit("Pad", source, b.integers(pads.T.ravel()))
    if across.has_few_taps:
        rows = _by_taps(b, source, across)
    else:
        rows = b.reshape(_end_to_end(b, source, across), [batch, height, across.places, depth])
    if down.has_few_taps:
        return _by_taps(b, rows, down)
    stacked = b.reshape(_end_to_end(b, rows, down), [batch * down.places, down.taps, across.places, depth])
    return b.reshape(b.transpose(stacked, [0, 2, 1, 3]), result)


RULES: dict[str, Rule] = {"ExtractImagePatches": _patches}
