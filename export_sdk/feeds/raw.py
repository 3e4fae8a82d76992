"""The vendor's .raw files: headerless little-endian float32, row-major, whatever the tensor's own type."""

import math
from pathlib import Path

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.fitting import Item, input_shape
from export_sdk.records import Endpoint

RAW = np.dtype("<f4")


def size_hint(size: int, shape: tuple[int, ...]) -> str:
    """The likely reason why a file of `size` bytes is no float32 tensor of this shape."""
    wanted = math.prod(shape) * RAW.itemsize
    if size == 0 or wanted == 0:
        return "it is empty" if wanted else "the tensor is empty"
    by_size = {
        wanted / 4: "a quarter of the size: uint8, not float32?",
        wanted / 2: "half the size: float16 or 16-bit integers, not float32?",
        wanted * 2: "twice the size: float64, not float32?",
        wanted + 128: "128 bytes too many: a .npy file with its header, not array.tofile()?",
    }
    if len(shape) >= 3 and shape[-1] == 3:
        by_size[wanted / 3] = "a third of the size: one channel, not three?"
        by_size[wanted * 4 / 3] = "a third too large: four channels, not three?"
    if len(shape) >= 3 and shape[-1] == 1:
        by_size[wanted * 3] = "three times the size: three channels, not one?"
    if size in by_size:
        return by_size[size]
    if size % wanted == 0:
        return f"{size // wanted} times the size: several samples in one file?"
    return "cut off, or made for another shape?" if size < wanted else "made for another shape?"


def is_integer_bits(values: np.ndarray) -> bool:
    """Whether these floats are really int32: small integers read as denormals, which no later check would notice."""
    bits = values.view("<i4")
    return bool(bits.any() and bits.min() > -(2**22) and bits.max() < 2**23)


def raw_item(path: Path, endpoint: Endpoint, name: str) -> Item:
    shape, size = input_shape(endpoint), path.stat().st_size
    if size == math.prod(shape) * RAW.itemsize:
        return Item(name, lambda: _read(path, shape, endpoint))
    # Bytes for an input of bytes can be nothing else, so they are taken too.
    if size == math.prod(shape) and endpoint.dtype in ("uint8", "int8"):
        return Item(name, lambda: np.fromfile(path, endpoint.dtype).reshape(shape))
    # A quarter of a batch of four may as well be uint8, but the vendor's tools read it as one row, too.
    if len(shape) > 1 and shape[0] > 1 and size == math.prod(shape[1:]) * RAW.itemsize:
        return Item(name, lambda: _read(path, shape[1:], endpoint), True)
    cause = (
        f"{name!r} has {size:,} bytes, but the input {endpoint.name!r} of shape {list(shape)} "
        f"takes {math.prod(shape) * RAW.itemsize:,} ({size_hint(size, shape)})."
    )
    raise InputError(cause, "Write each sample with array.astype('<f4').tofile(path).")


def _read(path: Path, shape: tuple[int, ...], endpoint: Endpoint) -> np.ndarray:
    values = np.fromfile(path, RAW).reshape(shape)
    if is_integer_bits(values):
        cause = (
            f"{path.name!r}, for the input {endpoint.name!r}, seems to hold int32 or big-endian values, not float32."
        )
        fix = "A .raw file is little-endian float32 even for integers: array.astype('<f4').tofile(path)."
        raise InputError(cause, fix)
    return values
