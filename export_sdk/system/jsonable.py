"""Records as plain JSON values, and back."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any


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


@functools.cache
def adapter(kind: type) -> Any:
    """Pydantic's reader of this type, which is slow to import and to build."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
