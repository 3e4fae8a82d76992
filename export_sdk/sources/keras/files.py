"""Keras files, `.h5` and `.keras`. They are searched for code and for hostile sizes before Keras opens them."""

import importlib
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from export_sdk import limits
from export_sdk.errors import InputError, listed, one_line
from export_sdk.options.config import SourceOptions
from export_sdk.sources.model import Model
from export_sdk.system.scratch import scratch_folder

_COPY_AGAIN = "Copy it again, or save the whole model again with model.save()."
_CODE_CLASSES = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_OWN_PACKAGES = (
    "layers|models|engine|initializers|regularizers|constraints|activations|ops|legacy|backend|dtype_policies"
    "|mixed_precision|applications"
)
_OWN_MODULES = re.compile(rf"(keras|tf_keras)(\.src)?(\.({_OWN_PACKAGES})\b.*)?|builtins")
_PURE_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|dtypes|bitwise|quantization|__operators__)\.)?\w+"
)
_IMPURE_WORDS = re.compile(r"py_func|numpy_function|file|load|print|save|restore|Session", re.IGNORECASE)


def load_keras_file(path: Path, config: SourceOptions) -> Model:
    is_zip = not h5py.is_hdf5(path)
    try:
        description, version = _read_zip(path) if is_zip else _read_h5(path)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, cut off or no Keras model: {one_line(error)}.", _COPY_AGAIN) from error
    if (code := sorted(set(_embedded_code(description)))) and not config.trust_code:
        cause = f"{path} holds code that loading would run: {listed(code)}."
        raise InputError(cause, "If you trust where it came from, add --trust-code.")

    from export_sdk.graph.tf_private import eager_mode
    from export_sdk.sources.keras.models import from_keras_model

    with eager_mode(), _named_as_keras_needs(path, ".keras" if is_zip else ".h5") as named:
        keras_model = _load(named, version, config.trust_code)
        model = from_keras_model(keras_model, "keras_v3" if is_zip else "keras_h5", config)
    return replace(model, path=path, files=(path,), tensorflow_version=f"Keras {version}")


def _load(path: Path, version: str, trust_code: bool) -> Any:
    is_keras_2 = version.startswith(("1.", "2."))
    keras = importlib.import_module("tf_keras" if is_keras_2 else "keras")
    plain_layers = importlib.import_module("export_sdk.sources.keras.cudnn").PLAIN_LAYERS if is_keras_2 else {}
    try:
        return keras.models.load_model(str(path), plain_layers, compile=False, safe_mode=not trust_code)
    except Exception as error:
        cause = f"Keras cannot load {path.name}, written by Keras {version}: {one_line(error)}"
        fix = "For custom layers, load it yourself and pass the model to export_sdk.export; otherwise copy it again."
        raise InputError(cause, fix) from error


@contextmanager
def _named_as_keras_needs(path: Path, suffix: str) -> Iterator[Path]:
    """Keras chooses its reader by the extension."""
    if path.suffix == suffix:
        yield path
        return
    with scratch_folder() as folder:
        yield Path(shutil.copyfile(path, folder / (path.stem + suffix)))


def _read_zip(path: Path) -> tuple[Any, str]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        for member in members:
            limit = limits.CONFIG_BYTES if member.filename.endswith(".json") else limits.GRAPH_BYTES
            if member.file_size > limit or sum(other.file_size for other in members) > limits.UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to {member.file_size:,} bytes or more, past the limit.", _COPY_AGAIN)
            if member.filename.endswith(".npz"):
                raise InputError(f"{path} keeps its weights in a pickle, which is never loaded.", _COPY_AGAIN)
            if member.filename.endswith(".h5"):
                with archive.open(member) as stream, h5py.File(stream) as file:
                    _check_datasets(file, path)
        return json.loads(archive.read("config.json")), str(json.loads(archive.read("metadata.json"))["keras_version"])


def _read_h5(path: Path) -> tuple[Any, str]:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            cause = f"{path} holds weights but no model."
            raise InputError(cause, "Build the model, load these weights, and pass it to export_sdk.export.")
        _check_datasets(file, path)
        version = file.attrs.get("keras_version", "2.0")
        return json.loads(file.attrs["model_config"]), version.decode() if isinstance(version, bytes) else str(version)


def _check_datasets(file: Any, path: Path) -> None:
    names: list[str] = []
    file.visit_links(names.append)
    size = 0
    for name in names:
        item = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
        if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
            raise InputError(f"In {path}, {name!r} points outside the model's own data.", _COPY_AGAIN)
        size += item.nbytes if isinstance(item, h5py.Dataset) and "optimizer" not in name else 0
    if size > limits.GRAPH_BYTES:
        raise InputError(f"{path} holds {size:,} bytes of weights, and a .pb holds 2 GB.", "Export it in parts.")


def _embedded_code(description: Any) -> Iterator[str]:
    """The layers that carry bytecode, import a foreign module or call a TensorFlow function with side effects."""
    pending = [(description, 0)]
    while pending:
        item, depth = pending.pop()
        if depth > limits.NESTING:
            raise InputError(f"The Keras model nests more than {limits.NESTING} deep.", _COPY_AGAIN)
        if isinstance(item, list):
            pending += [(inner, depth + 1) for inner in item]
        elif isinstance(item, dict):
            skipped = ("compile_config", "optimizer")
            pending += [(inner, depth + 1) for key, inner in item.items() if key not in skipped]
            settings = item["config"] if isinstance(item.get("config"), dict) else {}
            kind, module, function = item.get("class_name"), item.get("module"), str(settings.get("function"))
            impure = not _PURE_FUNCTIONS.fullmatch(function) or _IMPURE_WORDS.search(function)
            if kind == "TensorFlowOpLayer":
                impure = re.search("PyFunc|File|Save|Restore|Debug|Print", str(settings.get("node_def")))
            if kind in _CODE_CLASSES or (kind in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer") and impure):
                yield f"{kind} layer {settings.get('name', '')}".strip()
            elif kind and module and not _OWN_MODULES.fullmatch(str(module)):
                yield f"{kind} from the module {module}"
