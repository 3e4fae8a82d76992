"""Works out what a path holds, from its content rather than from its extension."""

import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from google.protobuf import text_format

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed, suggestion
from export_sdk.sources.checkpoint import table
from export_sdk.sources.checkpoint.reader import v1_files
from export_sdk.sources.messages import message_type
from export_sdk.system.text import decode_leniently

Format = Literal["checkpoint", "graph", "saved_model", "keras", "tflite"]

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
DLC_METADATA = "dlc.metadata"
_CHECKPOINT_FILE = re.compile(r"(.+?)(\.index|\.meta|\.data-\d{5}-of-\d{5}|-\d{5}-of-\d{5})")
_MODEL_SUFFIXES = (".pb", ".pbtxt", ".prototxt", ".h5", ".hdf5", ".keras")
_FORMATS = "Give a TensorFlow checkpoint, a frozen graph, a SavedModel, a Keras .h5 or .keras file, or a .tflite."
_State = message_type("CheckpointState", 'name: "model_checkpoint_path" number: 1 type: TYPE_STRING')


@dataclass(frozen=True)
class Location:
    """A model's format and path. `note` says why it was chosen among several."""

    format: Format
    path: Path
    note: str = ""


def locate(path: Path) -> Location:
    if path.is_dir():
        return _in_folder(path)
    if path.name == "checkpoint" and path.is_file() and not table.is_table(path):
        return _in_folder(path.parent)
    if path.name in SAVED_MODEL_FILES and path.is_file():
        return Location("saved_model", path.parent)
    match = _CHECKPOINT_FILE.fullmatch(path.name)
    if match and path.is_file() and (match[2].startswith(".") or table.is_table(path)):
        return Location("checkpoint", _complete(path.with_name(match[1])))
    if _has_weights(path) or (not path.exists() and _has_checkpoint_files(path)):
        return Location("checkpoint", _complete(path))
    if not path.is_file():
        names = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"There is no model at {path}.", suggestion(path.name, names, _FORMATS))
    return _in_file(path)


def _has_weights(prefix: Path) -> bool:
    return prefix.with_name(prefix.name + ".index").is_file() or table.is_table(v1_files(prefix)[0])


def _has_checkpoint_files(prefix: Path) -> bool:
    siblings = prefix.parent.iterdir() if prefix.parent.is_dir() else ()
    return any((match := _CHECKPOINT_FILE.fullmatch(file.name)) and match[1] == prefix.name for file in siblings)


def _complete(prefix: Path) -> Path:
    if not _has_weights(prefix) and not prefix.is_file():
        cause = f"The checkpoint {prefix} has no weights: {prefix.name}.index is missing."
        raise InputError(cause, "Copy the .meta, .index and .data files together.")
    return prefix


def is_tflite(path: Path) -> bool:
    with suppress(InputError, OSError):
        return locate(path).format == "tflite"
    return False


def is_dlc(path: Path) -> bool:
    with suppress(zipfile.BadZipFile, NotImplementedError, OSError, ValueError), zipfile.ZipFile(path) as archive:
        return any(name.startswith(DLC_METADATA) for name in archive.namelist())
    return False


def starts_as_json(start: bytes) -> bool:
    """Also JSON that was encoded twice. A binary graph may start with a brace, but has no key after it."""
    return bool(re.match(r'\s*"?\{\s*\\?"[\w$]+\\?"\s*:', decode_leniently(start)))


def _in_file(path: Path) -> Location:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise InputError(f"{path} is empty.", "Copy or download it again.")
    if start.startswith(b"\x89HDF") or starts_as_json(start):
        return Location("keras", path)
    if start.startswith(b"PK\x03\x04") and not is_dlc(path):
        if path.suffix.lower() == ".keras" or (zipfile.is_zipfile(path) and b"metadata.json" in start):
            return Location("keras", path)
        raise InputError(f"{path} is a zip file, such as an archive or a PyTorch model.", f"Unpack it. {_FORMATS}")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model.", "Fetch the file with `git lfs pull`.")
    if start[4:8] == b"TFL3" or path.suffix.lower() == ".tflite":
        return Location("tflite", path)
    if path.suffix.lower() in (".onnx", ".dlc") or is_dlc(path):
        raise InputError(f"{path} is an ONNX or DLC model, which is already converted.", _FORMATS)
    if path.with_name(path.name + ".meta").is_file():
        return Location("checkpoint", path)
    return Location("graph", path)


