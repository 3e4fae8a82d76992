"""Makes an ExportConfig from a TOML or JSON file or an earlier manifest, and from options, which win."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.errors import InputError, one_line, suggestion
from export_sdk.options.config import PATHS, ExportConfig, Unset
from export_sdk.options.values import as_path, as_text, as_texts
from export_sdk.system.jsonable import adapter
from export_sdk.system.text import read_text

_FIELDS = tuple(field.name for field in fields(ExportConfig))
_FLAG_SPELLINGS = {"input": "inputs", "output": "outputs", "const": "consts"}
_FLAGS = {"inputs": "--input", "outputs": "--output", "consts": "--const", "model": "MODEL"}
_PLAIN_READERS = {**dict.fromkeys(PATHS, as_path), "signature": as_text, "tag": as_text, "inputs": as_texts}
# Where an earlier export put its results is no part of what a replay repeats.
_DESTINATIONS = ("out_dir", "junit")
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_STRING_OR_WIDE_SPACE = re.compile(r"""("(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+')|[\u00a0\u3000]""")
_BACKSLASH = re.compile(r'(\\["\\/bfnrtu])|\\')
_MEND = "Mend the file there; text needs straight quotes."
_SLASHES = "A backslash in double quotes starts an escape: write paths with forward slashes."


def make_config(config: Path | str | ExportConfig | None = None, **options: Any) -> ExportConfig:
    """An option that is None counts as not given."""
    if isinstance(config, ExportConfig):
        base = _typed(_given(vars(config).items(), "The config"))
    else:
        base = {} if config is None else _file_options(_config_path(config))
    given = base | _typed(_given(options.items(), "The call"))
    if file := objects_file(given.get("custom_objects")):
        # A manifest then names the very file that ran, and none of the same name in its bundle.
        given["custom_objects"] = str(file.absolute())
    return ExportConfig(**given)


def recorded_source_hash(config_path: Path | str | ExportConfig | None) -> str | None:
    """The source's SHA-256 at the time of the export, when the config is a manifest."""
    return _recorded_source(config_path).get("sha256") or None


def require_recorded_model(config_path: Path | str | ExportConfig | None) -> None:
    """For an export that names no model: a live model's manifest must not replay as the reference model."""
    source = _recorded_source(config_path)
    if source and source.get("path") is None:
        cause = f"{config_path} records a model that was passed live from Python, so it names no file."
        raise InputError(cause, "Pass the model again: export(model, config=...).")


def _recorded_source(config_path: Path | str | ExportConfig | None) -> Mapping[str, Any]:
    if config_path is None or isinstance(config_path, ExportConfig):
        return {}
    document = read_document(_config_path(config_path))
    return document["source"] if _is_manifest(document) and isinstance(document.get("source"), dict) else {}


def builder_file(builder: str | None) -> tuple[Path, str] | None:
    """The file and the function of a builder that is given by path."""
    module, _, function = (builder or "").replace("：", ":").rpartition(":")
    return (Path(module), function) if module.endswith(".py") else None


def objects_file(source: str | None) -> Path | None:
    """The file of custom objects that are given by path."""
    return as_path(source) if source and source.endswith(".py") else None


def _config_path(config: Any) -> Path:
    if not isinstance(config, str | os.PathLike):
        raise InputError(f"config cannot be {config!r:.80}.", "Give a path or an ExportConfig, or pass keywords.")
    path = Path(os.path.expanduser(config))  # noqa: PTH111
    return path / layout.MANIFEST if os.path.isdir(path) else path  # noqa: PTH112


def _given(items: Iterable[tuple[str, Any]], holder: str) -> dict[str, Any]:
    """The options by field name, whether spelt as a field or as a flag."""
    options: dict[str, Any] = {}
    for key, value in items:
        name = key.strip().lower().lstrip("-").replace("-", "_")
        name = _FLAG_SPELLINGS.get(name, name)
        if name == "no_dlc" and isinstance(value, bool | None):
            name, value = "dlc", False if value else None
        if name not in _FIELDS:
            if isinstance(value, Mapping) and any(str(inner).replace("-", "_") in _FIELDS for inner in value):
                fix = "Options go at the top level, not in a table."
            else:
                fix = suggestion(name, _FIELDS, f"The options are {', '.join(_FIELDS)}.", count=1)
            raise InputError(f"{holder} has the unknown option {key!r}.", fix)
        if value is not None and not isinstance(value, Unset):
            if name in options:
                raise InputError(f"{holder} sets {name!r} twice.", "Keep one of the two.")
            options[name] = value
    return options


