"""A batch file: options for all models at its top level, and under `models` a table for each."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.errors import InputError
from export_sdk.options.config import ExportConfig
from export_sdk.options.files import make_config, read_document, table_options

_MODELS = "models"
_TABLE = 'Give each a table, such as [models.detector] with model = "detector.pb".'
_FOLDER_NAME = re.compile(r"\w[\w.+-]{0,59}")


@dataclass(frozen=True)
class BatchFile:
    """The top level's options, and all the options of each model by its name."""

    shared: ExportConfig
    models: Mapping[str, ExportConfig]


def chip_names(soc: str) -> list[str]:
    return [name.strip() for name in re.split("[,，]", soc)]


def read_batch_file(path: Path, **overrides: Any) -> BatchFile:
    """An override that is None counts as not given."""
    document = read_document(path)
    tables = document.pop(_MODELS, None)
    if not tables or not isinstance(tables, dict):
        raise InputError(f"{path} has no table of models by name.", _TABLE)
    for name, table in document.items():
        if isinstance(table, dict) and "model" in table:
            cause = f"The table {name!r:.80} of {path} names a model, but lies outside `{_MODELS}`."
            raise InputError(cause, f"Head it [{_MODELS}.{name:.60}], or move shared options to the top level.")
    defaults = table_options(document, path, str(path))
    _check_names(list(tables), path)
    models = {
        name: make_config(_model_config(table, defaults, path, f"{_MODELS}.{name} of {path}"), **overrides)
        for name, table in tables.items()
    }
    return BatchFile(make_config(ExportConfig(**defaults), **overrides), models)


def _model_config(table: Any, defaults: Mapping[str, Any], path: Path, holder: str) -> ExportConfig:
    if not isinstance(table, dict):
        raise InputError(f"{holder} is no table of options.", _TABLE)
    own = table_options(table, path, holder)
    if misplaced := sorted(own.keys() & {"out_dir", "junit"}):
        raise InputError(
            f"{holder} sets {misplaced[0]}, which is one for the whole batch.", "Move it to the top level."
        )
    config = ExportConfig(**{**defaults, **own})
    if config.model is None:
        raise InputError(f"{holder} names no model.", 'Add its path, such as model = "model.ckpt".')
    return config


def _check_names(names: list[str], path: Path) -> None:
    """Each becomes a folder, also where the file system ignores letter case."""
    taken = {name: name for name in (layout.INDEX, layout.BATCH_JUNIT, layout.MANIFEST)}
    for name in names:
        if not _FOLDER_NAME.fullmatch(name):
            cause = f"The model name {name!r:.80} in {path} cannot be a folder's."
            raise InputError(cause, "Use up to 60 letters, digits and _ . + -, with a letter or digit first.")
        spelling = unicodedata.normalize("NFKC", name).casefold()
        if spelling in taken:
            raise InputError(f"The model name {name!r} in {path} clashes with {taken[spelling]!r}.", "Rename it.")
        taken[spelling] = name
