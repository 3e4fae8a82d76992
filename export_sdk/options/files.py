"""Makes an ExportConfig from a TOML or JSON file or an earlier manifest, and from options, which win."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from export_sdk import limits
from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed, nearest, one_line
from export_sdk.options.config import ExportConfig
from export_sdk.options.values import PATHS, typed

_FIELDS = tuple(field.name for field in fields(ExportConfig))
_FLAG_SPELLINGS = {"input": "inputs", "output": "outputs", "const": "consts"}
# Where an earlier export put its results is no part of what a replay repeats.
_DESTINATIONS = ("out_dir", "junit")
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'"""
_SLASHES = "A backslash in double quotes starts an escape: write paths with forward slashes."


def make_config(config: Path | str | ExportConfig | None = None, **options: Any) -> ExportConfig:
    """An option that is None counts as not given."""
    if isinstance(config, ExportConfig):
        base = typed(_given(vars(config).items(), "The config"))
    else:
        base = {} if config is None else _file_options(_config_path(config))
    return replace(ExportConfig(), **base | typed(_given(options.items(), "The call")))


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
    document = _read(_config_path(config_path))
    return document["source"] if _is_manifest(document) and isinstance(document.get("source"), dict) else {}


def builder_file(builder: str | None) -> tuple[Path, str] | None:
    """The file and the function of a builder that is given by path."""
    module, _, function = (builder or "").replace("：", ":").rpartition(":")
    return (Path(module), function) if module.endswith(".py") else None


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
            close = nearest(name, _FIELDS, 1)
            if isinstance(value, Mapping) and any(str(inner).replace("-", "_") in _FIELDS for inner in value):
                fix = "Options go at the top level, not in a table."
            else:
                fix = f"Did you mean {listed(close)}?" if close else f"The options are {', '.join(_FIELDS)}."
            raise InputError(f"{holder} has the unknown option {key!r}.", fix)
        if value is not None:
            if name in options:
                raise InputError(f"{holder} sets {name!r} twice.", "Keep one of the two.")
            options[name] = value
    return options


def _is_manifest(document: Mapping[str, Any]) -> bool:
    return "schema_version" in document and isinstance(document.get("config"), dict)


def _file_options(path: Path) -> dict[str, Any]:
    document = _read(path)
    if is_manifest := _is_manifest(document):
        document = {key: value for key, value in document["config"].items() if key not in _DESTINATIONS}
    document.pop("$schema", None)
    options = typed(_given(document.items(), str(path)), path)
    for name in options.keys() & PATHS:
        if not is_manifest and min(str(options[name])) < " ":
            raise InputError(f"{name} in {path} holds a control character: {str(options[name])!r}.", _SLASHES)
        options[name] = _beside(path, options[name])
    if builder := builder_file(options.get("builder")):
        options["builder"] = f"{_beside(path, builder[0])}:{builder[1]}"
    return options


def _beside(config: Path, path: Path) -> Path:
    """A path from a config file, which may have been written on Windows."""
    as_written = config.parent / path
    return as_written if os.path.lexists(as_written) else config.parent / str(path).replace("\\", "/")


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(limits.CONFIG_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or one_line(error)
        raise InputError(f"Cannot read the config {path}: {reason}.", "Give a TOML or JSON file.") from error
    if len(content) > limits.CONFIG_BYTES:
        raise InputError(f"The config {path} is over {limits.CONFIG_BYTES >> 20} MiB.", "Give a TOML or JSON file.")
    language = "TOML or JSON"
    try:
        text = content.decode(json.detect_encoding(content))
        if not text.strip():
            raise InputError(f"The config {path} is empty.", 'Write options into it, such as model = "model.ckpt".')
        text = _FENCE.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
        text = _without(text, "[\u00a0\u3000]")
        uncommented = _without(text, r"//.*|/\*(?s:.*?)(?:\*/|\Z)")
        language = "JSON" if uncommented.lstrip().startswith("{") or path.suffix.lower() == ".json" else "TOML"
        # Decimals stay text until their option is known: the release 2.50 is not 2.5.
        if language == "JSON":
            strict = _without(uncommented, r",(?=\s*[}\]])")
            document = json.loads(strict, parse_float=str, object_pairs_hook=_without_repeats)
        else:
            document = tomllib.loads(text, parse_float=lambda digits: digits)
    except UnicodeDecodeError as error:
        raise InputError(f"The config {path} is not UTF-8 or UTF-16 text.", "Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        fix = (
            _SLASHES
            if "\\" in str(error) or "hex" in str(error)
            else "Mend the file there; text needs straight quotes."
        )
        raise InputError(f"The config {path} is not valid {language}: {one_line(error)}.", fix) from error
    if not isinstance(document, dict):
        raise InputError(f"The config {path} holds no options.", 'Write an object, such as {"model": "model.ckpt"}.')
    return document


def _without(text: str, pattern: str) -> str:
    """Blank what editors and web pages add outside of strings, keeping lines and columns for error messages."""
    return re.sub(f"({_QUOTED})|{pattern}", lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} appears twice")
        result[key] = value
    return result
