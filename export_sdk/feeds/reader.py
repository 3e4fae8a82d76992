"""Turns what --samples or --calibration points at into a column of unread items for each input."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed
from export_sdk.feeds import images
from export_sdk.feeds.arrays import array_at, array_items, choose_arrays
from export_sdk.feeds.contract import channel_axis, color_for, frame_of, from_picture, left_for_the_app, normalised
from export_sdk.feeds.fitting import Item, check_count, input_shape
from export_sdk.feeds.folders import ARRAY_SUFFIXES, RAW_SUFFIXES, sample_files, share_out
from export_sdk.feeds.lists import Files, listed_files
from export_sdk.feeds.raw import raw_item
from export_sdk.feeds.stored import Spool, StoredArray, open_npz, split_key
from export_sdk.options.config import SampleOptions
from export_sdk.records import Endpoint

_LIST_SUFFIXES = {".txt", ".lst", ".list", ""}
_KINDS = "Give a folder, an image, a .npy, .npz or .raw file, or an input list (.txt)."


class Reader:
    """The unread samples at a path. `contracts` says, for each input that gets pixels, what is done to them."""

    def __init__(self, config: SampleOptions, inputs: Sequence[Endpoint], given: Path, calibrating: bool) -> None:
        self.columns: dict[str, list[Item]] = {endpoint.name: [] for endpoint in inputs}
        self.contracts: dict[str, dict[str, Any]] = {}
        self.notes: list[str] = []
        self._config, self._inputs, self._calibrating = config, inputs, calibrating
        self._spool = Spool()
        path, self._key = split_key(given)
        self.files = self._files(path)
        for endpoint in inputs:
            for file, name in self.files[endpoint.name]:
                self.columns[endpoint.name] += self._items(file, name, endpoint)
                check_count(len(self.columns[endpoint.name]), repr(str(given)))
        self._check_options(path)

    def _files(self, path: Path) -> Files:
        option = "--calibration" if self._calibrating else "--samples"
        if (path / layout.INPUT_LIST).is_file():
            self.notes.append(f"The samples are those that input_list.txt in {path.name!r} names.")
            return listed_files(path / layout.INPUT_LIST, self._inputs)
        if path.is_dir():
            names, strays = sample_files(path, self._inputs, self._config.labels)
            if strays:
                self.notes.append(f"Skipped {len(strays)} stray file(s) in {path.name!r}: {listed(strays, 4)}.")
            return self._shared(path, names)
        if not path.is_file():
            cause = f"{option} {str(path)!r} {'is not a file' if path.exists() else 'does not exist'}."
            raise InputError(cause, _KINDS)
        if path.suffix.lower() in _LIST_SUFFIXES:
            return listed_files(path, self._inputs)
        return self._shared(path.parent, [path.name])

    def _shared(self, folder: Path, names: Sequence[str]) -> Files:
        if all(name.lower().endswith(".npz") for name in names):
            return {endpoint.name: [(folder / name, name) for name in names] for endpoint in self._inputs}
        return share_out(folder, names, self._inputs, self.notes)

    def _items(self, path: Path, name: str, endpoint: Endpoint) -> list[Item]:
        suffix = path.suffix.lower()
        if suffix in ARRAY_SUFFIXES:
            array = StoredArray(path) if suffix == ".npy" else self._member(path, endpoint)
            return self._array_items(array, f"{name}:{array.key}" if array.key else name, endpoint)
        if suffix in images.SUFFIXES:
            return [self._image_item(path, name, endpoint)]
        if suffix in RAW_SUFFIXES or suffix in (".dat", ""):
            return [raw_item(path, endpoint, name)]
        raise InputError(f"{name!r} is not a kind of file that samples are read from.", _KINDS)

    def _member(self, path: Path, endpoint: Endpoint) -> StoredArray:
        arrays = open_npz(path, self._spool)
        if self._key is None:
            return choose_arrays(arrays, self._inputs, path.name, self._calibrating)[endpoint.name]
        if len(self._inputs) > 1:
            cause = f"The key {self._key!r} chooses one array, but the model has several inputs."
            raise InputError(cause, "Leave the key out, and key each array by its input's name.")
        return array_at(arrays, self._key, path.name)

    def _array_items(self, array: StoredArray, name: str, endpoint: Endpoint) -> list[Item]:
        """Bytes for an input of floats are pixels, already in the model's size and order of channels."""
        items, frame = array_items(array, endpoint, name), frame_of(endpoint.shape)
        if array.dtype != "uint8" or "float" not in endpoint.dtype or not (frame or len(self._inputs) == 1):
            return items
        self.contracts.setdefault(
            endpoint.name, {"color": "as stored", "resize": "none", **_normalisation(self._config)}
        )
        axis = channel_axis(endpoint)

        def scaled(item: Item) -> Item:
            return replace(item, read=lambda: normalised(item.read(), self._config, endpoint, axis))

        return list(map(scaled, items))

    def _image_item(self, path: Path, name: str, endpoint: Endpoint) -> Item:
        shape, frame, config = input_shape(endpoint), frame_of(endpoint.shape), left_for_the_app(self._config, endpoint)
        if frame is None:
            cause = f"{name!r} is an image, but the input {endpoint.name!r} of shape {list(shape)} takes none."
            fix = "Images need [N, height, width, 1, 3 or 4]. Give this input .npy, .npz or .raw data."
            raise InputError(cause, fix)
        self.contracts[endpoint.name] = image_contract(config, endpoint)
        is_row = frame.layout.startswith("N") and shape[0] > 1
        part = shape[1:] if is_row else shape
        alpha = frame.channels == 4
        return Item(
            name, lambda: from_picture(images.decode(path, alpha), frame, config, endpoint).reshape(part), is_row
        )

    def _check_options(self, path: Path) -> None:
        config = self._config
        colors = {contract["color"] for contract in self.contracts.values()}
        if config.color in ("rgb", "bgr") and colors == {"gray"}:
            cause = f"--color {config.color} needs three channels, but {listed(list(self.contracts))} takes one."
            raise InputError(cause, "Leave --color out, or give gray.")
        if folded := [endpoint for endpoint in self._inputs if endpoint.folded]:
            self.notes += [note for endpoint in folded for note in self._folded_notes(endpoint, path)]
            return
        if not self.contracts and (config.scale != 1 or any(config.mean) or set(config.std) != {1}):
            self.notes.append(
                f"--scale, --mean and --std apply to images and uint8 arrays: {path.name!r} is taken as it is."
            )
        if colors <= {"as stored"} and (config.color == "bgr" or config.resize != "stretch"):
            self.notes.append(f"--color and --resize apply to image files: {path.name!r} keeps its channels and size.")
        elif colors <= {"as stored"} and config.interpolation != SampleOptions.interpolation:
            self.notes.append(f"--interpolation applies to image files: {path.name!r} keeps its size.")

    def _folded_notes(self, endpoint: Endpoint, path: Path) -> Iterator[str]:
        folded, name = endpoint.folded, endpoint.name
        assert folded is not None
        if name not in self.contracts:
            order = " in RGB order, which the graph turns to BGR" if folded.color == "bgr" else ""
            yield f"{path.name!r} is taken as pixels for {name!r}{order}."
        given = {key: getattr(self._config, key) for key in ("color", "scale", "mean", "std")}
        other = [
            key for key, value in given.items() if value not in (getattr(SampleOptions, key), getattr(folded, key))
        ]
        if other:
            yield f"The graph has the preprocessing of {name!r}, so --{', --'.join(other)} has no effect on it."


def image_contract(config: SampleOptions, endpoint: Endpoint) -> dict[str, Any]:
    """What an app must do to a picture for this input."""
    frame, config = frame_of(endpoint.shape), left_for_the_app(config, endpoint)
    assert frame is not None
    steps = {"color": color_for(frame, config), "resize": config.resize, **_normalisation(config)}
    return steps | asdict(frame) | {"interpolation": config.interpolation}


def _normalisation(config: SampleOptions) -> dict[str, Any]:
    return {"scale": config.scale, "mean": list(config.mean), "std": list(config.std)}
