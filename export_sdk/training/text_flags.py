"""A flag that is text can take no --const, so each comparison with it becomes a flag of its own.

Equal(mode, "train")   becomes   a boolean placeholder of the same name, with the default that follows from mode's
"""

from collections.abc import Collection

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, placeholder
from export_sdk.graph.shapes.declared import declared_shape


def split_text_flags(graph: Graph, fed: Collection[str]) -> dict[str, str]:
    """Edits the graph, and says in words what each new flag means. Text that is `fed` stays."""
    spoken = {}
    for node in graph:
        if node.op not in ("Equal", "NotEqual") or node.attr("T") != "string" or len(node.inputs) != 2:
            continue
        for first, second in (node.inputs, node.inputs[::-1]):
            source, text = graph[graph.origin(first)], _text(graph, second)
            is_flag = source.op in ops.PLACEHOLDERS and declared_shape(graph, source.name) in ((), None)
            if is_flag and text is not None and source.name not in fed:
                graph.put(_as_flag(graph, node, source, text))
                spoken[node.name] = f"{source.name} is {'not ' if node.op == 'NotEqual' else ''}{text}"
    return spoken


def _text(graph: Graph, tensor: str) -> str | None:
    value = graph.value(tensor)
    if value is None or value.shape or not isinstance(value.item(), bytes):
        return None
    return value.item().decode(errors="replace")


def _as_flag(graph: Graph, comparison: Node, source: Node, text: str) -> Node:
    flag = placeholder(comparison.name, "bool", ())
    default = _text(graph, source.inputs[0]) if source.inputs else None
    if default is None:
        return flag
    value = graph.add_constant(f"{flag.name}/default", np.array((default == text) == (comparison.op == "Equal")))
    return flag.but(op="PlaceholderWithDefault", inputs=(value,))
