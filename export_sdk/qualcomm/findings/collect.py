"""Every finding for a model and a target, the gravest first."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set

from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node
from export_sdk.qualcomm.findings import fp16
from export_sdk.qualcomm.findings.chip import description_findings, release_findings, width_findings
from export_sdk.qualcomm.findings.control_flow import branch_findings, loop_findings, shape_arithmetic_after
from export_sdk.qualcomm.findings.cuts import largest_cut
from export_sdk.qualcomm.findings.host_ops import host_op_findings
from export_sdk.qualcomm.findings.ops import form_findings, op_findings
from export_sdk.qualcomm.findings.tensors import tensor_findings
from export_sdk.qualcomm.target import Target
from export_sdk.records import Finding, gravest_first


def target_findings(
    model: InferenceGraph,
    samples: Samples | None,
    target: Target,
    *,
    refused: Sequence[Finding] = (),
    source: Graph | None = None,
    on_host: Set[str] = frozenset(),
    precisions: Collection[str] = (),
    peaks: Mapping[str, float] | None = None,
) -> list[Finding]:
    """What the manuals say against this model, what leaves fp16's range, and the cut that avoids the blockers.

    Activations are measured only on `samples`, unless their `peaks` on those are known.
    `refused` are the validator's findings: they join the list unless it blocks their nodes already.
    With `source`, the graph before the rewrites, a cut names only tensors of that graph.
    Nothing is held against the nodes `on_host`. `precisions` are those that quantising gave the layers.
    """
    graph = model.graph
    # Constants that only the host reads are the host's too.
    readers = graph.consumers()
    hosted = {name for name, nodes in readers.items() if graph[name].op == "Const" and _names(nodes) <= on_host}
    hosted |= on_host
    loops = [loop for loop in loop_findings(model) if loop.node not in hosted]
    in_loops = _nodes(loops)
    branches = branch_findings(graph, in_loops | hosted)
    control_flow = in_loops | _nodes(branches)
    elsewhere = control_flow | hosted
    host = host_op_findings(model, [node for node in graph if node.name not in elsewhere])
    symptoms = shape_arithmetic_after(model, control_flow)
    explained = elsewhere | symptoms | _nodes(host)
    rest = [node for node in graph if node.name not in explained]

    findings = [*fp16.chip_findings(target), *host, *loops, *branches]
    findings += [*release_findings(target), *width_findings(target, precisions), *description_findings(target)]
    findings += [*op_findings(rest, target), *form_findings(graph, rest), *tensor_findings(model, explained, target)]
    blocked = _blocked(findings) | symptoms | hosted
    findings += [finding for finding in refused if not (_nodes([finding]) and _nodes([finding]) <= blocked)]
    if target.runtime != "cpu" and not target.quantised:
        findings += fp16.weight_findings(graph, hosted)
        if samples is not None:
            switches = [name for name in _nodes(branches) if graph[name].op == "Switch"]
            unmeasured = hosted | in_loops | graph.downstream(switches, ("Merge",))
            findings += fp16.activation_findings(model, samples, unmeasured, peaks)

    # Where a blocker lies in the middle, the head and the tail are still worth cutting off.
    unwanted = {name for name in _blocked(findings) | _nodes(host) if name in graph.nodes}
    attempts = (unwanted, unwanted - control_flow, _nodes(host))
    cuts = (largest_cut(model, nodes, unwanted, source, lambda tensor: model.types[tensor].shape) for nodes in attempts)
    # No option can name the tensors of the state, which a cut would have to.
    if not model.state and (cut := next(filter(None, cuts), None)):
        findings.append(cut.finding(cut.kept.isdisjoint(unwanted)))
    return gravest_first(findings)


def _names(nodes: Iterable[Node]) -> set[str]:
    return {node.name for node in nodes}


def _nodes(findings: Iterable[Finding]) -> set[str]:
    return {name for finding in findings for name in (finding.node, *finding.nodes) if name is not None}


def _blocked(findings: Iterable[Finding]) -> set[str]:
    return _nodes(finding for finding in findings if finding.severity == "blocker")
