"""Reads what a run on a device left: a folder Result_N for each sample, with a .raw file for each tensor."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed
from export_sdk.feeds.fitting import plain
from export_sdk.feeds.raw import RAW, is_integer_bits, size_hint
from export_sdk.graph.ir import with_port
from export_sdk.records import Arrays, Shape
from export_sdk.runners.base import Runner

_NATIVE = "_native"


def _result_folders(folder: Path) -> dict[int, Path]:
    found: dict[int, Path] = {}
    for path in folder.iterdir():
        match = re.fullmatch(r"result_([0-9]{1,9})", path.name, re.IGNORECASE)
        if match and path.is_dir() and found.setdefault(int(match[1]), path) != path:
            cause = f"{str(folder)!r} has two results for one sample: {found[int(match[1])].name} and {path.name}."
            raise InputError(cause, "Pull the results again into an empty folder.")
    return found


def _find_run(folder: Path) -> dict[int, Path]:
    """The Result_N folders: in this one, or in its one subfolder that has some, as `adb pull` leaves them."""
    if here := _result_folders(folder):
        return here
    if folder.absolute().name == "Result_0":
        return {0: folder}
    # A bundle's expected/ has the same layout and would always pass, though no device made it.
    subfolders = (path for path in sorted(folder.iterdir()) if path.is_dir() and path.name != layout.EXPECTED)
    runs = {path.name: run for path in subfolders if (run := _result_folders(path))}
    if len(runs) > 1:
        raise InputError(f"{str(folder)!r} holds several runs: {listed(list(runs))}.", "Give --results one of them.")
    return next(iter(runs.values()), {})


def _raw_files(folder: Path) -> dict[str, Path]:
    """By their names under the folder, without .raw. A slash in a tensor's name makes a subfolder."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if not name.startswith("._"))
    return {
        path.relative_to(folder).as_posix()[: -len(".raw")]: path
        for path in paths
        if path.suffix.lower() == ".raw" and path.is_file()
    }


def _spellings(tensor: str) -> tuple[str, ...]:
    """As SNPE writes it; SNPE on Windows; QNN, which also puts _ before a digit; and without the port."""
    name = with_port(tensor)
    return name, name.replace(":", "_"), plain(name), "_" + plain(name), plain(name) + _NATIVE, tensor, plain(tensor)


