"""Arrays in .npy and .npz files, checked by their headers and read a row at a time. No pickle is ever loaded."""

import errno
import io
import math
import shutil
import tempfile
import warnings
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

import numpy as np

from export_sdk import limits
from export_sdk.errors import InputError, one_line

# NumPy refuses headers past 10,000 bytes, but only after reading as many as they declare.
_HEADER_BYTES = 16 * 1024
# Real data does not shrink a hundredfold, so past this size such a member is a zip bomb.
_BOMB_BYTES, _BOMB_RATIO = 2**30, 100
_SAVE_AGAIN = "Write it again with numpy.save or numpy.savez."


@contextmanager
def _parsing(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    # On damaged bytes, zipfile, its three decompressors and NumPy's header parser raise a dozen unrelated types.
    except Exception as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise InputError(f"There is no space to unpack {name!r}.", "Free some, or set TMPDIR.") from error
        raise InputError(f"{name!r} cannot be read as NumPy data: {one_line(error, 120)}.", _SAVE_AGAIN) from error


class Spool:
    """A nameless file into which members of zips are unpacked, since a zip cannot be read out of order.

    They share one, because a folder may hold more .npz files than a process may open.
    """

    @cached_property
    def file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, file.close)
        return file

    def add(self, path: Path, member: zipfile.ZipInfo) -> int:
        """Unpack the member, which checks its CRC, and return where it starts."""
        start = self.file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(path) as archive, archive.open(member) as packed:
            shutil.copyfileobj(packed, self.file)
        self.file.flush()
        if self.file.tell() - start != member.file_size:
            raise ValueError("it is shorter than it declares")
        return start


class StoredArray:
    """The array in a .npy file, or in the `member` of a .npz file."""

    def __init__(
        self, path: Path, member: zipfile.ZipInfo | None = None, header: bytes | None = None, spool: Spool | None = None
    ) -> None:
        self.key = member.filename.removesuffix(".npy") if member else ""
        self.name = f"{path.name}:{self.key}" if member else path.name
        self._path, self._member, self._spool = path, member, spool or Spool()
        if header is None:
            with path.open("rb") as file:
                header = file.read(_HEADER_BYTES)
        with _parsing(self.name):
            stream = io.BytesIO(header)
            first = np.lib.format.read_magic(stream) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
            self.shape, self._fortran, self.dtype = read_header(stream)
        self._offset = stream.tell()
        self._bytes = member.file_size if member else path.stat().st_size

    def check(self, kinds: str = "biufc") -> None:
        """Refuse what cannot be read safely, before any of it is."""
        if self.dtype.kind not in kinds:
            held = "pickled Python objects, which are never loaded" if self.dtype.hasobject else f"{self.dtype} values"
            raise InputError(f"{self.name!r} holds {held}.", "Save one array of numbers, all samples of one shape.")
        declared, held_bytes = math.prod(self.shape) * self.dtype.itemsize, self._bytes - self._offset
        if len(self.shape) > limits.RANK or any(not 0 <= size < 2**40 for size in self.shape) or declared != held_bytes:
            cause = (
                f"{self.name!r} declares the shape {list(self.shape)} in {self.dtype}, but holds {held_bytes:,} bytes"
            )
            raise InputError(f"{cause}: it is cut off or damaged.", _SAVE_AGAIN)
        if self._member and (
            declared > limits.UNPACKED_BYTES or declared > max(_BOMB_BYTES, _BOMB_RATIO * self._path.stat().st_size)
        ):
            cause = f"{self.name!r} would unpack to {declared / 2**30:.1f} GiB, past the limit for a .npz file."
            raise InputError(cause, "Take fewer samples, or save them as .npy, which is read in place.")

    def read(self, row: int | None = None) -> np.ndarray:
        """One row, or all. The file is mapped anew each time, so that the pages of earlier rows do not pile up."""
        if 0 in self.shape or not self.dtype.itemsize:
            return np.zeros(self.shape if row is None else self.shape[1:], self.dtype)
        with _parsing(self.name):
            source, start = self._place
            order: Literal["C", "F"] = "F" if self._fortran else "C"
            mapped = np.memmap(source, self.dtype, "r", start + self._offset, self.shape or (1,), order)
            values = mapped.reshape(self.shape) if row is None else mapped[row]
            return np.array(values, self.dtype.newbyteorder("="), order="C")

    @cached_property
    def _place(self) -> tuple[Path | IO[bytes], int]:
        return (self._spool.file, self._spool.add(self._path, self._member)) if self._member else (self._path, 0)


def open_npz(path: Path, spool: Spool | None = None) -> dict[str, StoredArray]:
    arrays: dict[str, StoredArray] = {}
    with _parsing(path.name), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            # The other methods unpack a whole block however little is asked for, and NumPy never writes them.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{path.name!r} is packed in a way that NumPy does not use.", _SAVE_AGAIN)
            with archive.open(member) as packed:
                array = StoredArray(path, member, packed.read(_HEADER_BYTES), spool)
            if arrays.setdefault(array.key, array) is not array:
                raise InputError(f"{path.name!r} holds two arrays named {array.key!r}.", _SAVE_AGAIN)
    if not arrays:
        raise InputError(f"{path.name!r} holds no arrays.", _SAVE_AGAIN)
    return arrays


def split_key(path: Path) -> tuple[Path, str | None]:
    """`data.npz:images` as the file and the key."""
    head, found, key = str(path).partition(".npz:")
    return (Path(head + ".npz"), key) if found and not path.exists() else (path, None)
