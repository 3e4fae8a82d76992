"""The true class of each sample, from an array, a JSON file or a table."""

import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from export_sdk.errors import InputError, listed, one_line
from export_sdk.feeds.arrays import array_at
from export_sdk.feeds.fitting import check_count
from export_sdk.feeds.stored import StoredArray, open_npz, split_key
from export_sdk.system.text import numbered_lines, read_text

_FORMS = "Give a class index from 0 on each line, in the samples' order, or `FILE,INDEX` on each line."
_LABEL_WORDS = re.compile(r"label|class|target|truth|category|digit|(^|_)y($|_)", re.IGNORECASE)
_INDEX = re.compile(r"\+?([0-9]{1,9})([.,]0*)?|[0-9](\.[0-9]+)?[eE]\+?0?[0-8]")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,3}$")


def read_labels(given: Path, origins: Sequence[str]) -> list[int]:
    """One class for each of these samples."""
    path, key = split_key(given)
    if not path.is_file():
        raise InputError(f"--labels {str(path)!r} is not a file.", _FORMS)
    suffix = path.suffix.lower()
    labels: list[int] | list[tuple[str, int]]
    if suffix == ".npz":
        labels = _from_array(_label_array(path, key, origins))
    elif suffix == ".npy":
        labels = _from_array(StoredArray(path))
    else:
        labels = _from_json(path) if suffix == ".json" else _from_table(path)
    if named := [label for label in labels if isinstance(label, tuple)]:
        return _by_name(named, origins, path)
    if len(labels) != len(origins):
        raise InputError(f"{path.name!r} has {len(labels)} labels for {len(origins)} samples.", _FORMS)
    return [label for label in labels if isinstance(label, int)]


def _label_array(path: Path, key: str | None, origins: Sequence[str]) -> StoredArray:
    arrays = open_npz(path)
    if key is not None:
        return array_at(arrays, key, path.name)
    found = [array for name, array in arrays.items() if len(arrays) == 1 or _LABEL_WORDS.search(name)]
    if len(found) > 1:
        # x_test goes with y_test, calib_images with calib_labels, and images with labels.
        part = _part(origins[0].partition(":")[2])
        found = [array for array in found if _part(array.key) == part]
    if len(found) != 1:
        cause = f"It is not clear which of {listed(list(arrays))} in {path.name!r} holds the labels."
        raise InputError(cause, f"Choose one: --labels {path.name}:KEY.")
    return found[0]


def _part(key: str) -> list[str]:
    return re.findall("calib|train|test|val", key.lower())


def _from_array(array: StoredArray) -> list[int]:
    array.check("biuf")
    check_count(array.shape[0] if array.shape else 1, repr(array.name))
    labels = []
    for row in map(array.read, range(array.shape[0])) if len(array.shape) > 1 else array.read().reshape(-1):
        if row.size == 1:
            labels.append(_index(str(row.item()), f"{array.name!r}"))
        elif np.count_nonzero(row) == 1 and row.max() == 1:
            labels.append(int(row.argmax()))
        else:
            cause = f"{array.name!r} has the shape {list(array.shape)}, and its rows are not one-hot."
            raise InputError(cause, "Save one class index for each sample.")
    return labels


def _index(text: str, where: str) -> int:
    text = unicodedata.normalize("NFKC", text).strip()
    # 1,000 and 1.000 are a thousand to some and one to others.
    if not _INDEX.fullmatch(text) or re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", text) or float(text.replace(",", ".")) % 1:
        raise InputError(f"{where} has {text[:80]!r} where a class index belongs.", _FORMS)
    return int(float(text.replace(",", ".")))


def _from_json(path: Path) -> list[int] | list[tuple[str, int]]:
    try:
        # Objects stay lists of pairs, so that a name given twice is seen.
        document = json.loads(read_text(path), object_pairs_hook=list)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name!r} is not JSON: {one_line(error)}.", "Mend it there.") from error
    where = repr(path.name)
    if not isinstance(document, list):
        raise InputError(f"{where} holds no labels.", "Write a list of class indices, or an object of them by file.")
    if all(isinstance(entry, tuple) for entry in document):
        return [(name, _index(str(value), where)) for name, value in document]
    return [_index(str(value), where) for value in document]


