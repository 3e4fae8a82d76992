"""Ops, against the manual's list for the runtime and the release, and the forms of them that its converter matches."""

import functools
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources
from typing import Any

from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.ops import is_channels_first
from export_sdk.qualcomm.findings.grouping import CONVERTER_MANUAL, REPORTS, grouped
from export_sdk.qualcomm.releases import parse_release
from export_sdk.qualcomm.target import Target
from export_sdk.records import Finding

_STRUCTURE = ("Const", "Placeholder", "Identity")
_CUT = "cut it off with --input or --output"


@functools.cache
def _manual() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("ops.toml").read_text("utf-8"))


def op_findings(nodes: Sequence[Node], target: Target) -> list[Finding]:
    """One for each kind of op that the target lacks, or may lack."""
    manual, release = _manual(), target.release
    runtime = "dsp" if target.on_dsp else target.runtime
    added_in = {op: first for first, ops in manual["added_in"].items() for op in ops}
    by_op = defaultdict(list)
    for node in nodes:
        if node.op not in _STRUCTURE:
            by_op[node.op].append(node.name)
    findings = []
    for op, names in by_op.items():
        if op not in manual["documented"]:
            fix = f"The list is incomplete. If the vendor's converter refuses the op, replace it or {_CUT}."
            findings += grouped("warning", names, f"{op} is not documented for the converter", fix, CONVERTER_MANUAL)
        if op in added_in and release < parse_release(added_in[op]):
            reason = f"{op} needs release {added_in[op]} of the SDK, and --sdk is {target.sdk}"
            findings += grouped("blocker", names, reason, f"Use a later SDK, or {_CUT}.", "Qualcomm's release notes")
        if op in manual["missing_on"][runtime]:
            reason = f"{op} has no documented kernel for the {runtime.upper()}"
            fix = f"Use --runtime cpu, replace the op, or {_CUT}."
            # On the HTP the validator knows better than the manual, and the lowering may avoid the op.
            findings += grouped("warning" if runtime == "htp" else "blocker", names, reason, fix, CONVERTER_MANUAL)
    return findings


def _rounds_constant(graph: Graph, node: Node) -> bool:
    return node.op.startswith("FakeQuant") and all(graph.value(name) is not None for name in node.inputs)


def form_findings(graph: Graph, nodes: Sequence[Node]) -> list[Finding]:
    """Documented ops in a form that the converter does not match."""

    def computed(ops: tuple[str, ...], operands: slice) -> list[str]:
        chosen = (node for node in nodes if node.op.startswith(ops))
        return [node.name for node in chosen if any(graph.value(name) is None for name in node.inputs[operands])]

    reason = "A resize to a computed size cannot be converted"
    fix = "Give it a constant size, or pin the size with --const."
    findings = grouped("blocker", computed(("Resize",), slice(1, 2)), reason, fix, REPORTS)

    reason = "A batch norm whose parameters are not constants cannot be converted"
    fix = "Write it as a multiplication and an addition."
    findings += grouped("blocker", computed(("FusedBatchNorm",), slice(1, 5)), reason, fix, REPORTS)

    convolutions = computed(("Conv2D", "Conv3D", "DepthwiseConv2d"), slice(1, 2))
    convolutions = [name for name in convolutions if not _rounds_constant(graph, graph[graph[name].inputs[1]])]
    reason = "The converter expects constant weights, and these convolutions compute theirs"
    findings += grouped("warning", convolutions, reason, f"Pin the weights with --const, or {_CUT}.", CONVERTER_MANUAL)

    slices = [node.name for node in nodes if node.op == "StridedSlice" and node.attr("ellipsis_mask")]
    reason = "The converter does not match a StridedSlice with an ellipsis"
    findings += grouped(
        "warning", slices, reason, "Spell out every axis: x[:, :, :, 0] for x[..., 0].", CONVERTER_MANUAL
    )

    channels_first = [node.name for node in nodes if is_channels_first(node)]
    reason = "The converter expects channels last, and these ops have them first"
    fix = "Build the model with data_format='channels_last'."
    return findings + grouped("warning", channels_first, reason, fix, CONVERTER_MANUAL)
