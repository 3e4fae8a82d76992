"""Protobuf's wire format, for the few messages that come only with TensorFlow itself."""

from collections import defaultdict
from typing import Any


def varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The number at this position, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("a number is cut off")


def fields(data: bytes | memoryview) -> dict[int, list[Any]]:
    """Each field's values by its number: integers, or views of the bytes of strings and messages."""
    found: dict[int, list[Any]] = defaultdict(list)
    view, position = memoryview(data), 0
    while position < len(view):
        tag, position = varint(view, position)
        number, kind = tag >> 3, tag & 7
        if number == 0 or kind not in (0, 1, 2, 5):
            raise ValueError("a field has no valid tag")
        if kind == 0:
            value, position = varint(view, position)
            found[number].append(value)
            continue
        size, position = varint(view, position) if kind == 2 else (8 if kind == 1 else 4, position)
        if position + size > len(view):
            raise ValueError("a field is cut off")
        content = view[position : position + size]
        found[number].append(content if kind == 2 else int.from_bytes(content, "little"))
        position += size
    return found
