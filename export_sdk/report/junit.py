"""The verdicts as JUnit XML, for a CI server."""

import os
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from export_sdk.errors import InputError
from export_sdk.parity.verdict import describe
from export_sdk.records import Check, Hop
from export_sdk.system.text import safe


def check_destination(path: Path) -> None:
    """Refuse a file that cannot be written, or that holds something else, such as a model. Call it before the work."""
    existing = next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))
    if not os.access(existing, os.W_OK) or existing.is_dir() == (existing == path):
        raise InputError(f"Cannot write --junit {path}.", "Name a file in a writable folder.")
    if existing == path and path.is_file() and path.suffix.lower() != ".xml" and os.access(path, os.R_OK):
        with path.open("rb") as file:
            if file.read(1) not in (b"", b"<"):
                raise InputError(f"--junit {path} would overwrite a file that is not XML.", "Name another file.")


def write_junit(path: Path, hops: Sequence[Hop], checks: Sequence[Check] = ()) -> None:
    """One test case for each hop and each check."""
    check_destination(path)
    verdicts: list[Hop | Check] = [*hops, *checks]
    totals = {
        "name": "export_sdk",
        "tests": str(len(verdicts)),
        "failures": str(sum(verdict.status == "failed" for verdict in verdicts)),
        "errors": "0",
        "skipped": str(sum(verdict.status == "skipped" for verdict in verdicts)),
        "time": f"{sum(hop.seconds for hop in hops):.3f}",
    }
    suites = ElementTree.Element("testsuites", totals)
    ElementTree.SubElement(suites, "testsuite", totals).extend([_case(verdict) for verdict in verdicts])
    ElementTree.indent(suites)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True))
    except OSError as error:
        raise InputError(f"Cannot write --junit {path}: {error.strerror}.", "Choose another file.") from error


def _case(verdict: Hop | Check) -> ElementTree.Element:
    kind, seconds, details = "checks", 0.0, []
    if isinstance(verdict, Hop):
        kind, seconds, details = "parity", verdict.seconds, [describe(output) for output in verdict.outputs]
        details += [f"Pass mark: {verdict.mark}"] if verdict.mark else []
        details += [f"First layer that diverges: {verdict.first_divergence}"] if verdict.first_divergence else []
    attributes = {"classname": f"export_sdk.{kind}", "name": safe(verdict.name), "time": f"{seconds:.3f}"}
    case = ElementTree.Element("testcase", attributes)
    if verdict.status != "passed":
        tag = "failure" if verdict.status == "failed" else "skipped"
        ElementTree.SubElement(case, tag, message=safe(verdict.reason))
    if details:
        holder = case[0] if verdict.status == "failed" else ElementTree.SubElement(case, "system-out")
        holder.text = "\n".join(map(safe, details))
    return case
