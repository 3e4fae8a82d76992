"""Reads labels from text and CSV, as people and pandas write them."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from export_sdk.errors import InputError, one_line
from export_sdk.system.text import numbered_lines

FORMS = "Give a class index from 0 on each line, in the samples' order, or `FILE,INDEX` on each line."
_HEADER = re.compile(r"(labels?|class(es)?|target|truth|category|y)([ _]?names?)?|names?", re.IGNORECASE)
LABEL_WORDS = re.compile(r"label|class|target|truth|category|digit|(^|_)y($|_)", re.IGNORECASE)
_INDEX = re.compile(r"\+?([0-9]{1,9})([.,]0*)?|[0-9](\.[0-9]+)?[eE]\+?0?[0-8]")
_Class = int | str
# A class for each sample in order, or pairs of a file's name and its class.
Entries = Sequence[_Class] | Sequence[tuple[str, _Class]]
EXTENSION = re.compile(r"\.[A-Za-z]\w{1,3}$")


def as_index(text: str, where: str) -> int:
    text = unicodedata.normalize("NFKC", text).strip()
    # 1,000 and 1.000 are a thousand to some and one to others.
    if not _INDEX.fullmatch(text) or re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", text) or float(text.replace(",", ".")) % 1:
        raise InputError(f"{where} has {text[:80]!r} where a class index belongs.", FORMS)
    return int(float(text.replace(",", ".")))


def as_classes(values: Sequence[object], where: str) -> list[_Class]:
    """All names, or all indices: a word among numbers is a gap in the data."""
    if all(isinstance(value, str) and _is_name(value) for value in values):
        return list(map(str, values))
    return [as_index(str(value), where) for value in values]


def _is_name(text: str) -> bool:
    return any(letter.isalpha() for letter in text) and not _INDEX.fullmatch(text)


def _from_names(rows: Sequence[tuple[int, list[str]]], path: Path) -> Entries:
    """A table without indices: a class name on each line, or a file and its class name."""
    pairs = [[cell for cell in cells if cell] for _, cells in rows]
    is_header = any(_HEADER.fullmatch(cell) for cell in pairs[0])
    header, pairs = (pairs[0], pairs[1:]) if is_header else ([], pairs)
    if all(len(cells) == 1 for cells in pairs):
        return as_classes([cells[0] for cells in pairs], repr(path.name))
    if any(len(cells) != 2 for cells in pairs):
        raise InputError(f"{path.name!r} has no class indices, and not two columns on every line.", FORMS)
    is_reversed = EXTENSION.search(pairs[0][1]) or (header and LABEL_WORDS.search(header[0]))
    files, names = zip(*(cells[::-1] if is_reversed else cells for cells in pairs), strict=True)
    return list(zip(files, as_classes(names, repr(path.name)), strict=True))


def _without_pandas_index(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """pandas numbers the columns that have no names, and writes its row numbers under an empty header."""
    number, header = rows[0]
    if len(header) < 2 or header[0]:
        return rows
    is_numbered = header[1:] == [str(column) for column in range(len(header) - 1)]
    if is_numbered and len(header) == 2:
        rows, is_numbered = [(number, ["", "label"]), *rows[1:]], False
    body = rows[1:]
    counts = [cells[0] for _, cells in body] == [str(row) for row in range(len(body))]
    # Row numbers in another order may name the samples, unless a further column does.
    if counts or (len(header) > 2 and all(cells[0].isdigit() for _, cells in body)):
        rows = [(number, cells[1:] or [""]) for number, cells in rows]
    return rows[1:] if is_numbered else rows


def from_table(path: Path) -> Entries:
    rows = _rows(path)
    rows = rows and _without_pandas_index(rows)
    if not rows:
        raise InputError(f"{path.name!r} is empty.", FORMS)
    starts = [place for place, (_, cells) in enumerate(rows) if any(map(_INDEX.fullmatch, cells))]
    if not starts:
        return _from_names(rows, path)
    # A title and a header may stand above the data. A data row mistaken for one leaves a sample without a label.
    header = rows[starts[0] - 1][1] if starts[0] else []
    rows = rows[starts[0] :]
    first = rows[0][1]
    numeric = [column for column, cell in enumerate(first) if _INDEX.fullmatch(cell)]
    if len(numeric) > 1 and len(header) == len(first):
        numeric = [column for column in numeric if LABEL_WORDS.search(header[column])]
    if len(numeric) != 1:
        cause = f"Line {rows[0][0]} of {path.name!r} has several numbers, and no header says which is the label."
        raise InputError(cause, "Add a header that calls that column `label`.")
    others = [column for column, cell in enumerate(first) if column != numeric[0] and cell]
    files = [column for column in others if EXTENSION.search(first[column])] or others
    if files and len(header) == len(first) and EXTENSION.search(header[files[0]]):
        as_index(header[numeric[0]], f"The line of {header[files[0]]!r} in {path.name!r}")
    labels = []
    for number, cells in rows:
        where = f"Line {number} of {path.name!r}"
        if cells == header:
            continue
        if len(cells) <= max([numeric[0], *files[:1]]) or (not files and sum(map(bool, cells)) > 1):
            raise InputError(f"{where} has {len(cells)} column(s), unlike line {rows[0][0]}.", FORMS)
        labels.append((cells[files[0]] if files else "", as_index(cells[numeric[0]], where)))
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
            raise InputError(f"Line {number} of {path.name!r} cannot be read: {one_line(error)}.", FORMS) from error
        cells = [unicodedata.normalize("NFKC", cell).strip().strip("\"'") for cell in cells]
        if any(cells):
            rows.append((number, cells))
    return rows


def _words(line: str) -> list[str]:
    """A name, which may hold spaces, and an index before or after it."""
    after, before = line.rsplit(None, 1), line.split(None, 1)
    if not any(_INDEX.fullmatch(word) for word in (before[0], after[-1])):
        # A class name may hold spaces too.
        pair = re.fullmatch(r"(.+?\.[A-Za-z]\w{1,3})\s+(.+)", line)
        return list(pair.groups()) if pair else [line]
    return before if _INDEX.fullmatch(before[0]) and not _INDEX.fullmatch(after[-1]) else after
