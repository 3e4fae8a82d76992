"""The files in a bundle's folder."""

import os
from pathlib import Path

from export_sdk.system import scratch


def entries(folder: Path) -> list[str]:
    """Every file, link and empty folder below `folder`, relative to it. Links are not followed."""
    found, pending = [], [""]
    while pending:
        parent = pending.pop()
        with os.scandir(folder / parent) as scan:
            children = [child for child in scan if not child.name.startswith(scratch.PREFIX)]
        if parent and not children:
            found.append(parent.rstrip("/"))
        for child in children:
            if child.is_dir(follow_symlinks=False):
                pending.append(f"{parent}{child.name}/")
            else:
                found.append(parent + child.name)
    return sorted(found)


def is_inside(path: Path, folder: Path) -> bool:
    """Whether `path` is `folder` or lies below it, once links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
