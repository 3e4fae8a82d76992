"""The samples that a config asks for: from files, with their labels, or else random."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.contents import Contents
from export_sdk.feeds.contract import frame_of
from export_sdk.feeds.fitting import Item, input_shape, to_dtype
from export_sdk.feeds.labels import read_labels
from export_sdk.feeds.random import random_samples
from export_sdk.feeds.reader import Reader, image_contract
from export_sdk.feeds.samples import Samples
from export_sdk.options.config import AccuracyOptions, SampleOptions
from export_sdk.records import Arrays, Endpoint

_IMAGE_OPTIONS = ("color", "resize", "interpolation", "scale", "mean", "std")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"Cannot read {str(error.filename or 'the samples')!r}: {error.strerror or error}."
        raise InputError(cause, "Check the path and its permissions.") from error


@_reading()
def load_samples(
    config: SampleOptions,
    inputs: Sequence[Endpoint],
    calibration: Path | None = None,
    contents: Contents | None = None,
) -> Samples:
    """The samples that the options name; or those at `calibration`, which get no labels.

    Random ones suit the inputs' `contents`.
    """
    calibrating, path = calibration is not None, calibration or config.samples
    if path is None:
        if config.labels is not None:
            raise InputError("--labels needs --samples: random samples have no true class.", "Give both, or neither.")
        return random_samples(inputs, config.sample_count, config.seed, config.input_range, contents)
    if not inputs:
        raise InputError("The model has no inputs to give samples to.", "Name one with --input, or leave them out.")
    reader = Reader(config, inputs, path, calibrating)
    batches = {endpoint.name: _batches(reader.columns[endpoint.name], endpoint, reader.notes) for endpoint in inputs}
    if len({len(column) for column in batches.values()}) > 1:
        counts = ", ".join(f"{len(column)} for {name!r}" for name, column in batches.items())
        raise InputError(f"{path.name!r} has unequal numbers of samples: {counts}.", "Give each input as many.")

    @_reading()
    def load(index: int) -> Arrays:
        return {endpoint.name: _read(batches[endpoint.name][index], endpoint) for endpoint in inputs}

    first = inputs[0]
    origins = tuple(", ".join(dict.fromkeys(item.origin for item in batch)) for batch in batches[first.name])
    samples = Samples(load, origins, notes=tuple(dict.fromkeys(reader.notes)))
    if config.labels is None or calibrating:
        return samples
    if config.labels.is_dir() and config.labels.resolve() != path.resolve():
        raise InputError("--labels names another folder than --samples.", "For class subfolders, name the same one.")
    return _labelled(samples, config.labels, reader.columns[first.name], first)


@_reading()
def preprocessing(config: AccuracyOptions, inputs: Sequence[Endpoint]) -> dict[str, dict[str, Any]]:
    """For each input that gets pixels, what an app must do to its own to feed the model alike."""
    # Whatever the samples are, the app makes the pixels of a folded input from pictures.
    contracts = {endpoint.name: image_contract(config, endpoint) for endpoint in inputs if endpoint.folded}
    for path, calibrating in ((config.calibration, True), (config.samples, False)):
        if path is not None:
            # One for images says more than one for arrays of pixels.
            for_images = {name: steps for name, steps in contracts.items() if "height" in steps}
            contracts |= Reader(config, inputs, path, calibrating).contracts | for_images
    if not contracts and config.samples is None and (picture := _described_input(config, inputs)):
        contracts[picture.name] = image_contract(config, picture)
    return contracts


def _described_input(config: SampleOptions, inputs: Sequence[Endpoint]) -> Endpoint | None:
    """The one input of floats that is shaped like a picture, if options for images were given and fit it."""
    if all(getattr(config, option) == getattr(SampleOptions, option) for option in _IMAGE_OPTIONS):
        return None
    frames = [(end, frame) for end in inputs if "float" in end.dtype and (frame := frame_of(end.shape))]
    if len(frames) != 1:
        return None
    [(endpoint, frame)] = frames
    return endpoint if {len(config.mean), len(config.std)} <= {1, frame.channels} else None


def _batches(items: Sequence[Item], endpoint: Endpoint, notes: list[str]) -> list[Sequence[Item]]:
    """The items of each sample: one whole tensor, or the rows of a batch."""
    rows = [item for item in items if item.is_row]
    if not rows:
        return [[item] for item in items]
    size = input_shape(endpoint)[0]
    if len(rows) < len(items):
        cause = (
            f"The samples of {endpoint.name!r} mix whole batches of {size} with single rows like {rows[0].origin!r}."
        )
        raise InputError(cause, "Give them all in one form.")
    if len(rows) < size:
        notes.append(f"The {len(rows)} row(s) are repeated to fill one batch of {size}.")
        return [[rows[index % len(rows)] for index in range(size)]]
    if spare := len(rows) % size:
        notes.append(f"The last {spare} row(s) do not fill a batch of {size} and are left out.")
    return [rows[start : start + size] for start in range(0, len(rows) - spare, size)]


def _read(batch: Sequence[Item], endpoint: Endpoint) -> np.ndarray:
    values = [to_dtype(item.read(), endpoint, item.origin) for item in batch]
    return np.stack(values) if batch[0].is_row else values[0].reshape(input_shape(endpoint))


def _labelled(samples: Samples, path: Path, items: Sequence[Item], endpoint: Endpoint) -> Samples:
    shape = input_shape(endpoint)
    size = shape[0] if items[0].is_row or len(shape) in (2, 4) else 1
    found = read_labels(path, [item.origin for item in items for _ in range(1 if item.is_row else size)])
    flat = found.indices
    labels = tuple(tuple(flat[(at * size + row) % len(flat)] for row in range(size)) for at in range(len(samples)))
    notes = (*samples.notes, *found.notes)
    return replace(samples, labels=labels, notes=notes, assumed=found if found.is_assumed else None)
