"""Temporary folders that the next run clears if their owner was killed.

The owner holds a lock on its folder, and the system drops a lock however its process ends.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PREFIX = ".export_sdk-tmp-"
_ledgers: list[int] = []


def list_parents_in(ledger: int) -> None:
    """From now on, write the place of each scratch folder to this descriptor, for one who clears up after a kill."""
    _ledgers.append(ledger)


@contextmanager
def opened(path: Path, flags: int = os.O_DIRECTORY) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for the folder's lock. A folder that is absent, or whose file system has no locks, goes unlocked."""
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(opened(folder)), fcntl.LOCK_EX)
        yield


def clear_abandoned(parent: Path) -> None:
    with suppress(OSError):
        for folder in parent.glob(f"{PREFIX}*"):
            with suppress(OSError), opened(folder) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new folder in `parent`, or in the system's temporary folder, removed on exit."""
    parent = parent or Path(tempfile.gettempdir())
    clear_abandoned(parent)
    for ledger in _ledgers:
        with suppress(OSError):
            os.write(ledger, os.fsencode(parent.absolute()) + b"\0")
    while True:
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
        with locked(folder):
            # Another run may have taken it for abandoned before we had the lock.
            if folder.exists():
                try:
                    yield folder
                finally:
                    shutil.rmtree(folder, ignore_errors=True)
                return


def fresh_path(folder: Path, name: str) -> Path:
    """A place below `folder` for a file of this name, which no earlier call has given."""
    return Path(tempfile.mkdtemp(dir=folder), name)
