"""Protobuf files, binary or text, and the few message types that otherwise come only with TensorFlow."""

import codecs
import re
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from export_sdk import limits
from export_sdk.errors import InputError, one_line
from export_sdk.system.text import CONTROL_CHARACTERS, decode_leniently


def message_type(name: str, *fields: str, imports: Any = None) -> Any:
    """The class of a message with these fields, as descriptors in text. `imports` is the module of a field's type."""
    file = descriptor_pb2.FileDescriptorProto(name=f"export_sdk/{name}.proto", package="export_sdk")
    file.dependency.extend([imports.DESCRIPTOR.name] if imports else [])
    message = file.message_type.add(name=name)
    for field in fields:
        text_format.Merge(field, message.field.add(label="LABEL_OPTIONAL"))
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name[name])


def is_text(path: Path) -> bool:
    """A binary graph always holds control bytes near its start."""
    with path.open("rb") as file:
        start = file.read(4096)
    is_marked = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_plain = not re.search(CONTROL_CHARACTERS.encode(), start)
    return (is_marked or is_plain) and path.stat().st_size <= limits.TEXT_GRAPH_BYTES


def read_message(path: Path, message_class: Any, kind: str) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file at {path}.", "Check the path.")
    if (size := path.stat().st_size) > limits.GRAPH_BYTES:
        cause = f"{path} has {size:,} bytes, past the limit of {limits.GRAPH_BYTES:,}."
        raise InputError(cause, "Save a smaller graph.")
    data = path.read_bytes()
    try:
        if not is_text(path):
            return message_class.FromString(data)
        return text_format.Parse(decode_leniently(data), message_class(), allow_unknown_field=True)
    except (DecodeError, text_format.ParseError, RecursionError, ValueError, TypeError) as error:
        raise not_a(kind, path, one_line(error, 100)) from error


def not_a(kind: str, path: Path, detail: str) -> InputError:
    return InputError(
        f"{path} is not a TensorFlow {kind}, or it is damaged or cut off ({detail!r}).",
        "Copy it again, or give a checkpoint, a frozen graph, a SavedModel, a Keras file or a .tflite.",
    )
