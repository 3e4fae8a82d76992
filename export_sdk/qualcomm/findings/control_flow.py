"""Loops and branches, each as one finding however many nodes it has."""

from collections import defaultdict

from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.loops import find_loops
from export_sdk.qualcomm.findings.grouping import REPORTS
from export_sdk.records import Finding

_CONTAINERS = ("TensorArray", "TensorList", "EmptyTensorList")


def loop_findings(model: InferenceGraph) -> list[Finding]:
    """One for each outermost loop, with its body and the TensorArrays around it."""
    findings = []
    for frame, members in _loops(model.graph).items():
        anchor = next((node for node in members if node.op == "LoopCond"), members[0])
        name = frame.removesuffix("/while_context").rstrip("/")
        message = f"The while loop {name!r} ({len(members)} nodes) cannot be converted: a DLC has no control flow."
        fix = "Leave out --loops keep, and it is unrolled if the shapes bound its steps."
        if model.why_loops_stay:
            message += f" Nothing was unrolled, because {model.why_loops_stay}."
            fix = "Cut the loop off with --input or --output, and run it in the app. "
            fix += "A long sequence through a causal recurrent model can go a few steps a call, with --stream."
        findings.append(Finding("blocker", anchor.name, message, fix, REPORTS, tuple(node.name for node in members)))
    return findings


def _loops(graph: Graph) -> dict[str, list[Node]]:
    owners = {node.name: node.name for node in graph if node.op in ("While", "StatelessWhile")}
    for loop in find_loops(graph):
        if not loop.outer_frames:
            owners |= {node.name: loop.frame for node in loop.members}
    readers = graph.consumers()
    pending = [node.name for node in graph if node.name in owners]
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
    members = defaultdict(list)
    within: dict[str, str] = {}
    for node in graph.ordered():
        if node.name in in_loops:
            continue
        outer = next((within[name] for name in node.predecessors if name in within), None)
        if node.op == "Switch":
            within[node.name] = outer or graph.origin(node.inputs[1])
            members[within[node.name]].append(node.name)
        elif node.op.removeprefix("Stateless") in ("If", "Case"):
            members[graph.origin(node.inputs[0])].append(node.name)
        elif outer and node.op == "Merge":
            members[outer].append(node.name)
        elif outer:
            within[node.name] = outer
    findings = []
    for condition, names in members.items():
        message = f"The branch on {condition!r} cannot be converted: a DLC has no control flow."
        fix = "Pin the condition with --const, or compute both branches and choose with tf.where."
        findings.append(Finding("blocker", names[0], message, fix, REPORTS, tuple(names)))
    return findings


def shape_arithmetic_after(model: InferenceGraph, control_flow: set[str]) -> set[str]:
    """The nodes that would have been folded away if the control flow did not hide the sizes."""
    inputs = (endpoint.name for endpoint in model.inputs)
    carrying_data = model.graph.downstream(inputs, not_through=ops.SHAPE_READERS | {"TensorArraySizeV3"})
    return model.graph.downstream(control_flow) - carrying_data
