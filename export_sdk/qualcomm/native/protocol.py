"""What the worker and its client send each other."""

import json
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from export_sdk.records import Arrays


def send(stream: IO[bytes], message: Mapping[str, Any], arrays: Arrays) -> None:
    """One line of JSON, then the arrays' bytes."""
    layout = {name: (value.dtype.str, value.shape) for name, value in arrays.items()}
    stream.write(json.dumps([message, layout]).encode() + b"\n")
    stream.writelines(value.tobytes() for value in arrays.values())
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], Arrays]:
    """What `send` wrote; EOFError if the other side went away first."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    message, layout = json.loads(line)
    arrays = {name: np.empty(shape, dtype) for name, (dtype, shape) in layout.items()}
    for array in arrays.values():
        content = stream.read(array.nbytes)
        if len(content) < array.nbytes:
            raise EOFError
        array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)
    return message, arrays
