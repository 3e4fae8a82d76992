"""Reads protobuf files, binary or text, as people save them."""

import codecs
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from export_sdk import limits
from export_sdk.errors import InputError, one_line


def read_limited(path: Path, limit: int = limits.GRAPH_BYTES) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no file at {path}.", "Check the path.")
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path} has {size:,} bytes, past the limit of {limit:,}.", "Save a smaller graph.")
    return path.read_bytes()


def as_text(data: bytes) -> str | None:
    """The text, if these bytes are text. A binary graph always holds control bytes near its start."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    start = data[:4096].decode(encoding, errors="ignore")
    if len(data) > limits.TEXT_GRAPH_BYTES or any(letter < " " and letter not in "\t\r\n" for letter in start):
        return None
    return data.decode(encoding, errors="replace")


def parse(data: bytes | memoryview | str, message: Any, path: Path, kind: str) -> Any:
    try:
        if isinstance(data, str):
            return text_format.Parse(data, message, allow_unknown_field=True)
        message.ParseFromString(data)
    except (DecodeError, text_format.ParseError, RecursionError, ValueError, TypeError) as error:
        raise not_a(kind, path, one_line(error, 100)) from error
    return message


def read_message(path: Path, message: Any, kind: str) -> Any:
    data = read_limited(path)
    return parse(as_text(data) or data, message, path, kind)


def not_a(kind: str, path: Path, detail: str) -> InputError:
    return InputError(
        f"{path} is not a TensorFlow {kind}, or it is damaged or cut off ({detail!r}).",
        "Copy it again, or give a checkpoint, a frozen graph, a SavedModel or a Keras file.",
    )
