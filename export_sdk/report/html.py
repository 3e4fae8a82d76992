"""report.html: one file that needs no network, drawn from the bundle alone."""

import functools
import shlex
from pathlib import Path

import jinja2
from markupsafe import Markup

from export_sdk.bundle.deployable import deployable
from export_sdk.bundle.manifest import Manifest
from export_sdk.records import Hop, gravest_first
from export_sdk.report import plots, wording
from export_sdk.report.thumbnails import thumbnails
from export_sdk.system.text import safe

_PAGE, _PARTS = "report.html.j2", "parts.html.j2"
_HOP_SUBJECTS = {
    "frozen": "model.pb in TensorFlow",
    "onnx": "model.onnx on the CPU",
    "hexagon": "the DLC's graph on the emulator",
    "vendor": "the files for convert.sh, simulated",
    "device": "results from a device",
}


def write_report(bundle_folder: Path, manifest: Manifest, destination: Path, device_hop: Hop | None = None) -> None:
    """An export calls this before write_manifest, which hashes the report; `manifest.files` is not used."""
    if device_hop:
        manifest = manifest.with_hop(device_hop)
    source = manifest.source
    page = environment().get_template(_PAGE)
    text = page.render(
        manifest=manifest,
        title=source.path.name if source.path else source.kind or "model",
        deployable=deployable(manifest),
        hops=manifest.hops,
        subjects=_HOP_SUBJECTS,
        thumbnails=thumbnails(bundle_folder, manifest),
        plots=plots,
        wording=wording,
    )
    destination.write_text(text, "utf-8")


def compile_report() -> None:
    """Takes longer than rendering, and can be done ahead."""
    for name in (_PAGE, _PARTS):
        environment().get_template(name)


@functools.cache
def environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.finalize = lambda value: value if isinstance(value, Markup) else safe(value)
    pages.filters |= {"figure": _figure, "shell": shlex.join, "gravest_first": gravest_first}
    return pages


def _figure(value: object, layout: str = ".2g") -> str:
    return format(value, layout) if isinstance(value, int | float) else "–"
