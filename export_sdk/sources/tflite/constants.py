"""The values that a file stores for a tensor: plain, packed into a few bits, or sparse."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from export_sdk import limits
from export_sdk.graph.tensors import byte_size
from export_sdk.sources.tflite.file import numbers, schema, stored_dtype, stored_shape
from export_sdk.sources.tflite.grids import Grid

PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}


@dataclass(frozen=True)
class Constant:
    """A stored tensor. With a `grid`, its `values` are the integers."""

    name: str
    values: np.ndarray
    grid: Grid | None = None

    @property
    def real(self) -> np.ndarray:
        return self.grid.real(self.values) if self.grid else self.values


def stored_values(tensor: Any, data: bytes | np.ndarray) -> np.ndarray:
    shape, dtype = stored_shape(tensor), stored_dtype(tensor)
    if byte_size(shape, "float32") > limits.TENSOR_BYTES:
        raise ValueError("a constant is past the limit of 2 GB")
    if dtype in PACKED_BITS:
        flat = _unpacked(np.frombuffer(data, np.uint8), PACKED_BITS[dtype], dtype.startswith("int"))
        flat = flat[: int(np.prod(shape))]
    else:
        flat = np.frombuffer(data, dtype).copy()
    return _dense(flat, shape, tensor.sparsity) if tensor.sparsity else flat.reshape(shape)


def _unpacked(packed: np.ndarray, bits: int, is_signed: bool) -> np.ndarray:
    """A byte's lowest bits come first."""
    at_top = (packed[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)).ravel()
    return at_top.view(np.int8 if is_signed else np.uint8) >> (8 - bits)


def _dense(values: np.ndarray, shape: tuple[int, ...], sparsity: Any) -> np.ndarray:
    """Each level of the layout is an axis, or the inside of a block on one, and lists all or some of its indices."""
    levels: list[np.ndarray] = []
    count = 1
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            repeats = np.full(count, level.denseSize)
            own = None
        else:
            repeats = np.diff(np.array(level.arraySegments.values, np.int64))
            own = np.array(numbers(level.arrayIndices.values), np.int64)
        if repeats.sum() > max(np.prod(shape), 1):
            raise ValueError("a sparse constant has more values than its shape")
        own = np.tile(np.arange(level.denseSize), count) if own is None else own
        levels = [*(np.repeat(earlier, repeats) for earlier in levels), own]
        count = len(own)
    order = numbers(sparsity.traversalOrder)
    indices = [levels[order.index(axis)] for axis in range(len(shape))]
    for block, axis in enumerate(numbers(sparsity.blockMap)):
        inside = order.index(len(shape) + block)
        indices[axis] = indices[axis] * sparsity.dimMetadata[inside].denseSize + levels[inside]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(indices)] = values
    return dense
