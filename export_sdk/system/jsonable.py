"""Records to plain JSON values and back, and the schemas that stored documents follow."""

import dataclasses
import functools
import json
import math
import types
import typing
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

if typing.TYPE_CHECKING:
    from jsonschema import ValidationError

_PACKAGE = Path(__file__).resolve().parents[1]


def to_json(value: Any) -> Any:
    """Dataclasses, paths and arrays as strict JSON values; NaN and infinity become "nan", "inf" and "-inf"."""
    # NumPy's arrays and scalars, told without importing it: --help has no other use for it.
    if hasattr(value, "tolist"):
        value = value.tolist()
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, PurePath | complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


_field_types = functools.cache(typing.get_type_hints)


def from_json(kind: Any, value: Any) -> Any:
    """The inverse of to_json, for a value that its schema accepted. Keys from a later release are passed over."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (typing.Union, types.UnionType):
        return from_json(arguments[0], value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        known = _field_types(kind)
        return kind(**{key: from_json(known[key], item) for key, item in value.items() if key in known})
    if origin is tuple:
        return tuple(from_json(arguments[0], item) for item in value)
    if origin in (dict, Mapping):
        return {key: from_json(arguments[1], item) for key, item in value.items()}
    return kind(value) if kind in (Path, float, int) else value


def schema(name: str) -> dict[str, Any]:
    """The `manifest` or `config` schema: inside the package when installed, beside it in a checkout."""
    folder = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent / "schemas"
    return json.loads((folder / f"{name}.schema.json").read_text("utf-8"))


def violation(name: str, document: Any) -> "ValidationError | None":
    """The most telling way in which a document breaks a schema."""
    import jsonschema

    return jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema(name)).iter_errors(document))
