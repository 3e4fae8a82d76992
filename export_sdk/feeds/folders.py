"""Finds the samples in a folder as people have it, and the input that each file is for."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed
from export_sdk.feeds import images
from export_sdk.feeds.contract import frame_of
from export_sdk.feeds.fitting import check_count, find_input
from export_sdk.feeds.lists import Files
from export_sdk.records import Endpoint

RAW_SUFFIXES = {".raw", ".bin"}
ARRAY_SUFFIXES = {".npy", ".npz"}
_DATA_SUFFIXES = RAW_SUFFIXES | ARRAY_SUFFIXES


def natural_order(name: str) -> tuple[object, str]:
    """Sorts 2.png before 10.png, and the same way on every system."""
    from natsort import natsort_key

    # Labels may go by position, so letters and digits past ASCII are escaped: natsort would move é next to e.
    return natsort_key(name.casefold().encode("utf-8", "surrogatepass").decode("ascii", "surrogateescape")), name


def _refuse(error: OSError) -> None:
    raise error


def sample_files(folder: Path, inputs: Sequence[Endpoint], labels: Path | None) -> tuple[list[str], list[str]]:
    """The relative names of the sample files in and under the folder, in order, and those of the stray files."""
    samples: list[str] = []
    strays: list[str] = []
    for parent, folders, files in os.walk(folder, onerror=_refuse):
        folders[:] = [name for name in folders if _may_hold_samples(Path(parent, name))]
        for path in (Path(parent, file) for file in files):
            name = path.relative_to(folder).as_posix()
            if labels and labels.name == path.name and labels.resolve() == path.resolve():
                continue
            # A bundle keeps integers twice: as float32 for the vendor's tools, and exactly.
            if path.suffix == ".raw" and path.with_suffix(".npy").is_file():
                continue
            (samples if _is_sample(path) else strays).append(name)
        check_count(max(1, len(samples)), f"The folder {str(folder)!r}")
    if not samples:
        only = f", only {listed(sorted(strays), 3)}" if strays else ""
        cause = f"The folder {str(folder)!r} holds no samples{only}."
        raise InputError(cause, "Put JPEG, PNG, BMP, TIFF or WebP images there, or .npy, .npz or .raw files.")
    pictures = [name for name in samples if _is_picture(name)]
    if len(inputs) == 1 and 0 < len(pictures) < len(samples):
        # Such a folder has .raw files made from its pictures, or previews of its arrays: one kind is the samples.
        arrays = [name for name in samples if not _is_picture(name)]
        samples, others = (pictures, arrays) if frame_of(inputs[0].shape) else (arrays, pictures)
        strays += others
    return sorted(samples, key=natural_order), sorted(strays)


def _may_hold_samples(folder: Path) -> bool:
    """Not a hidden folder, nor the bundle of an earlier export."""
    is_bundle = (folder / layout.MANIFEST).is_file() and (folder / layout.FROZEN).is_file()
    return not (folder.name.startswith(".") or folder.name == "__MACOSX" or is_bundle)


def _is_picture(name: str) -> bool:
    return Path(name).suffix.lower() in images.SUFFIXES


def _is_sample(path: Path) -> bool:
    if path.name.startswith(".") or not path.is_file():
        return False
    return bool(images.pixel_mode(path)) if _is_picture(path.name) else path.suffix.lower() in _DATA_SUFFIXES


def share_out(folder: Path, names: Sequence[str], inputs: Sequence[Endpoint], notes: list[str]) -> Files:
    """Each input's files: with several inputs, those whose folder or name holds that input's name."""
    if len(inputs) == 1:
        return {inputs[0].name: [(folder / name, name) for name in names]}
    # x_1.npy is all of the input x_1 where every file is named so, and otherwise sample 1 of x.
    named = [endpoint for name in names if (endpoint := find_input(Path(name).stem, inputs))]
    owners = [_owner(name, inputs, len(named) == len(names)) for name in names]
    only_images = all(_is_picture(name) and "/" not in name for name in names)
    if not any(owners) and only_images and all(frame_of(endpoint.shape) for endpoint in inputs):
        notes.append("Every input gets the same picture; a subfolder named after each input gives each its own.")
        return {endpoint.name: [(folder / name, name) for name in names] for endpoint in inputs}
    fix = f"Give each of {listed([e.name for e in inputs])} a subfolder of its name, or use an input list or a .npz."
    shares: dict[str, list[tuple[str, str]]] = {endpoint.name: [] for endpoint in inputs}
    for name, owner in zip(names, owners, strict=True):
        if owner is None:
            raise InputError(f"The model has several inputs, and the name of {name!r} holds none of theirs.", fix)
        shares[owner[0]].append((owner[1], name))
    if missing := [name for name, share in shares.items() if not share]:
        raise InputError(f"The folder {str(folder)!r} has no files for {listed(missing)}.", fix)
    keys = [{key for key, _ in share} for share in shares.values()]
    # Names that are wholly unlike pair by order; names that nearly agree mean that a file is missing.
    if set.intersection(*keys) and (odd := set.union(*keys) - set.intersection(*keys)):
        alone = [name for share in shares.values() for key, name in share if key in odd]
        cause = f"{listed(alone, 3)} in {str(folder)!r} lack(s) a partner for another input."
        raise InputError(cause, "Add or remove it.")
    return {
        owner: [(folder / name, name) for _, name in sorted(share, key=lambda pair: natural_order(pair[0]))]
        for owner, share in shares.items()
    }


def _owner(name: str, inputs: Sequence[Endpoint], whole_stem: bool) -> tuple[str, str] | None:
    """The input that a file is for, and the rest of its name: 7 for `left/7.png`, `7_left.raw` or `left-7.raw`."""
    *folders, stem = Path(name).with_suffix("").parts
    for index, part in enumerate(folders):
        if endpoint := find_input(part, inputs):
            return endpoint.name, "/".join([*folders[:index], *folders[index + 1 :], stem])
    cuts = [match.start() for match in re.finditer(r"[_. -]", stem)]
    splits = [split for cut in cuts for split in ((stem[:cut], stem[cut + 1 :]), (stem[cut + 1 :], stem[:cut]))]
    splits.sort(key=lambda split: -len(split[0]))
    for key, rest in [(stem, "")] if whole_stem else [*splits, (stem, "")]:
        if endpoint := find_input(key, inputs):
            return endpoint.name, "/".join([*folders, rest])
    return None
