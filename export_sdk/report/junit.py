"""The verdicts as JUnit XML, for a CI server."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from export_sdk.bundle.batch_entry import BatchEntry
from export_sdk.bundle.deployable import deployable
from export_sdk.bundle.manifest import Manifest
from export_sdk.errors import InputError
from export_sdk.parity.verdict import describe
from export_sdk.records import Check, Hop
from export_sdk.report.wording import vendor_check
from export_sdk.system.text import safe

_SUITE = "export_sdk"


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
    verdicts: list[Hop | Check] = [*hops, *checks]
    _write(path, {_SUITE: [_case(verdict, _SUITE) for verdict in verdicts]})


def export_checks(manifest: Manifest) -> list[Check]:
    """The cases of a bundle beside its hops."""
    vendor = [vendor_check(manifest.vendor)] if manifest.vendor else []
    return [*manifest.checks, *vendor, deployable(manifest)]


def write_batch_junit(path: Path, entries: Sequence[BatchEntry]) -> None:
    """One suite for each bundle. One that was not made, or not yet, is an error."""
    _write(path, {entry.name: _batch_cases(entry) for entry in entries})


def _batch_cases(entry: BatchEntry) -> list[ElementTree.Element]:
    # CI servers group by the class name, and take its dots for packages.
    suite = ".".join([_SUITE, *(part.replace(".", "_") for part in entry.name.split("/"))])
    if manifest := entry.manifest:
        verdicts: list[Hop | Check] = [*manifest.parity, *export_checks(manifest)]
        return [_case(verdict, suite) for verdict in verdicts]
    case = ElementTree.Element("testcase", classname=safe(suite), name="export", time="0.000")
    ElementTree.SubElement(case, "error", message=" ".join(map(safe, entry.error.splitlines())))
    return [case]


def _totals(name: str, cases: Sequence[ElementTree.Element]) -> dict[str, str]:
    counts = Counter(outcome.tag for case in cases for outcome in case)
    return {
        "name": safe(name),
        "tests": str(len(cases)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
        "time": f"{sum(float(case.attrib['time']) for case in cases):.3f}",
    }


def _write(path: Path, cases_by_suite: Mapping[str, Sequence[ElementTree.Element]]) -> None:
    check_destination(path)
    every_case = [case for cases in cases_by_suite.values() for case in cases]
    suites = ElementTree.Element("testsuites", _totals(_SUITE, every_case))
    for name, cases in cases_by_suite.items():
        ElementTree.SubElement(suites, "testsuite", _totals(name, cases)).extend(cases)
    ElementTree.indent(suites)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True))
    except OSError as error:
        raise InputError(f"Cannot write --junit {path}: {error.strerror}.", "Choose another file.") from error


def _case(verdict: Hop | Check, suite: str) -> ElementTree.Element:
    kind, seconds, details = "checks", 0.0, []
    if isinstance(verdict, Hop):
        kind, seconds, details = "parity", verdict.seconds, [describe(output) for output in verdict.outputs]
        details += [f"Pass mark: {verdict.mark}"] if verdict.mark else []
        if verdict.first_divergence:
            details.append(f"{verdict.blamed_as.capitalize()}: {verdict.first_divergence}")
    attributes = {"classname": safe(f"{suite}.{kind}"), "name": safe(verdict.name), "time": f"{seconds:.3f}"}
    case = ElementTree.Element("testcase", attributes)
    if verdict.status != "passed":
        tag = "failure" if verdict.status == "failed" else "skipped"
        ElementTree.SubElement(case, tag, message=safe(verdict.reason))
    if details:
        holder = case[0] if verdict.status == "failed" else ElementTree.SubElement(case, "system-out")
        holder.text = "\n".join(map(safe, details))
    return case