def _typed(options: dict[str, Any], origin: str | None = None) -> dict[str, Any]:
    """The options in their fields' types, and within their bounds. `origin` is the file that held them."""
    # `inspect` needs only these, and pydantic is slow to import. What they cannot read goes on, for its message.
    with suppress(KeyError, TypeError, ValueError):
        return {name: _PLAIN_READERS[name](value) for name, value in options.items()}
    from pydantic import ValidationError

    try:
        config = adapter(ExportConfig).validate_python(options)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        where = f"{name} in {origin}" if origin else _FLAGS.get(name, f"--{name.replace('_', '-')}")
        raise InputError(f"{where} cannot be {options[name]!r:.80}.", f"Give {fault['ctx']['error']}.") from None
    return {name: getattr(config, name) for name in options}


def _is_manifest(document: Mapping[str, Any]) -> bool:
    return "schema_version" in document and isinstance(document.get("config"), dict)


def _file_options(path: Path) -> dict[str, Any]:
    document = read_document(path)
    if is_manifest := _is_manifest(document):
        document = {key: value for key, value in document["config"].items() if key not in _DESTINATIONS}
    elif isinstance(document.get("models"), dict):
        raise InputError(f"{path} is a batch file: it has a table of models.", "Run it with the command `batch`.")
    return table_options(document, path, str(path), is_manifest)


def table_options(table: Mapping[str, Any], path: Path, holder: str, is_manifest: bool = False) -> dict[str, Any]:
    """The options in a table of the file at `path`, which messages call `holder`."""
    options = _typed(_given(((key, value) for key, value in table.items() if key != "$schema"), holder), holder)
    for name in options.keys() & PATHS:
        if not is_manifest and min(str(options[name])) < " ":
            raise InputError(f"{name} in {holder} holds a control character: {str(options[name])!r}.", _SLASHES)
        options[name] = _beside(path, options[name])
    if builder := builder_file(options.get("builder")):
        options["builder"] = f"{_beside(path, builder[0])}:{builder[1]}"
    if file := objects_file(options.get("custom_objects")):
        options["custom_objects"] = str(_beside(path, file))
    return options


def _beside(config: Path, path: Path) -> Path:
    """A path from a config file, which may have been written on Windows."""
    as_written = config.parent / path
    return as_written if os.path.lexists(as_written) else config.parent / str(path).replace("\\", "/")


def read_document(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or one_line(error)
        raise InputError(f"Cannot read the config {path}: {reason}.", "Give a TOML or JSON file.") from error
    if not text.strip():
        raise InputError(f"The config {path} is empty.", 'Write options into it, such as model = "model.ckpt".')
    # What is copied from a web page brings code fences and non-breaking spaces.
    text = _FENCE.sub("", text)
    is_json = text.lstrip().startswith(("{", "/")) or path.suffix.lower() == ".json"
    try:
        document = _from_json(text) if is_json else _from_toml(text)
    except (ValueError, RecursionError) as error:
        cause = f"The config {path} is not valid {'JSON' if is_json else 'TOML'}: {one_line(error)}."
        is_escape = "\\" in str(error) or "hex" in str(error)
        raise InputError(cause, _SLASHES if is_escape else _MEND) from error
    if not isinstance(document, dict):
        raise InputError(f"The config {path} holds no options.", 'Write an object, such as {"model": "model.ckpt"}.')
    return document


def _from_toml(text: str) -> Any:
    # Decimals stay text until their option is known: the release 2.50 is not 2.5.
    return tomllib.loads(_STRING_OR_WIDE_SPACE.sub(lambda match: match[1] or " ", text), parse_float=str)


def _from_json(text: str) -> Any:
    """json5 takes seconds for a manifest, so it gets only text with a comment, a trailing comma or a wide space."""
    try:
        return json.loads(text, parse_float=str, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        if not text.startswith(tuple("/,]}\u00a0\u3000"), error.pos):
            raise
    import json5

    # JSON5 drops the backslash in "models\my.pb", and leaves the halves of an escaped emoji apart.
    escaped = _BACKSLASH.sub(lambda match: match[1] or r"\\", text)
    return json.loads(json.dumps(json5.loads(escaped, parse_float=str, object_pairs_hook=_without_repeats)))


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} appears twice")
        result[key] = value
    return result
