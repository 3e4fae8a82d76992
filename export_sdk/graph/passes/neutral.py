"""Ops that change nothing go.

    x * 1, x / 1, x + 0, x - 0                        become   x
    a Reshape, Resize or Cast to what x already is    becomes  x
    Transpose(Transpose(x)) in the original order     becomes  x

A bias of zeros stays, because it is a weight that someone may look for.
"""

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.passes.base import Context, Rewrite

_NEUTRAL = {"Mul": 1, "RealDiv": 1, "Div": 1, "Add": 0, "AddV2": 0, "Sub": 0}
_RESIZES = ("ResizeBilinear", "ResizeNearestNeighbor")
_KEEP_ORDER = ops.RESHAPES | {"Pad", "MirrorPad", "Slice", "Tile", "BroadcastTo"}


def remove_neutral(graph: Graph, context: Context) -> Rewrite:
    copies = [context.identity(node, t) for node in graph if (t := _unchanged(graph, context, node)) is not None]
    return Rewrite(graph.with_nodes([*graph, *copies]), [node.name for node in copies])


def _unchanged(graph: Graph, context: Context, node: Node) -> str | None:
    if node.op == "Cast":
        return node.inputs[0] if node.attr("SrcT") == node.attr("DstT") else None
    if node.op == "Transpose":
        inner = graph[node.inputs[0]]
        second, first = graph.value(node.inputs[1]), graph.value(inner.inputs[1]) if inner.op == "Transpose" else None
        undone = first is not None and second is not None and np.array_equal(first[second], np.arange(len(first)))
        return inner.inputs[0] if undone else None
    shape = context.shape(node.name)
    if node.op in _KEEP_ORDER:
        return node.inputs[0] if shape is not None and shape == context.shape(node.inputs[0]) else None
    if node.op in _RESIZES:
        is_same = context.types[node.name] == context.types[node.inputs[0]]
        return node.inputs[0] if shape is not None and is_same else None
    if node.op in _NEUTRAL:
        for side in (1, 0) if node.op == "Mul" or node.op in ops.ADDS else (1,):
            value, tensor = graph.value(node.inputs[side]), node.inputs[1 - side]
            if value is None or value.dtype.kind not in "iuf" or (value.ndim and not _NEUTRAL[node.op]):
                continue
            keeps_shape = shape is not None and shape == context.shape(tensor)
            if (keeps_shape or not value.ndim) and (value == _NEUTRAL[node.op]).all():
                return tensor
    return None