def _from_table(path: Path) -> list[int] | list[tuple[str, int]]:
    rows = _rows(path)
    starts = [place for place, (_, cells) in enumerate(rows) if any(map(_INDEX.fullmatch, cells))]
    if not starts:
        fault = "holds no class indices: only class names?" if rows else "is empty."
        raise InputError(f"{path.name!r} {fault}", _FORMS)
    # A title and a header may stand above the data. A data row mistaken for one leaves a sample without a label.
    header = rows[starts[0] - 1][1] if starts[0] else []
    rows = rows[starts[0] :]
    first = rows[0][1]
    numeric = [column for column, cell in enumerate(first) if _INDEX.fullmatch(cell)]
    if len(numeric) > 1 and len(header) == len(first):
        numeric = [column for column in numeric if _LABEL_WORDS.search(header[column])]
    if len(numeric) != 1:
        cause = f"Line {rows[0][0]} of {path.name!r} has several numbers, and no header says which is the label."
        raise InputError(cause, "Add a header that calls that column `label`.")
    others = [column for column, cell in enumerate(first) if column != numeric[0] and cell]
    files = [column for column in others if _EXTENSION.search(first[column])] or others
    if files and len(header) == len(first) and _EXTENSION.search(header[files[0]]):
        _index(header[numeric[0]], f"The line of {header[files[0]]!r} in {path.name!r}")
    labels = []
    for number, cells in rows:
        where = f"Line {number} of {path.name!r}"
        if cells == header:
            continue
        if len(cells) <= max([numeric[0], *files[:1]]) or (not files and sum(map(bool, cells)) > 1):
            raise InputError(f"{where} has {len(cells)} column(s), unlike line {rows[0][0]}.", _FORMS)
        labels.append((cells[files[0]] if files else "", _index(cells[numeric[0]], where)))
    # A column that only counts the rows, as pandas writes it, names no files.
    names = [name for name, _ in labels]
    return labels if files and names != list(map(str, range(len(names)))) else [label for _, label in labels]


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    lines = [pair for pair in numbered_lines(path) if not re.match(r"#(\s|$)|sep=.$", pair[1])]
    # csv.Sniffer gives up on a title or a ragged row, and prefers a decimal comma to the semicolon beside it.
    delimiter = next((mark for mark in "\t;,|" if 2 * sum(mark in line for _, line in lines) > len(lines)), None)
    rows = []
    for number, line in lines:
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else _words(line)
        except csv.Error as error:
            raise InputError(f"Line {number} of {path.name!r} cannot be read: {one_line(error)}.", _FORMS) from error
        cells = [unicodedata.normalize("NFKC", cell).strip().strip("\"'") for cell in cells]
        if any(cells):
            rows.append((number, cells))
    return rows


def _words(line: str) -> list[str]:
    """A name, which may hold spaces, and an index before or after it."""
    after, before = line.rsplit(None, 1), line.split(None, 1)
    return before if _INDEX.fullmatch(before[0]) and not _INDEX.fullmatch(after[-1]) else after


def _spellings(name: str) -> tuple[str, ...]:
    """A file's path, name and stem: exactly, and then in any letter case."""
    # In an ASCII locale, the names that a folder lists hold their UTF-8 bytes as surrogates.
    with suppress(UnicodeError):
        name = name.encode("utf-8", "surrogateescape").decode()
    path = PurePosixPath(unicodedata.normalize("NFKC", name).replace("\\", "/"))
    exact = (str(path), "/".join(path.parts[-2:]), path.name, _EXTENSION.sub("", path.name))
    return (*exact, *(spelling.casefold() for spelling in exact))


def _by_name(named: Sequence[tuple[str, int]], origins: Sequence[str], path: Path) -> list[int]:
    classes: dict[tuple[int, str], set[int]] = {}
    for name, label in named:
        for key in enumerate(_spellings(name)):
            classes.setdefault(key, set()).add(label)
    uses = Counter(key for origin in set(origins) for key in enumerate(_spellings(origin)))
    labels: list[int] = []
    for origin in origins:
        # A spelling that two samples share tells nothing about either.
        keys = (key for key in enumerate(_spellings(origin)) if key in classes and uses[key] == 1)
        found = classes.get(next(keys, (0, "")), set())
        if len(found) != 1:
            cause = f"{path.name!r} has {'several labels' if found else 'no label'} for the sample {origin!r}."
            raise InputError(cause, "Give it exactly one.")
        labels += found
    return labels
