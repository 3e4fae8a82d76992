"""Integer grids, and the recipe that gives one to every tensor of a network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from export_sdk.records import Arrays

Level = Literal["w8a8", "w8a16", "fp16"]
LEVELS: tuple[Level, ...] = ("w8a8", "w8a16", "fp16")
# Each layer's level, by the layer's name.
Plan = Mapping[str, Level]
Range = tuple[float, float]

# Small enough for a model whose values are all tiny, large enough that the product of two is a float32.
_SMALLEST_STEP = 1e-18


@dataclass(frozen=True, eq=False)
class Encoding:
    """A grid: value = (integer - zero) * step. With an `axis`, each channel has its own step and signed integers."""

    step: np.ndarray
    zero: int = 0
    bits: int = 8
    axis: int | None = None

    @classmethod
    def covering(cls, low: float, high: float, bits: int = 8) -> "Encoding":
        """The unsigned grid over this range, which is moved and widened so that 0 lies on it."""
        low, high = min(low, 0.0), max(high, 0.0)
        step = max((high - low) / (2**bits - 1), _SMALLEST_STEP) if high > low else 1 / (2**bits - 1)
        return cls(np.array(step, np.float32), round(-low / step), bits)

    @classmethod
    def per_channel(cls, weights: np.ndarray, axis: int) -> "Encoding":
        peaks = np.abs(np.moveaxis(weights, axis, 0)).reshape(weights.shape[axis], -1).max(1)
        # An empty channel gets a step like its neighbours', so that its bias still fits an int32.
        peaks = np.where(peaks > 0, peaks, peaks.max() or 1)
        return cls(np.maximum(peaks / 127, _SMALLEST_STEP).astype(np.float32), axis=axis)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value, in steps."""
        return (-127, 127) if self.axis is not None else (-self.zero, 2**self.bits - 1 - self.zero)

    @property
    def range(self) -> Range:
        """Of a grid without an axis."""
        return self.limits[0] * float(self.step), self.limits[1] * float(self.step)

    def snap(self, values: np.ndarray) -> np.ndarray:
        """The nearest values on the grid."""
        step = self.step
        if self.axis is not None:
            step = step.reshape([-1 if axis == self.axis else 1 for axis in range(values.ndim)])
        return np.asarray(np.clip(np.rint(values / step), *self.limits) * step, np.float32)


@dataclass(frozen=True)
class Recipe:
    """All that calibration decides, for any plan.

    `floats` are the constants that fp16 layers use, and `rounded` the kernels (on their `grids`) and biases of the
    others. A tensor has its `ranges` at 8 bits; `extremes` are the least and greatest values seen. `gains` say by how
    much equalisation scaled a tensor's channels; one that only has copies in its spare channels has a gain of 1.
    """

    floats: Arrays
    rounded: Arrays
    grids: Mapping[str, Encoding]
    ranges: Mapping[str, Range]
    extremes: Mapping[str, Range]
    gains: Arrays = field(default_factory=dict)
