"""index.html: a row for each bundle of a batch, in one file that needs no network."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.batch_entry import BatchEntry
from export_sdk.bundle.deployable import deployable
from export_sdk.bundle.manifest import listed_files
from export_sdk.errors import InputError
from export_sdk.report import wording
from export_sdk.report.html import environment
from export_sdk.system.saving import replacing

_SIGNATURE = b'<meta name="generator" content="export-sdk batch">'
_TONES = {"PASSED": "passed", "NOT DEPLOYABLE": "warning", "NOT RUN": "warning", "FAILED": "failed", "ERROR": "failed"}
_LINKED = (layout.REPORT, layout.DLC, layout.APP_README, layout.FROZEN)


@dataclass(frozen=True)
class Row:
    """An entry in words. `size` is that of what ships, and `links` are files of the bundle."""

    entry: BatchEntry
    verdict: str
    reason: str
    precision: str = ""
    size: str = ""
    cost: str = ""
    links: tuple[str, ...] = ()


def row_of(entry: BatchEntry) -> Row:
    manifest = entry.manifest
    if manifest is None:
        earlier = "\nWhat lies in its folder is from an earlier run." if listed_files(entry.bundle) else ""
        return Row(entry, "ERROR" if entry.outcome == "error" else "NOT RUN", entry.error + earlier)
    failures = [f"{one.name} failed: {one.reason}" for one in manifest.parity if one.status == "failed"]
    mixed = wording.precisions_text(manifest.quantization) if manifest.quantization else ""
    precision = manifest.config.precision or "float"
    return Row(
        entry,
        wording.headline(manifest),
        wording.cut("; ".join(failures) or deployable(manifest).reason, 600),
        f"auto: {mixed}" if precision == "auto" and mixed else precision,
        _shipped_size(entry.bundle, list(manifest.files)),
        wording.cost_text(manifest.cost) if manifest.cost else "",
        (*(name for name in _LINKED if name in manifest.files), layout.MANIFEST),
    )


def _shipped_size(bundle: Path, files: Sequence[str]) -> str:
    """The precompiled model with its binaries."""
    shipped = [name for name in files if name.startswith(f"{layout.DEPLOY}/") and name.endswith((".onnx", ".bin"))]
    # Its owner may move a finished bundle away while the batch goes on.
    with suppress(OSError):
        return wording.bytes_text(sum((bundle / name).stat().st_size for name in shipped)) if shipped else ""
    return ""


def overall(rows: Sequence[Row]) -> tuple[str, str]:
    """The worst verdict, and a line that starts with it and counts them all."""
    counts = Counter(row.verdict for row in rows)
    present = [verdict for verdict in _TONES if counts[verdict]]
    tally = ", ".join(f"{counts[verdict]} {verdict.lower()}" for verdict in present)
    headline = {"ERROR": "FAILED", "NOT RUN": "UNFINISHED"}.get(present[-1], present[-1])
    return present[-1], f"{headline}: of {wording.counted(len(rows), 'bundle')}, {tally}."


def check_index(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        if _SIGNATURE not in file.read(1024):
            cause = f"{path} was not written by a batch, and this one would replace it."
            raise InputError(cause, "Move it away, or choose another --out-dir.")


def write_index(path: Path, entries: Sequence[BatchEntry]) -> None:
    rows = list(map(row_of, entries))
    worst, line = overall(rows)
    page = environment().get_template("index.html.j2").render(rows=rows, worst=worst, line=line, tones=_TONES)
    with replacing(path, ()) as file:
        file.write(page.encode())
