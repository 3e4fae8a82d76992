"""Repairs the constants that `quantize_weights` stored in a range too narrow for float32 to hold one step of it.

In the mode MIN_FIRST, TensorFlow divides by that step and gives NaN. MIN_COMBINED gives the range's lower end, which is
within 3e-36 of every value that was stored.
"""

import numpy as np

from export_sdk.graph.ir import Graph, Node

_NARROWEST = 255 * float(np.finfo(np.float32).tiny)


def empty_ranges(graph: Graph) -> list[str]:
    return [node.name for node in graph if node.op == "Dequantize" and _gives_nan(graph, node)]


def _gives_nan(graph: Graph, node: Node) -> bool:
    low, high = (graph.value(tensor) for tensor in node.inputs[-2:])
    if node.attr("mode") != "MIN_FIRST" or node.attr("T") not in ("quint8", "qint8") or low is None or high is None:
        return False
    return low.size == high.size == 1 and 0 < high.item() - low.item() < _NARROWEST


def with_lower_ends(graph: Graph, names: list[str]) -> Graph:
    return graph.with_nodes([*graph, *(graph[name].with_attrs(mode="MIN_COMBINED") for name in names)])
