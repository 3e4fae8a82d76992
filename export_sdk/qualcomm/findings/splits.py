"""What the owner of a split model should know of the host's share."""

from export_sdk.graph import ops
from export_sdk.graph.host_work import has_static_sizes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.partition import Partition
from export_sdk.qualcomm.findings.grouping import STRUCTURE, grouped
from export_sdk.records import Finding

MOST_OF_THE_WORK = 0.5


def split_findings(model: InferenceGraph, split: Partition) -> list[Finding]:
    hosted = (node for node in model.graph if node.op in ops.LINEAR and node.name in split.reasons)
    uncounted = [node.name for node in hosted if not has_static_sizes(model, node)]
    reason = "These layers run on the host, and the shares of the work leave them out, as the data sets their sizes"
    findings = grouped("warning", uncounted, reason, "Pad their input to a fixed size in the model.", STRUCTURE)
    if split.npu_share < MOST_OF_THE_WORK:
        message = f"Only {split.npu_share:.0%} of the work is on the NPU, so it may be no faster than the host alone."
        findings.append(Finding("warning", None, message, "Time it on the device.", STRUCTURE))
    return findings
