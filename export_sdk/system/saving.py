"""Files that are written outside a bundle: whole or not at all, and never over the model."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from export_sdk.errors import InputError, one_line
from export_sdk.system.scratch import scratch_folder

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path, protected: Iterable[Path]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` on a clean exit."""
    try:
        if path.exists() and any(file.exists() and path.samefile(file) for file in protected):
            raise InputError(f"{path} is a file that this command reads.", "Choose another name.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a device.", "Give the name of a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path.parent) as folder:
            with (folder / "part").open("wb") as file:
                yield file
            (folder / "part").replace(path)
    except OSError as error:
        cause = f"Cannot write {path}: {error.strerror or one_line(error)}."
        raise InputError(cause, "Check its folder's permissions and free space, or choose another place.") from error


def write_npz(path: Path, arrays: Iterable[tuple[str, np.ndarray]], protected: Iterable[Path]) -> None:
    """Unlike np.savez, this holds one array at a time, takes any name, and pickles no strings."""
    with replacing(path, protected) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(bytes) if array.dtype == object else array, allow_pickle=False)
