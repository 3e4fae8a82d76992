"""One finding for many nodes with the same fault."""

from collections.abc import Sequence

from export_sdk.errors import listed
from export_sdk.records import Finding, Severity

MANUAL = "Qualcomm's manual (SDK 2.25)"
CONVERTER_MANUAL = "the manual of Qualcomm's converter (SDK 2.25)"
STRUCTURE = "the graph's structure"
REPORTS = "users' reports of Qualcomm's converter"


def concerns_converter(finding: Finding) -> bool:
    """Whether this is a doubt about the vendor's route, which says nothing of a DLC that is written here."""
    return finding.severity == "warning" and finding.evidence in (CONVERTER_MANUAL, REPORTS)


def grouped(severity: Severity, nodes: Sequence[str], reason: str, fix: str, evidence: str) -> list[Finding]:
    """The finding that names all these nodes, or nothing if there are none."""
    nodes = list(dict.fromkeys(nodes))
    if not nodes:
        return []
    return [Finding(severity, nodes[0], f"{reason}: {listed(nodes, 4)}.", fix, evidence, tuple(nodes))]
