"""Refuses the normalisations that still mix the samples of a batch. Only a graph with static shapes shows them."""

from collections.abc import Mapping

import numpy as np

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.passes.base import Context
from export_sdk.training.moving_statistics import BATCH_NORM_FIX

_STATISTICS = ops.BINARY | ops.RESHAPES | {"Square", "Relu", "Cast", "Sqrt", "Rsqrt", "Mean"}
_MAX_STEPS_TO_ROOT = 8


def refuse_batch_statistics(graph: Graph, context: Context, batch: int) -> None:
    readers = graph.consumers()
    mixing = [
        node.name
        for node in graph
        if (ops.is_training_batch_norm(node) and not _has_batch_in_channels(graph, node))
        or (node.op in ("Mean", "Sum") and _is_batch_spread(graph, node, context, batch, readers))
    ]
    if mixing:
        where = listed(mixing, 4)
        cause = f"Batch norm has training baked in at {where}, and the graph has no moving statistics for it."
        raise InputError(cause, BATCH_NORM_FIX)


def row_means(graph: Graph, context: Context, rows: int) -> list[str]:
    """The nodes that may average over the rows of axis 0, as a statistic of the batch does."""
    return [
        node.name
        for node in graph
        if ops.is_training_batch_norm(node) or (node.op in ("Mean", "Sum") and _spans_rows(graph, node, context, rows))
    ]


def _spans_rows(graph: Graph, node: Node, context: Context, rows: int) -> bool:
    axes, shape = graph.value(node.inputs[1]), context.shape(node.inputs[0])
    return axes is not None and shape is not None and shape[:1] == (rows,) and not (axes % len(shape)).all()


def _has_batch_in_channels(graph: Graph, node: Node) -> bool:
    """Layer norm reshapes to [1, samples, features, 1], and scales afterwards."""
    source, scale = graph[node.inputs[0]], graph.value(node.inputs[1])
    if source.op not in ("Reshape", "Transpose") or scale is None or not (scale == 1).all():
        return False
    layout = graph.value(source.inputs[1])
    if layout is None or source.op == "Transpose":
        return layout is not None and layout[0] != 0
    return bool(layout[0] == 1 and node.attr("data_format") == "NCHW")


def _is_batch_spread(graph: Graph, node: Node, context: Context, batch: int, readers: Mapping[str, list[Node]]) -> bool:
    """Whether this reduces over the batch, channel by channel, on the way to a square root."""
    axes, shape = graph.value(node.inputs[1]), context.shape(node.inputs[0])
    if axes is None or not shape or shape[0] != batch or (axes % len(shape)).all() or axes.size == len(shape):
        return False
    reached = [node]
    for _ in range(_MAX_STEPS_TO_ROOT):
        reached = list({r.name: r for one in reached for r in readers[one.name] if r.op in _STATISTICS}.values())
        if any(one.op in ("Sqrt", "Rsqrt") or (one.op == "Pow" and _is_root(graph, one)) for one in reached):
            return True
    return False


def _is_root(graph: Graph, power: Node) -> bool:
    exponent = graph.value(power.inputs[1])
    return exponent is not None and bool((np.abs(exponent) == 0.5).all())
