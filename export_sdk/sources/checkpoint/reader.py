"""The tensors in a checkpoint's files. Those of a V2 checkpoint are read without TensorFlow."""

import math
import re
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import tensor_shape_pb2
from tensorboard.compat.proto.trackable_object_graph_pb2 import TrackableObjectGraph

from export_sdk.errors import InputError, one_line
from export_sdk.graph import tensors
from export_sdk.sources.checkpoint import table
from export_sdk.sources.messages import message_type
from export_sdk.sources.model import Stored, Weights
from export_sdk.system.scratch import scratch_folder

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_COPY_AGAIN = "Copy the checkpoint again, with all of its files."
_Header = message_type("BundleHeaderProto", 'name: "num_shards" number: 1 type: TYPE_UINT64')
_Entry = message_type(
    "BundleEntryProto",
    'name: "dtype" number: 1 type: TYPE_UINT64',
    'name: "shape" number: 2 type: TYPE_MESSAGE type_name: ".tensorboard.TensorShapeProto"',
    'name: "shard_id" number: 3 type: TYPE_UINT64',
    'name: "offset" number: 4 type: TYPE_UINT64',
    'name: "size" number: 5 type: TYPE_UINT64',
    'name: "crc32c" number: 6 type: TYPE_FIXED32',
    'name: "slices" number: 7 type: TYPE_BYTES label: LABEL_REPEATED',
    imports=tensor_shape_pb2,
)


class Checkpoint(Weights):
    """A V2 checkpoint (`.index` and `.data-*`), or a V1 one (a single file, or `-00000-of-00002` shards)."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        # The index entries of the tensors that lie in one piece.
        self._places: dict[str, Any] = {}
        self._shards: list[Path] = []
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
        count = _Header.FromString(rows.pop(b"", b"")).num_shards
        if not count:
            raise ValueError("it has no header")
        for number in range(count):
            shard = self.prefix.with_name(f"{self.prefix.name}.data-{number:05}-of-{count:05}")
            if not shard.is_file():
                raise InputError(f"The checkpoint has no data: {shard} is missing.", _COPY_AGAIN)
            self._shards.append(shard)
        self.files += self._shards
        sizes = [shard.stat().st_size for shard in self._shards]
        listing = {}
        for key, row in rows.items():
            entry = _Entry.FromString(row)
            size, needed = sizes[entry.shard_id], entry.offset + entry.size
            if needed > size:
                cause = f"{self._shards[entry.shard_id]} is cut off: it has {size:,} bytes, and needs {needed:,}."
                raise InputError(cause, _COPY_AGAIN)
            # Keys that start with a zero byte hold the slices of a partitioned variable.
            if not key.startswith(b"\0"):
                shape = tensors.static(tensors.shape_from_proto(entry.shape))
                if shape is None:
                    raise ValueError("a tensor has no shape")
                listing[key.decode()] = Stored(shape, tensors.dtype_name(entry.dtype))
                if not entry.slices:
                    self._places[key.decode()] = entry
        return listing

    @cached_property
    def _reader(self) -> Any:
        import tensorflow as tf

        try:
            return tf.compat.v1.train.NewCheckpointReader(self.pattern)
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise InputError(f"TensorFlow cannot read {self.prefix}: {one_line(error)}", _COPY_AGAIN) from error

    def _bytes(self, place: Any) -> bytes:
        with self._shards[place.shard_id].open("rb") as file:
            file.seek(place.offset)
            return file.read(place.size)

    def read(self, key: str) -> np.ndarray:
        stored, place = self.entries[key], self._places.get(key)
        if place and tensors.is_numeric(stored.dtype):
            data = self._bytes(place)
            if table.masked_crc(data) != place.crc32c or len(data) != tensors.byte_size(stored.shape, stored.dtype):
                cause = f"{self._shards[place.shard_id]} is damaged: the values of {key!r} fail their checksum."
                raise InputError(cause, _COPY_AGAIN)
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
            return TrackableObjectGraph.FromString(data[table.varint(data, 0)[1] + 4 :]).nodes
        except (ValueError, DecodeError) as error:
            cause = f"{self._shards[place.shard_id]} is damaged: its object graph cannot be read."
            raise InputError(cause, _COPY_AGAIN) from error

    @cached_property
    def variable_names(self) -> Mapping[str, str]:
        return {value.checkpoint_key: value.full_name for node in self.objects for value in node.attributes}


def v1_files(prefix: Path) -> list[Path]:
    if prefix.is_file() or not prefix.parent.is_dir():
        return [prefix]
    shard = re.compile(re.escape(prefix.name) + "-.{5}-of-.{5}")
    return sorted(file for file in prefix.parent.iterdir() if shard.fullmatch(file.name)) or [prefix]
