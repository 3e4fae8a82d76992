"""Loops and branches, each as one finding however many nodes it has."""

from collections import defaultdict

from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.qualcomm.findings.grouping import REPORTS
from export_sdk.records import Finding

_CONTAINERS = ("TensorArray", "TensorList", "EmptyTensorList")


def loop_findings(graph: Graph) -> list[Finding]:
    """One for each outermost loop, with its body and the TensorArrays around it."""
    findings = []
    for frame, members in _loops(graph).items():
        anchor = next((node for node in members if node.op == "LoopCond"), members[0])
        message = (
            f"The while loop {frame.removesuffix('/while_context').rstrip('/')!r} ({len(members)} nodes) cannot be "
            "converted: a DLC has no control flow."
        )
        fix = "Unroll it (unroll=True in Keras, static_rnn in TF1), or export one step and loop in the app."
        findings.append(Finding("blocker", anchor.name, message, fix, REPORTS, tuple(node.name for node in members)))
    return findings


def _loops(graph: Graph) -> dict[str, list[Node]]:
    owners = {node.name: node.name for node in graph if node.op in ("While", "StatelessWhile")}
    if any(node.op == "Enter" for node in graph):
        depths: dict[str, int] = {}
        for node in graph.ordered():
            inside = [name for name in (*map(node_of, node.inputs), *node.controls) if depths.get(name)]
            if inside or node.op == "Enter":
                owners[node.name] = owners[inside[0]] if inside else node.attr("frame_name", node.name)
                depths[node.name] = (depths[inside[0]] if inside else 0) + {"Enter": 1, "Exit": -1}.get(node.op, 0)
    if not owners:
        return {}
    readers = graph.consumers()
    pending = list(owners)
    while pending:
        name = pending.pop()
        for other in (*map(graph.__getitem__, graph[name].inputs), *readers[name]):
            if other.name not in owners and other.op.startswith(_CONTAINERS):
                owners[other.name] = owners[name]
                pending.append(other.name)
    loops = defaultdict(list)
    for node in graph:
        if node.name in owners:
            loops[owners[node.name]].append(node)
    return loops


def branch_findings(graph: Graph, in_loops: set[str]) -> list[Finding]:
    """One for each condition that the data decides."""
    conditions: dict[str, str] = {}
    if any(node.op in ("Switch", "If", "StatelessIf", "Case", "StatelessCase") for node in graph):
        within: dict[str, str] = {}
        for node in graph.ordered():
            if node.name in in_loops:
                continue
            outer = next((within[n] for n in (*map(node_of, node.inputs), *node.controls) if n in within), None)
            if node.op == "Switch":
                conditions[node.name] = within[node.name] = outer or graph.origin(node.inputs[1])
            elif node.op.removeprefix("Stateless") in ("If", "Case"):
                conditions[node.name] = graph.origin(node.inputs[0])
            elif outer and node.op == "Merge":
                conditions[node.name] = outer
            elif outer:
                within[node.name] = outer
    members = defaultdict(list)
    for name, condition in conditions.items():
        members[condition].append(name)
    fix = "Pin the condition with --const, or compute both branches and choose with tf.where."
    return [
        Finding(
            "blocker",
            names[0],
            f"The branch on {condition!r} cannot be converted: a DLC has no control flow.",
            fix,
            REPORTS,
            tuple(names),
        )
        for condition, names in members.items()
    ]


def shape_arithmetic_after(model: InferenceGraph, control_flow: set[str]) -> set[str]:
    """The nodes that would have been folded away if the control flow did not hide the sizes."""
    if not control_flow:
        return set()
    inputs = (endpoint.name for endpoint in model.inputs)
    return model.graph.downstream(control_flow) - model.graph.downstream(
        inputs, ops.SHAPE_READERS | {"TensorArraySizeV3"}
    )
