"""Seeded random samples, for when the user has brought none."""

from collections.abc import Sequence

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.fitting import check_count, input_shape
from export_sdk.feeds.samples import Samples
from export_sdk.records import Arrays, Endpoint


def random_samples(inputs: Sequence[Endpoint], count: int, seed: int, input_range: tuple[float, float]) -> Samples:
    """Floats are uniform in `input_range`; integers are 0, 1 or 2, which nearly any table or class count accepts."""
    check_count(count, "--sample-count")
    shapes = [input_shape(endpoint) for endpoint in inputs]
    low, high = input_range
    for endpoint in inputs:
        if np.dtype(endpoint.dtype).kind == "f" and max(abs(low), abs(high)) > float(np.finfo(endpoint.dtype).max):
            cause = f"--input-range {low:g},{high:g} does not fit the {endpoint.dtype} input {endpoint.name!r}."
            raise InputError(cause, "Give a narrower range.")

    def load(index: int) -> Arrays:
        # A generator for each sample, so that its values depend neither on the count nor on the order of reading.
        generator = np.random.default_rng([seed % 2**64, index])
        return {
            endpoint.name: _values(generator, shape, np.dtype(endpoint.dtype), low, high)
            for endpoint, shape in zip(inputs, shapes, strict=True)
        }

    return Samples(load, tuple(f"random #{index}" for index in range(count)), random=True)


def _values(
    generator: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype, low: float, high: float
) -> np.ndarray:
    if dtype.kind in "biu":
        return np.asarray(generator.integers(0, 2 if dtype.kind == "b" else 3, shape), dtype)
    real = generator.uniform(low, high, shape)
    return np.asarray(real + 1j * generator.uniform(low, high, shape) if dtype.kind == "c" else real, dtype)
