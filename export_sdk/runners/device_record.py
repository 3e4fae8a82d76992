"""Reads what a run left beside its results: the hashes of the files that ran, and where and how fast they did."""

import re
from pathlib import Path

from pydantic import ValidationError

from export_sdk.bundle import layout
from export_sdk.errors import InputError
from export_sdk.records import DeviceRun
from export_sdk.system.jsonable import adapter
from export_sdk.system.text import read_text


class DamagedRecordError(ValueError):
    """A file beside the results that does not hold what its name promises."""


def read_hashes(folder: Path) -> dict[str, str] | None:
    """Each file's SHA-256 by its name, from lines as sha256sum writes them. None if the run left none."""
    if not (folder / layout.DEVICE_HASH).is_file():
        return None
    try:
        lines = read_text(folder / layout.DEVICE_HASH).strip().split("\n")
    except (InputError, OSError):
        lines = [""]
    matches = [match for line in lines if (match := re.fullmatch(r"([0-9a-fA-F]{64})(?:\s+\*?(.*))?", line.strip()))]
    hashes = {match[2] or layout.DLC: match[1].lower() for match in matches}
    if len(hashes) < len(lines):
        raise DamagedRecordError(f"{layout.DEVICE_HASH} beside the results holds no SHA-256 for each file")
    return hashes


def read_run(folder: Path) -> DeviceRun | None:
    """None for a run of the vendor's tools, which leave no such record."""
    if not (folder / layout.DEVICE_RUN).is_file():
        return None
    try:
        return adapter(DeviceRun).validate_json(read_text(folder / layout.DEVICE_RUN), strict=True)
    except (InputError, OSError, ValidationError) as error:
        raise DamagedRecordError(f"{layout.DEVICE_RUN} beside the results is damaged: run the model again") from error
