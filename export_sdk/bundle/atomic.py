"""A bundle appears whole or not at all, and the files of its owner stay."""

import ctypes
import errno
import filecmp
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from export_sdk.bundle import journal, layout
from export_sdk.bundle.files import entries, is_inside
from export_sdk.bundle.manifest import listed_files
from export_sdk.errors import ExportSdkError, InputError, listed, one_line
from export_sdk.system import scratch

_logger = logging.getLogger(__name__)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def staged(out_dir: Path, sources: Sequence[Path | None] = ()) -> Iterator[Path]:
    """Yield an empty folder to write a bundle into; on a clean exit it takes its place at `out_dir`.

    `sources` are the files of the model being exported. Those that lie in the old bundle are never changed.
    """
    target = Path(os.path.realpath(out_dir))
    own_sources = [source for source in sources if source and is_inside(source, target)]
    with ExitStack() as stack:
        with _writing(out_dir), _turn_at(target):
            old = _old_files(target, out_dir)
            staging = stack.enter_context(_workplace(target)) / "bundle"
            staging.mkdir()
            if own_sources:
                _carry_checkpoint(target, staging, old)
        try:
            yield staging
        except Exception as error:
            # TensorFlow and NumPy report a full disk in their own ways.
            if not isinstance(error, ExportSdkError) and _ran_out_of_room(error, staging):
                cause = f"There is no space left to write {out_dir}."
                raise InputError(cause, "Free some space, or choose another --out-dir.") from error
            raise
        with _writing(out_dir), _turn_at(target):
            _commit(staging, target, out_dir, own_sources)


