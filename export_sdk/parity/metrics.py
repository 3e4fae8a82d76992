"""Errors relative to the reference, so that tiny outputs are judged as strictly as large ones."""

import math
from dataclasses import dataclass

import numpy as np

from export_sdk.records import Slice

# Stand-ins for infinity, which JSON cannot hold.
MAX_DB = 200.0
MAX_RELATIVE_ERROR = 1e30


@dataclass(frozen=True)
class Error:
    """The distance of one array from its reference, by the three figures that docs/parity.md defines."""

    relative: float
    sqnr_db: float
    psnr_db: float


EXACT = Error(0.0, MAX_DB, MAX_DB)


def sliced(values: np.ndarray, part: Slice | None) -> np.ndarray:
    return values if part is None else values.take(range(part.start, part.stop), part.axis)


def problem(reference: np.ndarray, actual: np.ndarray | None) -> str:
    """Why these two cannot be measured against each other, or nothing."""
    if actual is None:
        return "the output is missing"
    if actual.shape != reference.shape:
        return f"its shape is {list(actual.shape)}, not {list(reference.shape)}"
    if reference.dtype.kind not in "biufc":
        return "" if np.array_equal(reference, actual) else "its text differs"
    if not np.isfinite(reference).all():
        return "the source model itself gives NaN or infinity"
    return "" if np.isfinite(actual).all() else "it holds NaN or infinity"


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return MAX_DB
    return -MAX_DB if signal == 0 else max(-MAX_DB, min(MAX_DB, 10 * (math.log10(signal) - math.log10(noise))))


def measure(reference: np.ndarray, actual: np.ndarray) -> Error:
    """The error between two arrays that have no `problem`."""
    if reference.size == 0 or reference.dtype.kind not in "biufc":
        return EXACT
    wide = reference.astype(np.complex128 if reference.dtype.kind == "c" else np.float64)
    magnitude, difference = np.abs(wide), np.abs(actual - wide)
    peak, largest = float(magnitude.max()), float(difference.max())
    noise = float(np.mean(np.square(difference)))
    if not peak:
        return Error(MAX_RELATIVE_ERROR, -MAX_DB, -MAX_DB) if largest else EXACT
    signal = float(np.mean(np.square(magnitude)))
    return Error(min(largest / peak, MAX_RELATIVE_ERROR), decibels(signal, noise), decibels(peak**2, noise))
