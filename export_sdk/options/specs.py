"""Parses inputs, outputs and constants as people type them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk import limits
from export_sdk.errors import InputError
from export_sdk.graph import tensors
from export_sdk.records import Shape

_WIDE = str.maketrans("：，、［］（）＝×＊０１２３４５６７８９", ":,,[]()=x*0123456789")
_OPEN_SIZES = ("?", "none", "-1")
_INPUT_FORM = "Write NAME[:PORT][:DIMS], for example input0:6,6,3 or input0:0:1,6,6,3."


@dataclass(frozen=True)
class InputSpec:
    """A parsed --input. A lone number is in both `port` and `dims`, with `ambiguous` set: the graph decides."""

    name: str
    port: int | None = None
    dims: Shape | None = None
    dtype: str | None = None
    ambiguous: bool = False


def _tidy(text: str) -> str:
    text = text.translate(_WIDE).strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] + text[-1] in ("''", '""', "“”", "‘’") else text


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}", text) is not None


def parse_input(text: str) -> InputSpec:
    name, *parts = (part.strip() for part in _tidy(text).split(":"))
    dtype = parts.pop().lower() if parts and tensors.is_numeric(parts[-1].lower()) else None
    if not name or len(parts) > 2 or (len(parts) == 2 and not _is_number(parts[0])):
        raise InputError(f"--input {text!r} is not understood.", _INPUT_FORM)
    if not parts:
        return InputSpec(name, dtype=dtype)
    if len(parts) == 1 and _is_number(parts[0]):
        number = int(parts[0])
        return InputSpec(name, number, (number,) if number else None, dtype, ambiguous=number > 0)
    return InputSpec(name, int(parts[0]) if len(parts) == 2 else None, _dims(parts[-1], text), dtype)


def parse_sized_inputs(texts: Sequence[str], cause: str) -> list[InputSpec]:
    """For a model that has no graph yet to give sizes; `cause` says why."""
    specs = [parse_input(text) for text in texts]
    if not specs or any(spec.dims is None for spec in specs):
        raise InputError(cause, "Give, for example, --input image:1,224,224,3.")
    return specs


def _dims(part: str, text: str) -> Shape:
    bare = part[1:-1] if part[:1] + part[-1:] in ("[]", "()") else part
    words = re.split(r"\s*[,x*]\s*|\s+", bare.lower().strip().removesuffix(",")) if bare.strip() or not part else []
    if not all(word in _OPEN_SIZES or (_is_number(word) and int(word) > 0) for word in words):
        raise InputError(f"The shape in --input {text!r} is not a list of positive sizes.", _INPUT_FORM)
    dims = tuple(None if word in _OPEN_SIZES else int(word) for word in words)
    check_size(text, tuple(size or 1 for size in dims))
    return dims


def check_size(name: str, shape: tuple[int, ...], dtype: str = "float32") -> None:
    if len(shape) > limits.RANK or tensors.byte_size(shape, dtype) > limits.TENSOR_BYTES:
        cause = (
            f"{name!r} would have the shape {list(shape)}, past the limit of 2 GB and rank {limits.RANK} for a tensor."
        )
        raise InputError(cause, "Check the sizes given with --input.")


def parse_tensor(text: str, option: str = "--output") -> tuple[str, int | None]:
    """NAME[:PORT]."""
    name, *parts = (part.strip() for part in _tidy(text).split(":"))
    if not name or len(parts) > 1 or not all(map(_is_number, parts)):
        raise InputError(f"{option} {text!r} is not understood.", "Write NAME or NAME:PORT, without a shape.")
    return name, int(parts[0]) if parts else None


def parse_const(text: str) -> tuple[str, int | None, np.ndarray]:
    """NAME[:PORT]=VALUE, where the value is a boolean, a number or a list of them."""
    target, equals, raw = _tidy(text).rpartition("=")
    raw = _tidy(raw).lower().translate(str.maketrans("()", "[]"))
    raw = re.sub(r"(?<![0-9])\.(?=[0-9])", "0.", re.sub(r"(?<=[0-9])\.(?![0-9])", ".0", raw))
    try:
        value = np.array(json.loads(f"[{raw}]" if "," in raw and not raw.startswith("[") else raw))
    except (ValueError, RecursionError):
        value = np.array(None)
    if not equals or value.dtype.kind not in "biuf":
        fix = "Write NAME=VALUE with true, false, a number or a list, for example is_training=false."
        raise InputError(f"--const {text!r} is not understood.", fix)
    return *parse_tensor(target, "--const"), value
