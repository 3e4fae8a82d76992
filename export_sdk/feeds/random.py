"""Seeded random samples, for when the user has brought none."""

from collections.abc import Sequence

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.columns import index_text
from export_sdk.feeds.contents import Content, Contents
from export_sdk.feeds.drawing import draw
from export_sdk.feeds.fitting import check_count, input_shape
from export_sdk.feeds.samples import Samples
from export_sdk.options.config import SampleOptions
from export_sdk.records import Arrays, Endpoint

_NOTED_PARTS = 3


def random_samples(
    inputs: Sequence[Endpoint],
    count: int,
    seed: int,
    input_range: tuple[float, float],
    contents: Contents | None = None,
) -> Samples:
    """An input gets values that suit its `contents`, unless it takes floats and `input_range` is not the default.

    Other floats are uniform in `input_range`; other integers are 0, 1 or 2, which nearly any table accepts.
    """
    check_count(count, "--sample-count")
    shapes = [input_shape(endpoint) for endpoint in inputs]
    low, high = input_range
    for endpoint in inputs:
        if np.dtype(endpoint.dtype).kind == "f" and max(abs(low), abs(high)) > float(np.finfo(endpoint.dtype).max):
            cause = f"--input-range {low:g},{high:g} does not fit the {endpoint.dtype} input {endpoint.name!r}."
            raise InputError(cause, "Give a narrower range.")

    is_given = tuple(input_range) != SampleOptions.input_range
    ranged = {endpoint.name for endpoint in inputs if is_given and np.dtype(endpoint.dtype).kind == "f"}
    suited = {name: parts for name, parts in (contents or {}).items() if name not in ranged}

    def load(index: int) -> Arrays:
        # A generator for each sample, so that its values depend neither on the count nor on the order of reading.
        generator = np.random.default_rng([seed % 2**64, index])
        sample = {
            endpoint.name: _values(generator, shape, np.dtype(endpoint.dtype), low, high)
            for endpoint, shape in zip(inputs, shapes, strict=True)
        }
        # These come last, so that the other inputs get the same values with or without them.
        used = generator.random() if index else 1.0
        for name, parts in suited.items():
            for part in parts:
                sample[name][part.index] = draw(part, sample[name][part.index].shape, index, used, generator)
        return sample

    notes = tuple(note for name, parts in suited.items() for note in _notes(name, parts))
    return Samples(load, tuple(f"random #{index}" for index in range(count)), random=True, notes=notes)


def _notes(name: str, parts: Sequence[Content]) -> list[str]:
    notes = [_note(name, part) for part in parts[:_NOTED_PARTS]]
    if more := parts[_NOTED_PARTS:]:
        notes.append(f"Drew {len(more)} more part(s) of {name!r} to suit their own uses.")
    return notes


def _note(name: str, content: Content) -> str:
    low, high = (f"{end:.0f}" if content.whole else f"{end + 0:.4g}" for end in (content.low, content.high))
    drawn = "a mask of 0 and 1" if content.kind == "mask" else f"{content.kind} from {low} to {high}"
    part = index_text(content.index) if content.index else ""
    return f"Drew {name!r}{part} as {drawn}: {content.evidence}."


def _values(
    generator: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype, low: float, high: float
) -> np.ndarray:
    if dtype.kind in "biu":
        return np.asarray(generator.integers(0, 2 if dtype.kind == "b" else 3, shape), dtype)
    real = generator.uniform(low, high, shape)
    return np.asarray(real + 1j * generator.uniform(low, high, shape) if dtype.kind == "c" else real, dtype)
