"""Tells whether a bundle is what an export would write again. Only equal content counts as unchanged."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from export_sdk.bundle import layout
from export_sdk.bundle.manifest import Manifest, altered_files, read_manifest
from export_sdk.errors import InputError
from export_sdk.feeds.reader import Reader
from export_sdk.feeds.stored import split_key
from export_sdk.graph import protos
from export_sdk.options.config import PATHS, ExportConfig, SourceOptions, Unset
from export_sdk.options.files import builder_file, objects_file
from export_sdk.qualcomm.target import Target
from export_sdk.quantize.precedent import manifest_of
from export_sdk.records import Endpoint
from export_sdk.sources.model import Model
from export_sdk.system.hashing import sha256
from export_sdk.system.jsonable import to_json
from export_sdk.system.saving import replacing

_PACKAGE = Path(__file__).parents[1]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(to_json(value)).encode()).hexdigest()


def tools_digest() -> str:
    """Python, every installed package, and our own files, which change more often than our version."""
    packages = sorted({f"{package.name} {package.version}" for package in metadata.distributions()})
    files = sorted(path for path in _PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return _digest([platform.python_version(), platform.system(), platform.machine(), packages, sha256(*files)])


def runs_user_code(config: SourceOptions) -> bool:
    return bool(config.builder or config.custom_objects or config.trust_code)


def source_digest(model: Model, config: SourceOptions, read_at: float) -> str | None:
    """None for a live model, and for one whose files were written since the time when reading them began.

    The user's code may import or read anything, so what it built counts beside the files.
    """
    files = [model.sha256(), [file.name for file in model.files]]
    if not model.files or any(file.stat().st_ctime > read_at for file in model.files):
        return None
    if not runs_user_code(config):
        return _digest(files)
    builder = builder_file(config.builder)
    code = [file for file in (builder and builder[0], objects_file(config.custom_objects)) if file and file.is_file()]
    built = hashlib.sha256()
    for piece in _built_pieces(model):
        built.update(piece)
    return _digest([files, list(map(sha256, code)), built.hexdigest(), model.signature, model.bindings])


def _built_pieces(model: Model) -> Iterator[bytes]:
    if model.graph is not None:
        yield from protos.chunks(model.graph)
    if model.weights is not None:
        for key in sorted({binding.key for binding in model.bindings.values()} & model.weights.entries.keys()):
            values = np.asarray(model.weights.read(key))
            yield (values.astype(bytes) if values.dtype.hasobject else values).tobytes()


def data_digest(config: ExportConfig, inputs: Sequence[Endpoint]) -> str | None:
    """The very files that samples, calibration, labels and a recipe are read from. None if they cannot be."""
    try:
        named = [
            (f"{option}/{at}/{name}", file)
            for option, path in (("samples", config.samples), ("calibration", config.calibration))
            if path is not None
            for at, files in enumerate(Reader(config, inputs, path, option == "calibration").files.values())
            for file, name in files
        ]
        # A folder labels the samples by their names.
        if config.labels is not None and not config.labels.is_dir():
            named.append(("labels", split_key(config.labels)[0]))
        if config.recipe is not None:
            named.append(("recipe", manifest_of(config.recipe)))
        hashes = {file: sha256(file) for file in {file for _, file in named}}
    except (InputError, OSError):
        return None
    return _digest([(name, hashes[file]) for name, file in named])


def recipe_digest(config: ExportConfig, target: Target, others: Iterable[str | None]) -> str:
    """The options, with all `others` that decide a bundle but for its data."""
    paths = {name: os.path.abspath(path) for name in PATHS if (path := getattr(config, name))}  # noqa: PTH100
    # As text, a default is not told from the same word given, which means something else.
    unset = [name for name, value in vars(config).items() if isinstance(value, Unset)]
    options = to_json(config) | paths | {"out_dir": None, "junit": None}
    return _digest([options, unset, target.chip, str(target.obstacle), list(others)])


def write_stamp(bundle: Path, manifest: Manifest, target: Target, recipe: str, data: str | None) -> None:
    """Only for a bundle that another try could not improve: a time-out or a crash may not happen again."""
    is_final = manifest.deployable or (manifest.status == "passed" and target.obstacle)
    if is_final and data:
        with replacing(_stamp_path(bundle), ()) as file:
            file.write(_stamp(manifest, recipe, data))


def unchanged_manifest(bundle: Path, config: ExportConfig, recipe: str) -> Manifest | None:
    """The manifest of the bundle, if that was made by this recipe from today's data, and is as it was written."""
    try:
        stamp, manifest = _stamp_path(bundle).read_bytes(), read_manifest(bundle)
    except (InputError, OSError):
        return None
    # Only a manifest that is known to be ours gives the inputs by which the samples are found.
    if not stamp.startswith(_stamp(manifest, recipe, "")):
        return None
    data = data_digest(config, manifest.own_inputs)
    is_same = data and stamp == _stamp(manifest, recipe, data)
    return manifest if is_same and not altered_files(bundle, manifest) else None


def _stamp(manifest: Manifest, recipe: str, data: str) -> bytes:
    return f"manifest {_digest(manifest)}\nrecipe {recipe}\ndata {data}".encode()


def _stamp_path(bundle: Path) -> Path:
    return bundle.with_name(layout.STAMP.format(bundle=bundle.name))
