"""The sorted key-value file (LevelDB's table format) that holds a checkpoint's index, read without TensorFlow."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import cramjam
import google_crc32c

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_MAX_KEY_BYTES = 2**16
_MAX_SNAPPY_RATIO = 32


def is_table(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size < _FOOTER_BYTES:
        return False
    with path.open("rb") as file:
        file.seek(-len(_MAGIC), 2)
        return file.read() == _MAGIC


def masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at this position, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("a number is cut off")


def entries(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Every key and value in order. Raises ValueError for any damage."""
    if not is_table(path):
        raise ValueError("it does not end as a checkpoint does")
    with path.open("rb") as file:
        end = file.seek(-_FOOTER_BYTES, 2)
        footer = file.read()
        index_handle = footer[varint(footer, varint(footer, 0)[1])[1] :]
        start = 0
        for _, handle in _block_entries(_block(file, index_handle, 0, end)[0]):
            block, start = _block(file, handle, start, end)
            yield from _block_entries(block)


def _block(file: BinaryIO, handle: bytes, start: int, end: int) -> tuple[bytes, int]:
    offset, position = varint(handle, 0)
    size = varint(handle, position)[0]
    if offset < start or offset + size + _TRAILER_BYTES > end:
        raise ValueError("a block lies outside its place")
    file.seek(offset)
    data = file.read(size + 1)
    if masked_crc(data) != int.from_bytes(file.read(4), "little"):
        raise ValueError("a block fails its checksum")
    return _unpacked(data[:-1]) if data[-1] else data[:-1], offset + size


def _unpacked(data: bytes) -> bytes:
    if varint(data, 0)[0] > _MAX_SNAPPY_RATIO * len(data):
        raise ValueError("a compressed block claims an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(data))
    except cramjam.DecompressionError as error:
        raise ValueError("a block cannot be decompressed") from error


def _block_entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise ValueError("a block is too short")
    key, position = b"", 0
    while position < end:
        shared, position = varint(block, position)
        fresh, position = varint(block, position)
        size, position = varint(block, position)
        if shared > len(key) or shared + fresh > _MAX_KEY_BYTES or position + fresh + size > end:
            raise ValueError("an entry overruns its block")
        key = key[:shared] + block[position : position + fresh]
        position += fresh + size
        yield key, block[position - size : position]
