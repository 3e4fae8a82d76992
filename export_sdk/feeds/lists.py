"""The vendor's input list: a line for each sample, with a path or with `name:=path` for each input."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from export_sdk.errors import InputError, listed
from export_sdk.feeds.fitting import check_count, find_input
from export_sdk.records import Endpoint
from export_sdk.system.text import numbered_lines

# For each input's name: its files, each with the name that messages and labels know it by.
Files = dict[str, list[tuple[Path, str]]]


def listed_files(path: Path, inputs: Sequence[Endpoint]) -> Files:
    # To SNPE, a line that starts with % or # names outputs; people use # for comments. Neither is a sample.
    lines = [(number, line) for number, line in numbered_lines(path) if not _is_heading(line, path.parent)]
    check_count(len(lines), f"The list {path.name!r}")
    files: Files = {endpoint.name: [] for endpoint in inputs}
    for number, line in lines:
        where = f"Line {number} of {path.name!r}"
        for name, entry in _entries(line, inputs, where).items():
            found = _locate(entry, path.parent)
            if found is None:
                cause = f"{where} names {entry[:200]!r}, which is no file beside the list or in the working directory."
                raise InputError(cause, "A line holds one path, or for several inputs name:=path pairs.")
            files[name].append((found, _unquoted(entry).replace("\\", "/")))
    return files


def _is_heading(line: str, folder: Path) -> bool:
    return line[0] in "%#" and _locate(line, folder) is None


def _entries(line: str, inputs: Sequence[Endpoint], where: str) -> dict[str, str]:
    names = [endpoint.name for endpoint in inputs]
    fix = f"The model's inputs are {listed(names)}; write name:=path once for each."
    if ":=" not in line:
        paths = [line] if len(inputs) == 1 else re.findall(r"\"[^\"]*\"|'[^']*'|\S+", line)
        if len(paths) != len(inputs):
            raise InputError(f"{where} has {len(paths)} path(s) for {len(inputs)} inputs.", fix)
        return dict(zip(names, paths, strict=True))
    # A path runs up to the next name, so that it may hold spaces.
    first, *rest = line.split(":=")
    middles = [piece.strip().rsplit(None, 1) for piece in rest[:-1]]
    if any(len(middle) != 2 for middle in middles):
        raise InputError(f"{where} has a name without a path.", fix)
    keys = [first.strip(), *(key for _, key in middles)]
    paths = [*(entry.rstrip(",;") for entry, _ in middles), rest[-1].strip()]
    entries: dict[str, str] = {}
    for key, entry in zip(keys, paths, strict=True):
        endpoint = find_input(key, inputs)
        if endpoint is None or endpoint.name in entries:
            raise InputError(f"{where} names {key[:200]!r}{' twice' if endpoint else ', which is no input'}.", fix)
        entries[endpoint.name] = entry
    if missing := [name for name in names if name not in entries]:
        raise InputError(f"{where} has nothing for {listed(missing)}.", fix)
    return entries


def _unquoted(entry: str) -> str:
    return entry[1:-1] if len(entry) > 2 and entry[0] in "\"'“" and entry[-1] in "\"'”" else entry


def _locate(entry: str, folder: Path) -> Path | None:
    """The file as typed, or else as Windows or macOS would have spelled it."""
    relaxed = _unquoted(entry).replace("\\", "/")
    for spelling in dict.fromkeys([entry, relaxed, *(unicodedata.normalize(form, relaxed) for form in ("NFC", "NFD"))]):
        # Names on the disk are UTF-8 also where the locale is ASCII.
        on_disk = os.fsdecode(spelling.encode())
        for base in (folder, Path.cwd()):
            # Unlike pathlib's, these raise nothing on a name that is too long or on an unknown user.
            candidate = base / os.path.expanduser(on_disk)  # noqa: PTH111
            if os.path.isfile(candidate):  # noqa: PTH113
                return candidate
    return None
