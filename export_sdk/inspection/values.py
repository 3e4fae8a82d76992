"""A tensor's values with their statistics."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class TensorValues:
    """The statistics are of the finite values, and None where there are none. `flags` names NaN, infinity or zeros."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    values: np.ndarray
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    flags: tuple[str, ...] = ()


def describe_values(name: str, values: np.ndarray) -> TensorValues:
    plain = TensorValues(name, values.shape, "string" if values.dtype == object else values.dtype.name, values)
    if values.dtype.kind not in "biufc" or not values.size:
        return plain
    counts = {"NaN": np.isnan(values).sum(), "infinite": np.isinf(values).sum()}
    flags = [f"{count} {kind}" for kind, count in counts.items() if count] + ([] if values.any() else ["all zero"])
    real = np.abs(values) if values.dtype.kind == "c" else values
    finite = real[np.isfinite(real)] if any(counts.values()) else real
    if not finite.size:
        return replace(plain, flags=tuple(flags))
    mean, std = float(finite.mean(dtype=np.float64)), float(finite.std(dtype=np.float64))
    return replace(plain, min=float(finite.min()), max=float(finite.max()), mean=mean, std=std, flags=tuple(flags))
