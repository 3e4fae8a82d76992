"""Tries tf2onnx's form of each op of open sizes, or in a branch, against TensorFlow.

The samples cannot be relied on for that: they may never take a branch, or never leave a list empty.
"""

from export_sdk.graph import ops
from export_sdk.graph.extract import computed_nodes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node
from export_sdk.lowering.bounds import TooLarge, check_built, check_foreseen
from export_sdk.lowering.builder import NotLowerable
from export_sdk.lowering.general import convert
from export_sdk.lowering.host.exact_forms import with_exact_forms
from export_sdk.lowering.trial import alone, fed_tensors, prove

# These only move values. Made-up operands would be sizes that no model computes.
_MOVING = ops.RESHAPES | {"BroadcastTo", "ConcatV2", "Fill", "Identity", "Pack", "Pad", "Range", "Shape", "Slice"}
_MOVING |= {"StridedSlice", "Tile", "TopKV2", "Transpose", "Unpack"}
_CONTROL = ("Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch", "TensorArray", "TensorList", "Empty")
# The size of each open axis, and the integers to draw from. TensorFlow refuses some, such as a divisor of 0.
_TRIALS = ((1, (1,)), (3, (0, 1)), (5, (-3, -2, -1, 1, 2, 3)), (0, (1,)))


def oversized_nodes(model: InferenceGraph) -> dict[str, str]:
    """Those that tf2onnx must not be given at all, with the reason for each."""
    reasons = {}
    for name in computed_nodes(model):
        try:
            check_foreseen(model, model.graph[name])
        except TooLarge as refusal:
            reasons[name] = str(refusal)
    return reasons


def inexact_nodes(model: InferenceGraph) -> dict[str, str]:
    """With the reason for each. One node stands for all with its op, settings and types of operands."""
    reasons, verdicts = {}, dict[str, str]()
    for node in map(model.graph.__getitem__, computed_nodes(model)):
        if node.op in _MOVING or node.op.startswith(_CONTROL):
            continue
        values = (model.graph.value(tensor) for tensor in node.inputs)
        settings = [value.tolist() for value in values if value is not None and value.dtype.kind == "i"]
        kind = repr((node.op, node.attrs, settings, *map(model.types.get, node.inputs)))
        if kind not in verdicts:
            verdicts[kind] = _fault(model, node)
        if verdicts[kind]:
            reasons[node.name] = verdicts[kind]
    return reasons


def _fault(model: InferenceGraph, node: Node) -> str:
    graph = alone(model, node)
    try:
        form = convert(graph, fed_tensors(graph), rewriters=[with_exact_forms])
    except NotLowerable:
        return ""  # It has a form only among its neighbours.
    try:
        check_built(graph, form)
        for open_size, integers in _TRIALS:
            prove(graph, form, open_size, integers)
    except NotLowerable as refusal:
        return str(refusal)
    return ""
