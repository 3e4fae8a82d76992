"""Lowers a whole graph, a node at a time, and collects every node that has no form."""

from collections.abc import Collection, Mapping
from pathlib import Path

import onnx

from export_sdk.errors import BlockedError, listed
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node
from export_sdk.qualcomm.lowering import arithmetic, layers, movement
from export_sdk.qualcomm.lowering.builder import Builder, NotLowerable
from export_sdk.qualcomm.lowering.general import lower_with_tf2onnx

_RULES = {**arithmetic.RULES, **layers.RULES, **movement.RULES}


class LoweringError(BlockedError):
    """`reasons` says, for each TensorFlow node that cannot be lowered, why not."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        super().__init__(f"No ONNX graph can be made, because of {listed(list(reasons))}.", "Run `check` for the fix.")
        self.reasons = reasons


def _lower_node(b: Builder, node: Node) -> None:
    b.begin(node.name)
    results = _RULES[node.op](b, node) if node.op in _RULES else None
    if results is None:
        results = lower_with_tf2onnx(b, node)
    b.finish([results] if isinstance(results, str) else results)


def lower(model: InferenceGraph, guarded: Collection[str] = ()) -> onnx.ModelProto:
    """The model as ONNX. The convolutions named in `guarded` read their input through a Clip that changes nothing."""
    b = Builder(model, guarded)
    reasons = {}
    for node in model.graph:
        if node.op not in ("Const", "Placeholder") and node.name not in b.absorbed:
            try:
                _lower_node(b, node)
            except NotLowerable as refusal:
                reasons[node.name] = str(refusal)
    if reasons:
        raise LoweringError(reasons)
    return b.to_model()


def write_onnx(model: InferenceGraph, path: Path, guarded: Collection[str] = ()) -> None:
    path.write_bytes(lower(model, guarded).SerializeToString())
