"""An output that is a piece of a Split, SplitV or Unpack is cut out by a node of its own.

    x -> Split -> :1 -> Identity "y"   becomes   x -> StridedSlice "y"

The vendor's commands name nodes, and a converter may drop a last Identity.
"""

from typing import Any

import numpy as np

from export_sdk.graph.ir import Graph, Node, make_node, split_port, tensor_name
from export_sdk.graph.passes.base import Context, Rewrite

# The place of the tensor that each op cuts.
_OPERAND = {"Split": 1, "SplitV": 0, "Unpack": 0}
_MAX_RANK = 5


def slice_last_splits(graph: Graph, context: Context) -> Rewrite:
    result = graph.copy()
    copies = [node for name in context.outputs if (node := graph[name]).op == "Identity" and not node.controls]
    return Rewrite(result, [node.name for node in copies if _slice(result, node, context)])


def _axis(graph: Graph, split: Node) -> int | None:
    if split.op == "Unpack":
        return int(split.attr("axis", 0))
    value = graph.value(split.inputs[0 if split.op == "Split" else 2])
    return None if value is None else int(value.item())


def _slice(graph: Graph, output: Node, context: Context) -> bool:
    name, port = split_port(output.inputs[0])
    split = graph[name]
    if split.op not in _OPERAND or split.controls:
        return False
    whole = split.inputs[_OPERAND[split.op]]
    shape, axis = context.shape(whole), _axis(graph, split)
    pieces = [piece for index in range(port + 1) if (piece := context.shape(tensor_name(name, index))) is not None]
    if shape is None or axis is None or len(shape) > _MAX_RANK or len(pieces) <= port:
        return False
    axis %= len(shape)
    unpacks = split.op == "Unpack"
    sizes = [1 if unpacks else piece[axis] for piece in pieces]
    begin, end = np.zeros(len(shape), np.int32), np.array(shape, np.int32)
    begin[axis], end[axis] = sum(sizes[:-1]), sum(sizes)
    bounds = {"begin": begin, "end": end, "strides": np.ones_like(begin)}
    operands = [graph.add_constant(f"{output.name}/{key}", value) for key, value in bounds.items()]
    masks: dict[str, Any] = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask"), 0)
    masks["shrink_axis_mask"] = 1 << axis if unpacks else 0
    graph.put(
        make_node(output.name, "StridedSlice", [whole, *operands], T=split.attrs["T"], Index=begin.dtype, **masks)
    )
    return True
