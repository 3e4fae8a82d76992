"""Replaces a bundle file by file, for folders that cannot be swapped whole.

One rename puts the complete new bundle and the list of stale files into the folder. From then on the write counts as
done: every later step can be repeated, so whichever command comes next finishes it.
"""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.files import entries, is_inside
from export_sdk.errors import InputError, one_line
from export_sdk.system.scratch import locked

_JOURNAL = ".export_sdk-commit"


def replace_files(folder: Path, staging: Path, stale: Iterable[str]) -> None:
    """The caller holds the folder's lock; `staging` lies in a scratch folder on the same file system."""
    journal = staging.with_name("journal")
    journal.mkdir()
    (journal / "stale.json").write_text(json.dumps(sorted(stale)), "ascii")
    staging.rename(journal / "new")
    try:
        journal.rename(folder / _JOURNAL)
        finish(folder)
    except KeyboardInterrupt:
        finish(folder)
        raise


def recover(folder: Path) -> None:
    """Finish a write that was cut off, or wait for one that is under way."""
    if (folder / _JOURNAL).is_dir():
        with locked(folder):
            finish(folder)


def finish(folder: Path) -> None:
    """The caller holds the folder's lock."""
    journal = folder / _JOURNAL
    try:
        if (journal / "new" / layout.MANIFEST).exists():
            _move_in(folder, journal)
        if journal.exists():
            shutil.rmtree(journal)
    except (OSError, ValueError, TypeError) as error:
        cause = f"The write into {folder} was cut off and cannot be finished: {one_line(error)}."
        raise InputError(cause, "Make the folder writable, free some space, and run the command again.") from error


def _move_in(folder: Path, journal: Path) -> None:
    new = journal / "new"
    stale = json.loads((journal / "stale.json").read_bytes())
    fresh = [name for name in entries(new) if name != layout.MANIFEST and (new / name).is_file()]
    if not all(is_inside(path, folder) for path in (new, *((folder / name).parent for name in (*stale, *fresh)))):
        raise ValueError(f"{_JOURNAL} leads out of the folder")
    # The manifest goes first and comes last, so that a half-replaced folder never looks like a bundle.
    for name in (layout.MANIFEST, *stale):
        # A repeated run may find a new folder where a stale file was, or the reverse.
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            (folder / name).unlink()
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    for name in (*fresh, layout.MANIFEST):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(folder / name)