@contextmanager
def _writing(out_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Free some space, or choose" if error.errno in _NO_ROOM else "Check its permissions, or choose"
        cause = f"Cannot write to {out_dir}: {error.strerror or one_line(error)}."
        raise InputError(cause, f"{fix} another --out-dir.") from error


def _ran_out_of_room(error: Exception, staging: Path) -> bool:
    if any(os.strerror(code) in str(error) for code in _NO_ROOM):
        return True
    return isinstance(error, OSError) and error.errno is None and shutil.disk_usage(staging).free < 2**20


def _existing_parent(target: Path) -> Path:
    return next((parent for parent in target.parents if parent.exists()), target)


@contextmanager
def _turn_at(target: Path) -> Iterator[None]:
    """Exports take turns. The parent's lock covers a swap; the folder's own covers a mount point."""
    with ExitStack() as stack:
        for folder in dict.fromkeys((_existing_parent(target), target)):
            stack.enter_context(scratch.locked(folder))
        if target.is_dir():
            journal.finish(target)
        yield


def _old_files(target: Path, out_dir: Path) -> set[str]:
    """What an earlier export wrote here."""
    if not target.exists():
        return set()
    if not target.is_dir():
        raise InputError(f"--out-dir {out_dir} is a file.", "Name a new or empty folder.")
    if all(path.name.startswith(scratch.PREFIX) for path in target.iterdir()):
        return set()
    names = listed_files(target)
    if names is None:
        cause = f"--out-dir {out_dir} is neither empty nor a bundle."
        raise InputError(cause, "Name a new or empty folder; this one is untouched.")
    return {*names, layout.MANIFEST, layout.LOG}


@contextmanager
def _workplace(target: Path) -> Iterator[Path]:
    """A scratch folder beside the target, or inside it where files cannot be renamed from beside it."""
    parent = _existing_parent(target)
    with ExitStack() as stack:
        if not target.exists():
            yield stack.enter_context(scratch.scratch_folder(parent))
            return
        place = inside = stack.enter_context(scratch.scratch_folder(target))
        # Trying is the only test that also tells a bind mount.
        with suppress(OSError):
            beside = stack.enter_context(scratch.scratch_folder(parent))
            place = inside.rename(beside / "work")
        yield place


def _carry_checkpoint(target: Path, staging: Path, old: set[str]) -> None:
    """The checkpoint is the one part of a bundle that an export from that bundle cannot make again."""
    for name in old.intersection(entries(target)):
        if name.startswith(f"{layout.CHECKPOINT}/"):
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(target / name, staging / name)


def _commit(staging: Path, target: Path, out_dir: Path, sources: Sequence[Path]) -> None:
    _make_log_portable(staging, target)
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        staging.rename(target)
        return
    old, present, new = _old_files(target, out_dir), set(entries(target)), set(entries(staging))
    kept = {name for name in present if name not in old}
    read = {name for name in present & old if any(is_inside(source, target / name) for source in sources)}
    if changed := [name for name in read if not _same(staging / name, target / name)]:
        cause = f"This export would replace its own source, {changed[0]!r} in {out_dir}."
        raise InputError(cause, "Choose another --out-dir.")
    if clashes := _clashes(staging, target, new, kept):
        cause = f"{out_dir} holds {listed(clashes)}, which no export wrote and this one would replace."
        raise InputError(cause, "Move that away, or choose another --out-dir.")
    _flush(staging, new)
    if is_inside(staging, target) or _is_working_directory(target) or not _swap(staging, target, kept - new):
        journal.replace_files(target, staging, present - kept - new)


def _make_log_portable(staging: Path, target: Path) -> None:
    log = staging / layout.LOG
    if log.exists():
        text = log.read_bytes().replace(os.fsencode(staging), b".")
        log.write_bytes(text.replace(os.fsencode(target) + b"/", b"./"))


def _same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _clashes(staging: Path, target: Path, new: set[str], kept: set[str]) -> list[str]:
    """The owner's entries that stand where the new bundle needs a file or a folder."""

    def clashes(name: str) -> bool:
        ours, theirs = staging / name, target / name
        if ours.is_dir():
            return theirs.is_symlink() or not theirs.is_dir()
        if name in new:
            return not _same(ours, theirs)
        return any(parent.as_posix() in new for parent in Path(name).parents)

    return sorted(filter(clashes, kept))


def _flush(staging: Path, names: set[str]) -> None:
    """The new bundle must be on the disk before the old one goes."""
    for name in names:
        with scratch.opened(staging / name, flags=0) as descriptor:
            os.fsync(descriptor)


def _is_working_directory(target: Path) -> bool:
    with suppress(FileNotFoundError):
        return is_inside(Path.cwd(), target)
    return False


def _swap(staging: Path, target: Path, kept: set[str]) -> bool:
    """Link the owner's files into the new bundle, then exchange the two folders in one step."""
    linked = []
    try:
        for name in kept:
            is_folder = (target / name).is_dir() and not (target / name).is_symlink()
            (staging / name if is_folder else (staging / name).parent).mkdir(parents=True, exist_ok=True)
            if not is_folder:
                os.link(target / name, staging / name, follow_symlinks=False)
                linked.append(staging / name)
        folders = {Path(), *(parent for name in kept for parent in Path(name, "_").parents)}
        for folder in folders:
            if (target / folder).is_dir() and not (target / folder).is_symlink():
                _copy_access(target / folder, staging / folder)
        _exchange(staging, target)
    except OSError as error:
        _logger.debug("The folder cannot be swapped whole (%s), so its files are replaced one by one", error)
        for path in linked:
            path.unlink()
        return False
    return True


def _copy_access(original: Path, copy: Path) -> None:
    status = original.stat()
    if os.path.ismount(original) or not os.access(original, os.W_OK):
        raise OSError(errno.EBUSY, "it holds a mount point or a read-only folder")
    os.chown(copy, status.st_uid, status.st_gid)
    shutil.copystat(original, copy)


def _exchange(first: Path, second: Path) -> None:
    libc, at_cwd, exchange = ctypes.CDLL(None, use_errno=True), -100, 2
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(at_cwd, os.fsencode(first), at_cwd, os.fsencode(second), exchange)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(os.fsencode(first), os.fsencode(second), exchange)
    else:
        raise OSError(errno.ENOSYS, "this system cannot exchange folders")
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
