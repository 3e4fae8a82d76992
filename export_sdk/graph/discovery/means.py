"""Tells the means over axis 0 apart: a batch's statistics, and averages over flips, crops or models."""

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of

_ON_THE_WAY = ops.READS | ops.RESHAPES | ops.MERGES | ops.SELECTS | ops.ADDS | ops.DIVISIONS | {"Mul", "Cast"}
_NORMALISING = ("Sub", "SquaredDifference", "Sqrt", "Rsqrt", "Pow")
_MAX_STEPS = 12


def reduces_first_axis(graph: Graph, node: Node) -> bool:
    axes = graph.value(node.inputs[1]) if node.op in ("Mean", "Sum") and len(node.inputs) == 2 else None
    return axes is not None and axes.dtype.kind == "i" and 0 in axes


def batch_statistics(graph: Graph) -> set[str]:
    """The training batch norms, and the means over a batch that centre or scale something."""
    means = [node.name for node in graph if reduces_first_axis(graph, node) and not _is_stack(graph, node.inputs[0])]
    normalising = _normalising(graph) if means else set()
    return {node.name for node in graph if ops.is_training_batch_norm(node)} | normalising.intersection(means)


def _normalising(graph: Graph) -> set[str]:
    """The nodes that a few steps of plain arithmetic lead from to a difference or a root."""
    latest = {node_of(tensor) for node in graph if node.op in _NORMALISING for tensor in node.inputs}
    found = set(latest)
    for _ in range(_MAX_STEPS):
        latest = {node_of(t) for name in latest if graph[name].op in _ON_THE_WAY for t in graph[name].inputs} - found
        found |= latest
    return found


def _is_stack(graph: Graph, tensor: str) -> bool:
    node = graph[graph.origin(tensor, ops.READS | ops.RESHAPES)]
    if node.op not in ("Pack", "ConcatV2", "Concat") or not node.inputs:
        return False
    axis = node.attr("axis", 0) if node.op == "Pack" else graph.value(node.inputs[0 if node.op == "Concat" else -1])
    return axis is not None and bool(np.all(axis == 0))
