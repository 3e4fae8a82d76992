"""A bundle's samples and expected outputs.

    samples/0000_left.raw            each input of each sample, as the vendor's tools read it
    expected/Result_0/add_0.raw      each output of the source model, laid out as qnn-net-run would
    input_list.txt

A .raw file is float32 and has no shape, so every other tensor also has a .npy beside it, which is the one read back.
"""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from export_sdk.bundle import layout
from export_sdk.bundle.manifest import Manifest
from export_sdk.errors import InputError
from export_sdk.feeds.fitting import plain
from export_sdk.feeds.raw import RAW
from export_sdk.feeds.samples import Samples
from export_sdk.feeds.stored import StoredArray
from export_sdk.graph import tensors
from export_sdk.graph.ir import with_port
from export_sdk.parity.verdict import class_scores
from export_sdk.records import Arrays, Endpoint

_STEM_LENGTH = 100
_EXPORT_AGAIN = "Export the model again."


class _TensorFiles:
    """The files of one kind of tensor. `pattern` places one, given its sample's `index` and its `stem`."""

    def __init__(self, folder: Path, pattern: str, endpoints: Sequence[Endpoint], spell: Callable[[str], str]) -> None:
        self._folder, self._pattern, self._endpoints = folder, pattern, endpoints
        self._stems: dict[str, str] = {}
        taken: set[str] = set()
        for endpoint in endpoints:
            stem = wanted = plain(spell(endpoint.name))[-_STEM_LENGTH:]
            copies = 1
            # Some file systems ignore letter case. No plain name has a hyphen, so the suffix cannot collide.
            while stem.lower() in taken:
                copies += 1
                stem = f"{wanted}-{copies}"
            taken.add(stem.lower())
            self._stems[endpoint.name] = stem

    @property
    def stems(self) -> dict[str, str]:
        return dict(self._stems)

    def _name(self, index: int, endpoint: Endpoint, suffix: str) -> str:
        return self._pattern.format(index=index, stem=self._stems[endpoint.name]) + suffix

    def _read_name(self, index: int, endpoint: Endpoint) -> str:
        return self._name(index, endpoint, _exact_suffix(endpoint))

    def write(self, index: int, arrays: Arrays) -> None:
        for endpoint in self._endpoints:
            values = np.asarray(arrays[endpoint.name])
            raw = self._folder / self._name(index, endpoint, ".raw")
            raw.parent.mkdir(parents=True, exist_ok=True)
            if _raw_is_exact(endpoint) and values.shape != endpoint.shape:
                cause = (
                    f"{endpoint.name!r} has the shape {list(values.shape)}, not the declared {list(endpoint.shape)}."
                )
                raise InputError(cause, "Check the shapes given with --input.")
            if values.dtype.kind in "biufc":
                with np.errstate(over="ignore"):
                    raw.write_bytes(values.astype("<c8" if values.dtype.kind == "c" else RAW).tobytes())
            if not _raw_is_exact(endpoint):
                exact = values.astype(bytes) if values.dtype.hasobject else values
                np.save(raw.with_suffix(".npy"), exact, allow_pickle=False)

    def read(self, index: int) -> Arrays:
        return {e.name: _read_tensor(self._folder / self._read_name(index, e), e) for e in self._endpoints}

    def is_listed(self, count: int, files: Collection[str]) -> bool:
        """Whether `files` has these samples, and no further one."""
        return all(
            (self._read_name(index, endpoint) in files) == (index < count)
            for index in range(count + 1)
            for endpoint in self._endpoints
        )

    def write_list(self, name: str, count: int) -> None:
        """The list has no quoting, so where a name would need it the inputs go by their order."""
        named = len(self._endpoints) > 1 and not any(re.search(r"[\s=]|^[%#]", e.name) for e in self._endpoints)
        prefixes = [f"{with_port(endpoint.name)}:=" if named else "" for endpoint in self._endpoints]
        with (self._folder / name).open("w", encoding="utf-8", newline="\n") as file:
            for index in range(count):
                paths = (self._name(index, endpoint, ".raw") for endpoint in self._endpoints)
                print(*(prefix + path for prefix, path in zip(prefixes, paths, strict=True)), file=file)


def _input_files(folder: Path, inputs: Sequence[Endpoint], name: str = layout.SAMPLES) -> _TensorFiles:
    return _TensorFiles(folder, name + "/{index:04}_{stem}", inputs, str)


def _output_files(folder: Path, outputs: Sequence[Endpoint], name: str = layout.EXPECTED) -> _TensorFiles:
    return _TensorFiles(folder, name + "/Result_{index}/{stem}", outputs, with_port)


def input_file_names(inputs: Sequence[Endpoint]) -> dict[str, str]:
    """How the name of each input's exact file ends, after the sample's number."""
    stems = _input_files(Path(), inputs).stems
    return {endpoint.name: stems[endpoint.name] + _exact_suffix(endpoint) for endpoint in inputs}


