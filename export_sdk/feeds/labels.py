"""The true class of each sample, from an array, a JSON file, a table or the samples' subfolders."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from export_sdk.errors import InputError, listed, one_line
from export_sdk.feeds.arrays import array_at
from export_sdk.feeds.classes import Labels, by_subfolder, from_subfolders, numbered
from export_sdk.feeds.fitting import check_count
from export_sdk.feeds.label_tables import EXTENSION, FORMS, LABEL_WORDS, Entries, as_classes, as_index, from_table
from export_sdk.feeds.stored import StoredArray, open_npz, split_key
from export_sdk.system.text import read_text

_NAMES = "Give one for each sample; or list the model's classes in order, with each sample in the subfolder of its own."


def read_labels(given: Path, origins: Sequence[str]) -> Labels:
    """One class for each of these samples."""
    path, key = split_key(given)
    if path.is_dir():
        return from_subfolders(origins)
    if not path.is_file():
        raise InputError(f"--labels {str(path)!r} is no file or folder.", FORMS)
    suffix = path.suffix.lower()
    labels: Entries
    if suffix == ".npz":
        labels = _from_array(_label_array(path, key, origins))
    elif suffix == ".npy":
        labels = _from_array(StoredArray(path))
    else:
        labels = _from_json(path) if suffix == ".json" else from_table(path)
    named = [label for label in labels if isinstance(label, tuple)]
    classes = [label[1] if isinstance(label, tuple) else label for label in labels]
    names = [label for label in classes if isinstance(label, str)]
    found = numbered(names) if names else Labels([int(label) for label in classes])
    if named:
        pairs = [(name, index) for (name, _), index in zip(named, found.indices, strict=True)]
        of_folders = not names and len(dict(pairs)) == len(pairs) and by_subfolder(dict(pairs), origins)
        return of_folders or replace(found, indices=_by_name(pairs, origins, path))
    # Names that do not repeat, and that the subfolders have, list the model's classes in their order.
    order = {name: index for index, name in enumerate(names)}
    if len(order) == len(names) and (of_folders := by_subfolder(order, origins)):
        return of_folders
    if len(labels) != len(origins):
        cause = f"{path.name!r} has {len(labels)} {'class names' if names else 'labels'} for {len(origins)} samples."
        raise InputError(cause, _NAMES if names else FORMS)
    return found


def _label_array(path: Path, key: str | None, origins: Sequence[str]) -> StoredArray:
    arrays = open_npz(path)
    if key is not None:
        return array_at(arrays, key, path.name)
    found = [array for name, array in arrays.items() if len(arrays) == 1 or LABEL_WORDS.search(name)]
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


def _from_array(array: StoredArray) -> Entries:
    if array.dtype.kind in "US" and len(array.shape) == 1:
        array.check("US")
        check_count(array.shape[0], repr(array.name))
        return as_classes(
            [name.decode(errors="replace") if isinstance(name, bytes) else name for name in array.read()],
            repr(array.name),
        )
    array.check("biuf")
    check_count(array.shape[0] if array.shape else 1, repr(array.name))
    labels = []
    for row in map(array.read, range(array.shape[0])) if len(array.shape) > 1 else array.read().reshape(-1):
        if row.size == 1:
            labels.append(as_index(str(row.item()), f"{array.name!r}"))
        elif np.count_nonzero(row) == 1 and row.max() == 1:
            labels.append(int(row.argmax()))
        else:
            cause = f"{array.name!r} has the shape {list(array.shape)}, and its rows are not one-hot."
            raise InputError(cause, "Save one class index for each sample.")
    return labels


def _from_json(path: Path) -> Entries:
    try:
        # Objects stay lists of pairs, so that a name given twice is seen.
        document = json.loads(read_text(path), object_pairs_hook=list)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name!r} is not JSON: {one_line(error)}.", "Mend it there.") from error
    where = repr(path.name)
    if not isinstance(document, list):
        raise InputError(f"{where} holds no labels.", "Write a list of class indices, or an object of them by file.")
    if all(isinstance(entry, tuple) for entry in document):
        return list(
            zip((name for name, _ in document), as_classes([value for _, value in document], where), strict=True)
        )
    return as_classes(document, where)


def _spellings(name: str) -> tuple[str, ...]:
    """A file's path, name and stem: exactly, and then in any letter case."""
    # In an ASCII locale, the names that a folder lists hold their UTF-8 bytes as surrogates.
    with suppress(UnicodeError):
        name = name.encode("utf-8", "surrogateescape").decode()
    path = PurePosixPath(unicodedata.normalize("NFKC", name).replace("\\", "/"))
    exact = (str(path), "/".join(path.parts[-2:]), path.name, EXTENSION.sub("", path.name))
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
