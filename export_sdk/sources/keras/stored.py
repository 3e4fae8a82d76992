"""Reads what a Keras file says of itself, and checks its sizes, before Keras opens it."""

import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from export_sdk import limits
from export_sdk.errors import InputError, one_line
from export_sdk.sources.locate import starts_as_json
from export_sdk.system.text import read_text

COPY_AGAIN = "Copy it again, or save the whole model again with model.save()."
_NO_LAYERS = ("top_level_model_weights", "optimizer_weights")
_OF_TRAINING = re.compile("optimizer|metric|loss")
_DAMAGE = (
    OSError,
    AttributeError,
    KeyError,
    ValueError,
    TypeError,
    RuntimeError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Stored:
    """`description` is the model's config, or None in a file of weights. What a file does not say is empty.

    `layers` names those that have weights in an .h5 file. `arrays` counts the weights, where the file has the layout
    of `.weights.h5`. `architecture` is the JSON file that gave the description to a file of weights.
    """

    path: Path
    description: Any
    version: str
    backend: str = ""
    is_zip: bool = False
    is_json: bool = False
    layers: tuple[str, ...] = ()
    arrays: int | None = None
    architecture: Path | None = None

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"\d{1,9}", self.version)[:3])


def read_stored(path: Path) -> Stored:
    try:
        with path.open("rb") as file:
            start = file.read(64)
        if starts_as_json(start):
            return _read_json(path)
        return _read_h5(path) if h5py.is_hdf5(path) else _read_zip(path)
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}.", "Check the path.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, cut off or no Keras model: {one_line(error)}.", COPY_AGAIN) from error


def text_of(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _read_json(path: Path) -> Stored:
    if path.stat().st_size > limits.CONFIG_BYTES:
        raise InputError(f"{path} has over {limits.CONFIG_BYTES:,} bytes, past the limit.", COPY_AGAIN)
    description = json.loads(read_text(path))
    # json.dump(model.to_json(), file) encodes it twice.
    description = json.loads(description) if isinstance(description, str) else description
    if not isinstance(description, dict) or not {"class_name", "config"} <= description.keys():
        raise InputError(f"{path} is JSON, but no Keras architecture.", "Name the file that model.to_json() gave.")
    # Keras 3 does not state its release there, and always states the module.
    version = description.get("keras_version", "3" if "module" in description else "")
    return Stored(path, description, str(version), str(description.get("backend", "")), is_json=True)


def _read_zip(path: Path) -> Stored:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        for member in members:
            limit = limits.CONFIG_BYTES if member.filename.endswith(".json") else limits.GRAPH_BYTES
            if member.file_size > limit or sum(other.file_size for other in members) > limits.UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to {member.file_size:,} bytes or more, past the limit.", COPY_AGAIN)
            if member.filename.endswith(".npz"):
                raise InputError(f"{path} keeps its weights in a pickle, which is never loaded.", COPY_AGAIN)
            if member.filename.endswith(".h5"):
                with archive.open(member) as stream, h5py.File(stream) as file:
                    _check_datasets(file, path)
        version = str(json.loads(archive.read("metadata.json"))["keras_version"])
        return Stored(path, json.loads(archive.read("config.json")), version, is_zip=True)


def _read_h5(path: Path) -> Stored:
    with h5py.File(path) as file:
        _check_datasets(file, path)
        description = json.loads(file.attrs["model_config"]) if "model_config" in file.attrs else None
        version, backend = (text_of(file.attrs.get(key, "")) for key in ("keras_version", "backend"))
        weights = file.get("model_weights", file)
        if any(key.startswith("layer_names") for key in weights.attrs):
            layers = tuple(name for name, group in weights.items() if name not in _NO_LAYERS and _arrays(group))
            return Stored(path, description, version, backend, layers=layers)
        groups = [group for name, group in file.items() if not _OF_TRAINING.search(name)]
        named = [layer["vars"].attrs.get("name") for layer in file.get("layers", {}).values() if _arrays(layer)]
        layers = tuple(map(text_of, filter(None, named)))
        return Stored(path, description, version, backend, layers=layers, arrays=sum(map(_arrays, groups)))


def _arrays(item: Any) -> int:
    if not isinstance(item, h5py.Group):
        return 1
    return sum(_arrays(inner) for inner in item.values())


def _check_datasets(file: Any, path: Path) -> None:
    names: list[str] = []
    file.visit_links(names.append)
    size = 0
    for name in names:
        item = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
        if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
            raise InputError(f"In {path}, {name!r} points outside the model's own data.", COPY_AGAIN)
        size += item.nbytes if isinstance(item, h5py.Dataset) and "optimizer" not in name else 0
    if size > limits.GRAPH_BYTES:
        raise InputError(f"{path} holds {size:,} bytes of weights, and a .pb holds 2 GB.", "Export it in parts.")
