"""The split that an export would make, as far as the graph and the validator show it without a run."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.host.lower import lower_host
from export_sdk.lowering.lower import NodesRefused
from export_sdk.pipeline.part_files import describe_parts
from export_sdk.qualcomm.findings.splits import split_findings
from export_sdk.qualcomm.placement import Placement, refused_nodes
from export_sdk.qualcomm.target import Target
from export_sdk.qualcomm.validator import all_refusals, refusal_findings
from export_sdk.records import Finding, Part


@dataclass(frozen=True)
class Outlook:
    """`findings` are the refusals of both sides, of which those `on_host` do not count; `warnings` are the split's."""

    findings: Sequence[Finding]
    on_host: Set[str] = frozenset()
    parts: tuple[Part, ...] = ()
    warnings: Sequence[Finding] = ()


def foresee(model: InferenceGraph, target: Target) -> Outlook:
    placement, findings = Placement(model, target), all_refusals(model, target)
    refused = {name: reason for name, reason in refused_nodes(findings).items() if name not in placement.structural}
    if split := placement.split(refused):
        try:
            lower_host(model, split.host_nodes)
        except NodesRefused as refusal:
            placement.strand(refusal.reasons)
            unheard = {name: reason for name, reason in refusal.reasons.items() if name not in refused}
            findings = [*refusal_findings(model, NodesRefused(unheard, refusal.judge), target), *findings]
        else:
            parts = tuple(part for part, _ in describe_parts(model, split))
            return Outlook(findings, split.host_nodes, parts, split_findings(model, split))
    return Outlook(findings, placement.hostable)