class DeviceResults:
    """The files of one run. Whatever keeps a tensor from being read goes to `faults`, and the tensor is left out.

    `aliases` leads from an output to the tensor that it copies, whose name it gets where a converter drops the copy.
    `stems` are the bundle's own names for the outputs' files. `folder` is the one that holds the Result_N folders.
    `shapes` are the outputs' own, in which a size that depends on the data is open.
    """

    def __init__(
        self,
        folder: Path,
        count: int,
        batch: int,
        aliases: Mapping[str, str],
        stems: Mapping[str, str] | None = None,
        shapes: Mapping[str, Shape] | None = None,
    ) -> None:
        if not folder.is_dir():
            cause = f"--results {str(folder)!r} {'is not a folder' if folder.exists() else 'does not exist'}."
            raise InputError(cause, "Name the folder that holds Result_0, Result_1 and so on.")
        try:
            self._folders = _find_run(folder)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename!r}: {error.strerror}.", "Check its permissions.") from error
        self.folder = next((path.absolute().parent for path in self._folders.values()), folder)
        self._aliases, self._stems, self._shapes = aliases, stems or {}, shapes or {}
        self.faults: dict[str, None] = {}
        self.notes: dict[str, None] = {}
        # snpe-net-run writes each row of a batch as a result of its own.
        self._rows = batch if len(self._folders) > count and batch > 1 else 1
        wanted = range(count * self._rows)
        if missing := [f"Result_{index}" for index in wanted if index not in self._folders]:
            self.faults[f"{len(missing)} of {len(wanted)} results are missing: {listed(missing, 3)}"] = None
        if extra := [path.name for index, path in sorted(self._folders.items()) if index not in wanted]:
            self.faults[f"the bundle has no sample for {listed(extra, 3)}: is that from another input list?"] = None

    def outputs(self, sample: int, like: Arrays) -> Arrays:
        """One sample's outputs. The files have no shapes, so they take those of `like`."""
        return self._gather(sample, like, self._output_row)

    def tensors(self, sample: int, like: Arrays) -> Arrays:
        """Those of these inner tensors that a run with --debug has saved."""
        return self._gather(sample, like, self._inner_row)

    def has_layers(self, sample: int, outputs: int) -> bool:
        folder = self._folders.get(sample * self._rows)
        return folder is not None and len(_raw_files(folder)) > outputs

    def _gather(self, sample: int, like: Arrays, read_row: Callable[[Path, Arrays], Arrays]) -> Arrays:
        folders = [self._folders.get(sample * self._rows + row) for row in range(self._rows)]
        if self._rows > 1:
            like = {name: value[:1] for name, value in like.items() if value.shape[:1] == (self._rows,)}
        rows = [read_row(folder, like) if folder else {} for folder in folders]
        if self._rows == 1:
            return rows[0]
        return {name: np.concatenate([row[name] for row in rows]) for name in like if all(name in row for row in rows)}

    def _claim(self, files: dict[str, Path], names: Sequence[str]) -> dict[str, Path]:
        """Take each tensor's file out of `files`. Exact spellings go first, since a/b and a_b share the looser ones."""
        claimed: dict[str, Path] = {}
        for spellings in zip(*map(_spellings, names), strict=True):
            for name, spelling in zip(names, spellings, strict=True):
                if name not in claimed and spelling in files:
                    claimed[name] = files.pop(spelling)
        return claimed

    def _claim_ours(self, files: dict[str, Path], names: Sequence[str]) -> dict[str, Path]:
        """All the files or none: a name that the bundle gave one output may be a vendor's spelling of another."""
        stems = {name: self._stems[name] for name in names if name in self._stems}
        keys = {name: stem if stem in files else stem + _NATIVE for name, stem in stems.items()}
        is_whole = len(keys) == len(names) and all(key in files for key in keys.values())
        return {name: files.pop(key) for name, key in keys.items()} if is_whole else {}

    def _inner_row(self, folder: Path, like: Arrays) -> Arrays:
        claimed = self._claim(_raw_files(folder), list(like))
        found = {name: _read(path, like[name]) for name, path in claimed.items()}
        return {name: values for name, values in found.items() if values is not None}

    def _output_row(self, folder: Path, like: Arrays) -> Arrays:
        files = _raw_files(folder)
        claimed = self._claim_ours(files, list(like)) or self._claim(files, list(like))
        renamed = {self._aliases[name]: name for name in like if name not in claimed and name in self._aliases}
        claimed |= {renamed[alias]: path for alias, path in self._claim(files, list(renamed)).items()}
        unnamed = [name for name in like if name not in claimed]
        for name in unnamed:
            fitting = [key for key, path in files.items() if path.stat().st_size == like[name].size * RAW.itemsize]
            if len(fitting) == 1 and sum(like[other].size == like[name].size for other in unnamed) == 1:
                claimed[name] = files[fitting[0]]
                self.notes[f"{fitting[0] + '.raw'!r} is taken as {name!r}: it is the only file of that size."] = None
            else:
                others = f"; it has {listed([key + '.raw' for key in sorted(files)], 3)}" if files else ""
                self.faults[f"{folder.name} has no file for {name!r}{others}"] = None
        found: Arrays = {}
        for name, path in claimed.items():
            size = path.stat().st_size
            values = _read(path, _with_open_size(like[name], self._shapes.get(name, ()), path))
            if values is not None:
                found[name] = values
                continue
            wanted = f"{like[name].size * RAW.itemsize:,} ({size_hint(size, like[name].shape)})"
            self.faults[f"the file for {name!r} in {folder.name} has {size:,} bytes, not {wanted}"] = None
        return found


def _with_open_size(like: np.ndarray, declared: Shape, path: Path) -> np.ndarray:
    """A detector may find a box more or fewer than TensorFlow does, so there the file's length sets the open size."""
    if None not in declared or not like.ndim:
        return like
    axis = declared.index(None)
    itemsize = like.dtype.itemsize if path.stem.endswith(_NATIVE) else RAW.itemsize
    row = math.prod(like.shape[:axis] + like.shape[axis + 1 :]) * itemsize
    rows, rest = divmod(path.stat().st_size, max(row, 1))
    return like if rest or not row else np.empty((*like.shape[:axis], rows, *like.shape[axis + 1 :]), like.dtype)


def _read(path: Path, like: np.ndarray) -> np.ndarray | None:
    """float32, or the tensor's own type as --use_native_output_files writes it; None for any other size."""
    if like.dtype.kind not in "biufc":
        return None
    for dtype in (np.dtype("<c8") if like.dtype.kind == "c" else RAW, like.dtype):
        if path.stat().st_size == like.size * dtype.itemsize:
            try:
                values = np.fromfile(path, dtype).reshape(like.shape)
            except OSError as error:
                raise InputError(f"Cannot read {str(path)!r}: {error.strerror}.", "Check its permissions.") from error
            could_be_native = dtype == RAW and like.dtype in (np.int32, np.uint32)
            native = could_be_native and (path.stem.endswith(_NATIVE) or is_integer_bits(values))
            return values.view(like.dtype) if native else values
    return None


class DumpRunner(Runner):
    """A runner that answers from one sample's dumps, whatever the feed. `reference` tells their shapes."""

    def __init__(self, results: DeviceResults, sample: int, outputs: Arrays, reference: Runner) -> None:
        self._results, self._sample, self._outputs, self._reference = results, sample, outputs, reference

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        inner = [name for name in fetch if name not in self._outputs]
        found = self._results.tensors(self._sample, self._reference.run(feed, inner)) if inner else {}
        return found | {name: self._outputs[name] for name in fetch if name in self._outputs}

    def close(self) -> None:
        """Nothing is held open."""