def _step(prefix: Path) -> tuple[str, int]:
    """The name without its last number, and that number."""
    match = re.fullmatch(r"(.*?)(\d{1,18})(\D*)", prefix.name)
    return (match[1] + match[3], int(match[2])) if match else (prefix.name, -1)


def meta_file_of(prefix: Path) -> Path | None:
    """Its own, or else that of the last step before it: training often writes the graph only once."""
    if (own := prefix.with_name(prefix.name + ".meta")).exists():
        return own
    # Only a number after a dash is the Saver's step: net_v1 and net_v2 may be two models.
    if not (match := re.fullmatch(r"(.+)-(\d{1,18})", prefix.name)):
        return None
    of_run = re.compile(re.escape(match[1]) + r"(?:-(\d{1,18}))?\.meta")
    steps = {file: int(found[1] or -1) for file in prefix.parent.iterdir() if (found := of_run.fullmatch(file.name))}
    return max((file for file in steps if steps[file] < int(match[2])), key=steps.__getitem__, default=None)


def _in_folder(folder: Path) -> Location:
    files = sorted(folder.iterdir())
    if any((folder / name).is_file() for name in SAVED_MODEL_FILES):
        return Location("saved_model", folder)
    if (folder / layout.MANIFEST).is_file() and (folder / layout.FROZEN).is_file():
        return Location("graph", folder / layout.FROZEN)
    stems = {match[1] if (match := _CHECKPOINT_FILE.fullmatch(file.name)) else file.name for file in files}
    if prefixes := [folder / stem for stem in sorted(stems) if _has_weights(folder / stem)]:
        return _newest(folder, prefixes)
    models = [file for file in files if file.is_file() and file.suffix.lower() in _MODEL_SUFFIXES]
    models += [file for file in files if any((file / name).is_file() for name in SAVED_MODEL_FILES)]
    models = models or [file for file in files if file.suffix == ".meta" or ".data-" in file.name][:1]
    # Beside another model, a .tflite file was most likely made of it.
    models = models or [file for file in files if file.is_file() and file.suffix.lower() == ".tflite"]
    if len(models) == 1:
        return locate(models[0])
    if models:
        raise InputError(f"{folder} holds several models: {listed([m.name for m in models])}.", "Name one of them.")
    if (converted := folder / Path(layout.DEPLOYED_MODEL).name).is_file():
        return _in_file(converted)
    raise InputError(f"{folder} holds no model.", _FORMATS)


def _named_prefix(file: Path) -> str:
    """The name in a `checkpoint` file, without its folder. People edit that file, so a bad line is passed over."""
    state = _State()
    for line in decode_leniently(file.read_bytes()[: 2**20]).splitlines() if file.is_file() else ():
        with suppress(text_format.ParseError, RecursionError):
            # Whoever types a Windows path there leaves its backslashes unescaped.
            text_format.Parse(re.sub(r'\\(?!")', "/", line), state)
    return state.model_checkpoint_path.rpartition("/")[2]


def _newest(folder: Path, prefixes: list[Path]) -> Location:
    """The one that the `checkpoint` file names, wherever the folder was then, or else the highest step of one run."""
    if len(prefixes) == 1:
        return Location("checkpoint", prefixes[0])
    named = folder / _named_prefix(folder / "checkpoint")
    if named in prefixes:
        note = f"Took {named.name}, which the folder's `checkpoint` file names."
        newest = max((prefix for prefix in prefixes if _step(prefix)[0] == _step(named)[0]), key=_step)
        if _step(newest) > _step(named):
            note += f" It is older than {newest.name}: name that one to export it."
        return Location("checkpoint", named, note)
    if len({_step(prefix)[0] for prefix in prefixes}) > 1:
        raise InputError(f"{folder} holds several checkpoints: {listed([p.name for p in prefixes])}.", "Name one.")
    newest = max(prefixes, key=_step)
    return Location("checkpoint", newest, f"Took {newest.name}, the highest step in the folder.")
