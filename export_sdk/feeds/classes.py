"""Classes that are given by name, as the samples' subfolders or in a file, and the index that each name gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from export_sdk.errors import InputError, listed


@dataclass(frozen=True)
class Labels:
    """A class for each sample. The numbering `is_assumed` if only names gave it; `sorted_names` lists those."""

    indices: list[int]
    sorted_names: tuple[str, ...] = ()
    is_assumed: bool = False

    @property
    def notes(self) -> list[str]:
        names = self.sorted_names
        return [f"The classes are numbered in the order of their names: {listed(names, 5)}."] if names else []


def numbered(names: Sequence[str]) -> Labels:
    """Sorted, as Keras, torchvision and scikit-learn number them. Names that are all numbers are the indices."""
    if all(name.isascii() and name.isdigit() and len(name) < 10 for name in names):
        return Labels([int(name) for name in names], is_assumed=True)
    order = {name: index for index, name in enumerate(sorted(set(names)))}
    return Labels([order[name] for name in names], tuple(order), is_assumed=True)


def subfolders(origins: Sequence[str]) -> list[str]:
    """The class folder of each sample: the first at which their paths differ. Empty where a sample has none."""
    paths = [PurePosixPath(origin.replace("\\", "/")).parent.parts for origin in origins]
    depth = next((at for at, parts in enumerate(zip(*paths, strict=False)) if len(set(parts)) > 1), None)
    if depth is None:
        depth = max(min(map(len, paths)) - 1, 0)
    return [path[depth] if depth < len(path) else "" for path in paths]


def from_subfolders(origins: Sequence[str]) -> Labels:
    names = subfolders(origins)
    if "" in names:
        cause = f"--labels names a folder, but the sample {origins[names.index('')]!r} is in no class subfolder."
        raise InputError(cause, "Put each sample in a subfolder that is named after its class, or give a file.")
    return numbered(names)


def by_subfolder(order: Mapping[str, int], origins: Sequence[str]) -> Labels | None:
    """None unless `order` has the subfolder of every sample."""
    names = subfolders(origins)
    return Labels([order[name] for name in names]) if order.keys() >= set(names) else None