def output_stems(outputs: Sequence[Endpoint]) -> dict[str, str]:
    """The name of each output's file in a Result_N folder, without .raw."""
    return _output_files(Path(), outputs).stems


def _exact_suffix(endpoint: Endpoint) -> str:
    return ".raw" if _raw_is_exact(endpoint) else ".npy"


def _raw_is_exact(endpoint: Endpoint) -> bool:
    return endpoint.dtype == "float32" and None not in endpoint.shape


def _read_tensor(path: Path, endpoint: Endpoint) -> np.ndarray:
    if not _raw_is_exact(endpoint):
        stored = StoredArray(path)
        stored.check("biufcS")
        return stored.read().astype(object) if stored.dtype.kind == "S" else stored.read()
    shape = tensors.static(endpoint.shape) or ()
    if path.stat().st_size != math.prod(shape) * RAW.itemsize:
        raise InputError(f"{path.name!r} does not have the size of {endpoint.name!r}, {list(shape)}.", _EXPORT_AGAIN)
    return np.fromfile(path, RAW).reshape(shape)


def write_samples(
    folder: Path,
    inputs: Sequence[Endpoint],
    outputs: Sequence[Endpoint],
    samples: Samples,
    run: Callable[[Arrays], Arrays],
    part: str = "",
) -> tuple[Samples, Samples]:
    """Write each sample and what `run` gives for it, one at a time. Returns both, read from those files.

    The files of a `part` lie in that folder of the bundle.
    """
    fed = _input_files(folder, inputs, part + layout.SAMPLES)
    results = _output_files(folder, outputs, part + layout.EXPECTED)
    rounded: set[str] = set()
    for index, feed in enumerate(samples):
        fed.write(index, feed)
        expected = run(feed)
        results.write(index, expected)
        rounded |= {name for name, values in feed.items() if _rounds(values)}
        if samples.labels is not None:
            _check_labels(samples.labels[index], [expected[output.name] for output in outputs], samples.origins[index])
    fed.write_list(part + layout.INPUT_LIST, len(samples))
    notes = [
        f"{name!r} has integers past 2^24, which the float32 .raw files round; the .npy files beside them are exact."
        for name in sorted(rounded)
    ]
    return replace(samples, load=fed.read, notes=(*samples.notes, *notes)), replace(samples, load=results.read)


def write_calibration(folder: Path, inputs: Sequence[Endpoint], calibration: Samples, part: str = "") -> str:
    """Returns the name of their list."""
    files = _input_files(folder, inputs, part + layout.CALIBRATION)
    for index, feed in enumerate(calibration):
        files.write(index, feed)
    files.write_list(part + layout.CALIBRATION_LIST, len(calibration))
    return part + layout.CALIBRATION_LIST


def _rounds(values: np.ndarray) -> bool:
    return values.dtype.kind in "iu" and bool((values.astype(RAW).astype(np.float64) != values).any())


def _numeric(outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [values.astype(float) for values in outputs if values.dtype.kind in "biuf"]


def _scores_among(outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [scores for scores in map(class_scores, outputs) if scores is not None]


def _check_labels(labels: Sequence[int], outputs: Sequence[np.ndarray], origin: str) -> None:
    """Labels that cannot be right would give 0% before and after, and so pass any limit on the drop."""
    # An 8-bit model gives its scores as integers.
    candidates = _scores_among(outputs) or _scores_among(_numeric(outputs))
    if any(values.size == len(labels) and np.array_equal(values, values.round()) for values in _numeric(outputs)):
        # The model may give the classes themselves.
        return
    if not candidates:
        cause = "--labels needs a classifier, but no output has the shape [batch, classes]."
        raise InputError(cause, "Leave --labels out, or add the class scores with --output.")
    rows, classes = max((scores.shape for scores in candidates), key=lambda shape: (shape[0] == len(labels), shape[1]))
    if rows != len(labels):
        cause = f"The model gives {rows} row(s) of class scores for the {len(labels)} label(s) of {origin!r}."
        raise InputError(cause, "Export with a batch of 1, or leave --labels out.")
    if max(labels) >= classes:
        cause = f"The label of {origin!r} is {max(labels)}, but the model has {classes} classes."
        raise InputError(cause, f"Number the classes from 0 to {classes - 1}.")


def read_samples(folder: Path, manifest: Manifest) -> tuple[Samples, Samples]:
    """The samples and expected outputs of a bundle. No path in its manifest is followed: the names are made anew."""
    record = manifest.samples
    count = len(record.origins)
    fed, results = _input_files(folder, manifest.inputs), _output_files(folder, manifest.outputs)
    # A manifest that is still being made has no files yet.
    hashed = not manifest.files or (fed.is_listed(count, manifest.files) and results.is_listed(count, manifest.files))
    if not hashed or count != record.count or (record.labels is not None and len(record.labels) != count):
        raise InputError("The samples that the manifest describes are not the files that it lists.", _EXPORT_AGAIN)
    samples = Samples(fed.read, record.origins, record.random, record.labels, record.notes)
    return samples, replace(samples, load=results.read)
