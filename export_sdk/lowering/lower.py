"""Lowers a whole graph, a node at a time, and collects every node that has no form."""

from collections.abc import Collection, Mapping
from pathlib import Path

import onnx_ir as ir

from export_sdk.errors import BlockedError, listed
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node, node_of
from export_sdk.graph.tensors import is_numeric
from export_sdk.lowering import arithmetic, fake_quant, layers, movement, patches, pools, products, reductions, resizing
from export_sdk.lowering.builder import Builder, NotLowerable
from export_sdk.lowering.float_rounding import spell_out_rounding
from export_sdk.lowering.fusions.order import fuse
from export_sdk.lowering.general import lower_with_tf2onnx
from export_sdk.lowering.onnx_graph import to_bytes
from export_sdk.records import Progress, silent
from export_sdk.system.progress import tracked

RULES = {
    op: rule
    for kind in (arithmetic, fake_quant, layers, movement, patches, pools, products, reductions, resizing)
    for op, rule in kind.RULES.items()
}


class NodesRefused(BlockedError):
    """A refusal of TensorFlow nodes that stand in the way of a DLC: `reasons` has why, and `judge` who says so."""

    def __init__(self, reasons: Mapping[str, str], judge: str = "the lowering to ONNX") -> None:
        super().__init__(f"No DLC can be written: {judge} refuses {listed(list(reasons))}.", "`check` has the fix.")
        self.reasons = reasons
        self.judge = judge


def _unfit(b: Builder, tensor: str) -> str:
    """Why no DLC can hold this tensor, or nothing."""
    try:
        b.shape(tensor)
    except NotLowerable:
        return "the size of its result depends on the data"
    dtype = b.dtype(tensor)
    return "" if is_numeric(dtype) and not dtype.startswith("complex") else f"its result has the type {dtype}"


def _lower_node(b: Builder, node: Node) -> None:
    if reason := _unfit(b, node.name):
        raise NotLowerable(reason)
    if node.op not in ("Const", "Placeholder"):
        b.begin(node.name)
        results = RULES[node.op](b, node) if node.op in RULES else None
        if results is None:
            results = lower_with_tf2onnx(b, node)
        b.finish([results] if isinstance(results, ir.Value) else results)


def _lower_nodes(b: Builder, left_out: set[str], progress: Progress = silent) -> dict[str, str]:
    """Why each node has no form. Those join `left_out`, as do their readers that are left with no usable input."""
    reasons = {}
    for node in tracked(b.graph, len(b.graph), "Lowering nodes", progress):
        if node.name in left_out or node.name in b.absorbed:
            continue
        if any(node_of(tensor) in left_out and _unfit(b, tensor) for tensor in node.inputs):
            left_out.add(node.name)
            continue
        try:
            _lower_node(b, node)
        except NotLowerable as refusal:
            reasons[node.name] = str(refusal)
            left_out.add(node.name)
    return reasons


def lower(
    model: InferenceGraph, guarded: Collection[str] = (), fusing: bool = True, progress: Progress = silent
) -> ir.Model:
    """The model as ONNX. The nodes named in `guarded` take the forms that qualcomm/guards.py describes.

    Without `fusing`, what the model spells out in several ops stays so.
    """
    b = Builder(model, guarded)
    if reasons := _lower_nodes(b, set(), progress):
        raise NodesRefused(reasons)
    lowered = b.to_model([entry.name for entry in model.inputs], list(dict.fromkeys(o.name for o in model.outputs)))
    if fusing:
        fuse(lowered)
    spell_out_rounding(lowered)
    return lowered


def lower_in_part(model: InferenceGraph, without: Collection[str]) -> tuple[ir.Model, dict[str, str]]:
    """All that can be lowered, with inputs and outputs around each gap, and why the nodes in the gaps cannot."""
    b, left_out = Builder(model), set(without)
    reasons = _lower_nodes(b, left_out)
    read = [tensor for node in model.graph if node.name not in left_out for tensor in node.inputs]
    given = [tensor for tensor in read if node_of(tensor) in left_out or model.graph[tensor].op == "Placeholder"]
    wanted = [tensor for node in model.graph if node.name in left_out for tensor in node.inputs]
    made = [tensor for tensor in (*wanted, *(output.name for output in model.outputs)) if tensor in b.results]
    lowered = b.to_model(list(dict.fromkeys(given)), list(dict.fromkeys(made)))
    spell_out_rounding(lowered)
    return lowered, reasons


def write_onnx(
    model: InferenceGraph, path: Path, guarded: Collection[str] = (), fusing: bool = True, progress: Progress = silent
) -> ir.Model:
    """Returns the graph too: the file lacks its links."""
    lowered = lower(model, guarded, fusing, progress)
    path.write_bytes(to_bytes(lowered))
    return lowered
