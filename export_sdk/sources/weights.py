"""Where a model's weights are stored: a checkpoint, or memory."""

import math
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto
from tensorboard.compat.proto.trackable_object_graph_pb2 import TrackableObjectGraph

from export_sdk.errors import InputError, one_line
from export_sdk.graph import tensors
from export_sdk.sources import wire
from export_sdk.sources.checkpoint import table
from export_sdk.system.scratch import scratch_folder

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_COPY_AGAIN = "Copy the checkpoint again, with all of its files."


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    dtype: str


class Weights(ABC):
    """Tensors by key. Listing them loads no values."""

    entries: Mapping[str, Stored]

    @abstractmethod
    def read(self, key: str) -> np.ndarray: ...

    @property
    def variable_names(self) -> Mapping[str, str]:
        """In an object-based checkpoint, the name that the variable under each key had."""
        return {}


class HeldWeights(Weights):
    """The weights of a model that is in memory."""

    def __init__(self, entries: Mapping[str, Stored], reader: Callable[[str], np.ndarray]) -> None:
        self.entries = entries
        self._reader = reader

    def read(self, key: str) -> np.ndarray:
        return np.asarray(self._reader(key))


@dataclass(frozen=True)
class _Place:
    file: Path
    offset: int
    size: int
    crc: int


class Checkpoint(Weights):
    """A V2 checkpoint (`.index` and `.data-*`), or a V1 one (a single file, or `-00000-of-00002` shards)."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self._places: dict[str, _Place] = {}
        index = prefix.with_name(prefix.name + ".index")
        self.is_v1 = not index.exists()
        self.files = v1_files(prefix) if self.is_v1 else [index]
        try:
            self.entries = self._list_v1() if self.is_v1 else self._list_v2(index)
        except (ValueError, IndexError, TypeError, DecodeError) as error:
            cause = f"{self.files[0]} is damaged, cut off or no checkpoint: {one_line(error)}."
            raise InputError(cause, _COPY_AGAIN) from error

    @cached_property
    def pattern(self) -> str:
        """What TensorFlow's readers take. They read a path as a glob, so an unusual one is given through links."""
        prefix = self.prefix.absolute()
        if not re.fullmatch(r"[\w ./+=,@~()-]+", str(prefix), re.ASCII):
            folder = ExitStack()
            weakref.finalize(self, folder.close)
            prefix = folder.enter_context(scratch_folder()) / "model"
            for file in self.files:
                prefix.with_name(prefix.name + file.name.removeprefix(self.prefix.name)).symlink_to(file.absolute())
        return f"{prefix}-?????-of-?????" if self.is_v1 and self.files != [self.prefix] else str(prefix)

    def _list_v1(self) -> dict[str, Stored]:
        # Damage is found here first, so that TensorFlow's native reader never meets it.
        for file in self.files:
            for _ in table.entries(file):
                pass
        dtypes = self._reader.get_variable_to_dtype_map()
        shapes = self._reader.get_variable_to_shape_map()
        return {key: Stored(tuple(shapes[key]), dtypes[key].name) for key in sorted(shapes)}

    def _list_v2(self, index: Path) -> dict[str, Stored]:
        rows = dict(table.entries(index))
        if b"" not in rows:
            raise ValueError("it has no header")
        count = wire.fields(rows.pop(b""))[1][0]
        shards = []
        for number in range(count):
            shards.append(self.prefix.with_name(f"{self.prefix.name}.data-{number:05}-of-{count:05}"))
            if not shards[-1].is_file():
                raise InputError(f"The checkpoint has no data: {shards[-1]} is missing.", _COPY_AGAIN)
        self.files += shards
        sizes = [shard.stat().st_size for shard in shards]
        listing = {}
        for key, row in rows.items():
            entry = wire.fields(row)
            dtype, shard, offset, size, crc = ((entry[number] or [0])[0] for number in (1, 3, 4, 5, 6))
            if offset + size > sizes[shard]:
                cause = f"{shards[shard]} is cut off: it has {sizes[shard]:,} bytes, and needs {offset + size:,}."
                raise InputError(cause, _COPY_AGAIN)
            # Keys that start with a zero byte hold the slices of a partitioned variable.
            if not key.startswith(b"\0"):
                shape = tensors.static(tensors.shape_from_proto(TensorShapeProto.FromString(b"".join(entry[2]))))
                if shape is None:
                    raise ValueError("a tensor has no shape")
                listing[key.decode()] = Stored(shape, tensors.dtype_name(dtype))
                if not entry[7]:
                    self._places[key.decode()] = _Place(shards[shard], offset, size, crc)
        return listing

    @cached_property
    def _reader(self) -> Any:
        import tensorflow as tf

        try:
            return tf.compat.v1.train.NewCheckpointReader(self.pattern)
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise InputError(f"TensorFlow cannot read {self.prefix}: {one_line(error)}", _COPY_AGAIN) from error

    def _bytes(self, place: _Place) -> bytes:
        with place.file.open("rb") as file:
            file.seek(place.offset)
            return file.read(place.size)

    def read(self, key: str) -> np.ndarray:
        stored, place = self.entries[key], self._places.get(key)
        if place and tensors.is_numeric(stored.dtype):
            data = self._bytes(place)
            if table.masked_crc(data) != place.crc or len(data) != tensors.byte_size(stored.shape, stored.dtype):
                raise InputError(f"{place.file} is damaged: the values of {key!r} fail their checksum.", _COPY_AGAIN)
            return np.frombuffer(data, stored.dtype).reshape(stored.shape)
        import tensorflow as tf

        try:
            value = self._reader.get_tensor(key)
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise InputError(f"{key!r} cannot be read from {self.prefix}: {one_line(error)}", _COPY_AGAIN) from error
        return np.asarray(value, object if stored.dtype == "string" else None)

    @cached_property
    def objects(self) -> Sequence[Any]:
        """The nodes of an object-based checkpoint's graph of objects, the root first."""
        place = self._places.get(OBJECT_GRAPH_KEY)
        if place is None or math.prod(self.entries[OBJECT_GRAPH_KEY].shape) != 1:
            return ()
        # A string is stored as its length, a checksum of that, and its bytes.
        data = self._bytes(place)
        try:
            return TrackableObjectGraph.FromString(data[wire.varint(data, 0)[1] + 4 :]).nodes
        except (ValueError, DecodeError) as error:
            raise InputError(f"{place.file} is damaged: its object graph cannot be read.", _COPY_AGAIN) from error

    @cached_property
    def variable_names(self) -> Mapping[str, str]:
        return {value.checkpoint_key: value.full_name for node in self.objects for value in node.attributes}


def v1_files(prefix: Path) -> list[Path]:
    if prefix.is_file() or not prefix.parent.is_dir():
        return [prefix]
    start = prefix.name + "-"
    shards = [p for p in prefix.parent.iterdir() if p.name.startswith(start) and p.name[len(start) + 5 :][:4] == "-of-"]
    return sorted(shard for shard in shards if len(shard.name) == len(start) + 14) or [prefix]
