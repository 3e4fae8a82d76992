"""Fits what a file holds to an input of the model: its name, its shape and its type."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk import limits
from export_sdk.errors import InputError
from export_sdk.graph import tensors
from export_sdk.graph.ir import with_port, without_port_zero
from export_sdk.records import Endpoint


@dataclass(frozen=True)
class Item:
    """One value for one input, not yet read: the whole tensor, or where `is_row` one row of a batch above 1."""

    origin: str
    read: Callable[[], np.ndarray]
    is_row: bool = False


def check_count(count: int, what: str) -> None:
    if count < 1:
        raise InputError(f"{what} gives no samples.", "Parity needs at least one.")
    if count > limits.SAMPLES:
        cause = f"{what} gives {count:,} samples, past the limit of {limits.SAMPLES:,}."
        raise InputError(cause, "Take a part of them: a few hundred are enough.")


def input_shape(endpoint: Endpoint) -> tuple[int, ...]:
    """The shape of an input that samples can be made for."""
    if not tensors.is_numeric(endpoint.dtype):
        cause = f"The input {endpoint.name!r} is of type {endpoint.dtype}, and samples can only be numbers."
        raise InputError(cause, "Cut the graph after the decoding with --input; `export-sdk check` proposes where.")
    shape = tensors.static(endpoint.shape)
    if shape is None:
        cause = f"The input {endpoint.name!r} has the open shape {list(endpoint.shape)}."
        raise InputError(cause, "Give every size with --input NAME:DIMS.")
    if tensors.byte_size(shape, endpoint.dtype) > limits.TENSOR_BYTES:
        cause = f"The input {endpoint.name!r} of shape {list(shape)} is past the limit of 2 GiB for a tensor."
        raise InputError(cause, "Give a smaller shape with --input NAME:DIMS.")
    return shape


def spellings(endpoint: Endpoint) -> list[str]:
    """The names that people give to an input's data."""
    names = (endpoint.name, endpoint.source)
    return list(dict.fromkeys(spell(name) for name in names for spell in (without_port_zero, with_port)))


def plain(name: str) -> str:
    """A name as qnn-net-run and careful people write it in a file's name: "a/b:0" is "a_b_0"."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


def find_input(key: str, inputs: Sequence[Endpoint]) -> Endpoint | None:
    """The input that `key` names. Letter case and punctuation count only where they tell two inputs apart."""
    for fold in (str, str.casefold, lambda name: re.sub(r"\W", "_", name).casefold()):
        found = [endpoint for endpoint in inputs if fold(key) in map(fold, spellings(endpoint))]
        if len(found) > 1:
            found = [endpoint for endpoint in found if endpoint.name == without_port_zero(key)]
        if len(found) == 1:
            return found[0]
    return None


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def same_layout(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether a reshape is beyond doubt: it adds or drops axes of size 1, or flattens, or unflattens a plane."""
    have, want = squeezed(given), squeezed(wanted)
    if have == want:
        return True
    return math.prod(have) == math.prod(want) and (len(want) == 1 or (len(have) == 1 and len(want) == 2))


def to_dtype(values: np.ndarray, endpoint: Endpoint, origin: str) -> np.ndarray:
    """The values in the input's type. Floats may round; nothing else may change."""
    dtype = np.dtype(endpoint.dtype)
    where = f"the {endpoint.dtype} input {endpoint.name!r}"
    if not np.isfinite(values).all():
        raise InputError(f"The sample {origin!r} holds NaN or infinity.", "Remove it, or write it again.")
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise InputError(f"The sample {origin!r} holds complex numbers, for {where}.", "Save real ones.")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, order="C")
    kept = np.isfinite(cast) if dtype.kind in "fc" else cast == values
    if not kept.all():
        cause = f"The sample {origin!r} holds {values[~kept].flat[0].item()!r}, which {where} cannot take."
        if endpoint.folded:
            fix = "With --fold-preprocessing, samples are pixels before --scale, --mean and --std: give images, or"
            raise InputError(cause, f"{fix} whole numbers from 0 to 255.")
        raise InputError(cause, "Check the file's type, and for images --scale, --mean and --std.")
    return cast
