"""The grid of a quantised tensor. The graph holds its real values, which a FakeQuant node keeps on that grid."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from export_sdk.sources.tflite.writer import Tensor, Writer

# The types in which an op may compute.
COMPUTED = ("int8", "uint8", "int16")
_STORED = (*COMPUTED, "int2", "int4", "uint4", "int32", "int64")
# FakeQuant divides by the step.
_LEAST_STEP = 1e-30
_NUDGES = sorted(product(range(-2, 3), repeat=2), key=lambda pair: abs(pair[0]) + abs(pair[1]))


@dataclass(frozen=True, eq=False)
class Grid:
    """real = scale * (integer - zero_point). Both are scalars, or else have one number for each index of `axis`."""

    dtype: str
    scale: np.ndarray
    zero_point: np.ndarray
    axis: int | None = None

    def real(self, integers: np.ndarray) -> np.ndarray:
        shape = [-1 if axis == self.axis else 1 for axis in range(integers.ndim)]
        steps = integers.astype(np.float32) - self.zero_point.reshape(shape).astype(np.float32)
        return np.asarray(steps * self.scale.reshape(shape))

    def integers(self, real: np.ndarray) -> np.ndarray:
        ends = np.iinfo(self.dtype)
        return np.asarray(np.clip(np.rint(real / self.scale) + self.zero_point, ends.min, ends.max), self.dtype)

    @property
    def fits_fake_quant(self) -> bool:
        return self.dtype in COMPUTED and bool(np.all(self.scale > _LEAST_STEP))

    def limits(self, narrow: bool) -> tuple[np.ndarray, np.ndarray]:
        """The float32 ends from which FakeQuant works out this very scale, or else the nearest that it can."""
        first, last = np.iinfo(self.dtype).min + narrow, np.iinfo(self.dtype).max
        low, high = (np.asarray((end - self.zero_point) * self.scale, np.float32) for end in (first, last))
        lows = np.stack([_moved(low, places) for places, _ in _NUDGES])
        highs = np.stack([_moved(high, places) for _, places in _NUDGES])
        best = np.abs((highs - lows) / np.float32(last - first) - self.scale).argmin(0)[None]
        return np.take_along_axis(lows, best, 0)[0], np.take_along_axis(highs, best, 0)[0]


def _moved(end: np.ndarray, places: int) -> np.ndarray:
    return np.where(end == 0, end, end + np.float32(places) * np.spacing(end))


def grid_of(quantization: Any, dtype: str, rank: int) -> Grid | None:
    """Old converters leave a scale of 0, or a range, on tensors that are not quantised."""
    if dtype not in _STORED or quantization is None or quantization.scale is None or not np.any(quantization.scale):
        return None
    scale = np.array(quantization.scale, np.float32)
    if not np.all(np.isfinite(scale) & (scale >= 0)):
        raise ValueError("a tensor has no valid scale")
    zero_point = np.broadcast_to(0 if quantization.zeroPoint is None else quantization.zeroPoint, scale.shape)
    if dtype in COMPUTED and np.any(zero_point != zero_point.astype(dtype)):
        raise ValueError("a tensor has no valid zero point")
    if scale.size == 1:
        return Grid(dtype, scale.reshape(()), zero_point.reshape(()))
    # Some converters give a bias the axis of its kernel.
    return Grid(dtype, scale, zero_point, quantization.quantizedDimension if rank > 1 else 0)


def rounded(w: Writer, real: Tensor, grid: Grid | None, narrow: bool = False) -> Tensor:
    """A grid with a scale for each channel must have them on the last axis."""
    if grid is None:
        return real
    op = "FakeQuantWithMinMaxVars" if grid.axis is None else "FakeQuantWithMinMaxVarsPerChannel"
    return w.op(op, real, *grid.limits(narrow), num_bits=np.iinfo(grid.dtype).bits, narrow_range=narrow)


def to_real(w: Writer, integers: Tensor, grid: Grid) -> Tensor:
    steps = w.op("Sub", w.cast(integers, "float32"), float(grid.zero_point))
    return rounded(w, w.op("Mul", steps, grid.scale), grid)


def to_integers(w: Writer, real: Tensor, grid: Grid) -> Tensor:
    """`real` lies on the grid already."""
    steps = w.op("Round", w.op("Mul", real, float(1 / grid.scale)))
    return w.cast(w.op("AddV2", steps, float(grid.zero_point)), grid.dtype)
