"""Outputs that the vendor's converter may lose."""

from collections.abc import Sequence

from export_sdk.graph.inference import InferenceGraph
from export_sdk.qualcomm import releases
from export_sdk.qualcomm.findings.grouping import CONVERTER_MANUAL, grouped
from export_sdk.qualcomm.target import Target
from export_sdk.records import Finding, Part


def last_identity_findings(model: InferenceGraph, parts: Sequence[Part], target: Target) -> list[Finding]:
    """The Identity nodes that no pass could avoid, such as the name of a later result of TopKV2."""
    if target.release >= releases.KEEPS_OUTPUTS:
        return []
    outputs = [end for part in parts if part.runs_on == "npu" for end in part.outputs] if parts else model.outputs
    # A part's output that the whole model lacks is the Identity of a later port.
    names = [end.name for end in outputs if end.name not in model.graph or model.graph[end.name].op == "Identity"]
    reason = f"A converter before {releases.spelt(releases.KEEPS_OUTPUTS)} may drop these outputs' Identity nodes"
    fix = "If so, snpe-dlc-info shows the name that each has instead."
    return grouped("warning", names, reason, fix, CONVERTER_MANUAL)
