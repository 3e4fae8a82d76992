"""Tries tf2onnx's form of each op of open sizes, or in a branch, against TensorFlow.

The samples cannot be relied on for that: they may never take a branch, or never leave a list empty.
"""

from collections.abc import Iterator

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.extract import computed_nodes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node, constant, placeholder, with_port
from export_sdk.lowering.builder import NotLowerable
from export_sdk.lowering.general import ALONE, convert, prove
from export_sdk.lowering.host.exact_forms import with_exact_forms
from export_sdk.records import Arrays

# These only move values. Made-up operands would be sizes that no model computes.
_MOVING = ops.RESHAPES | {"BroadcastTo", "ConcatV2", "Fill", "Identity", "Pack", "Pad", "Range", "Shape", "Slice"}
_MOVING |= {"StridedSlice", "Tile", "TopKV2", "Transpose", "Unpack"}
_CONTROL = ("Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch", "TensorArray", "TensorList", "Empty")
# The size of each open axis, and the integers to draw from. TensorFlow refuses some, such as a divisor of 0.
_TRIALS = ((1, (1,)), (3, (0, 1)), (5, (-3, -2, -1, 1, 2, 3)), (0, (1,)))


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
    operands = {f"operand{index}": tensor for index, tensor in enumerate(node.inputs)}
    graph = model.graph.with_nodes([node.but(name=ALONE, inputs=tuple(operands), controls=())])
    fed = []
    for name, tensor in operands.items():
        kind = model.types.get(tensor)
        if (value := model.graph.value(tensor)) is not None:
            graph.put(constant(name, value))
        elif kind:
            graph.put(placeholder(name, kind.dtype, (None,) if kind.shape is None else kind.shape))
            fed.append(name)
    try:
        form = convert(graph, list(map(with_port, fed)), rewriters=[with_exact_forms])
    except NotLowerable:
        return ""  # It has a form only among its neighbours.
    try:
        for feed in _feeds(graph, fed):
            prove(graph, form, feed)
    except NotLowerable as refusal:
        return str(refusal)
    return ""


def _feeds(graph: Graph, names: list[str]) -> Iterator[Arrays]:
    random = np.random.default_rng(0)

    def drawn(node: Node, size: int, integers: tuple[int, ...]) -> np.ndarray:
        shape = [size if known is None else known for known in node.attr("shape")]
        dtype = node.attr("dtype")
        values = random.uniform(-2, 2, shape) if "float" in dtype else random.choice(integers, shape)
        return np.asarray(values).astype(dtype)

    for size, integers in _TRIALS:
        yield {with_port(name): drawn(graph[name], size, integers) for name in names}
