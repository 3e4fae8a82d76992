"""Lets the reference run NCHW ops, for which TensorFlow has no CPU kernels.

Each such op runs on its own between two Transposes. This shares no code with the pass that it helps to judge.
"""

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, make_node, node_of

_LAYOUTS = {"NCHW": "NHWC", "NCDHW": "NDHWC", "CHANNELS_FIRST": "CHANNELS_LAST"}
_RUN_ANYWHERE = ops.FUSED_BATCH_NORMS | {"BiasAdd"}


def runnable_on_cpu(graph: Graph) -> Graph:
    result = graph.copy()
    for node in graph:
        if ops.is_channels_first(node) and node.op not in _RUN_ANYWHERE:
            _wrap(result, node)
    return result


def _wrap(graph: Graph, node: Node) -> None:
    rank = len(node.attr("strides") or "NCHW")
    inputs, data = list(node.inputs), 2 if "Backprop" in node.op else 0

    def last(items: list[int], width: int = 1) -> list[int]:
        return items[:width] + items[2 * width :] + items[width : 2 * width]

    def fixed(values: object) -> str:
        return graph.add_constant(f"{node.name}/order", np.array(values, np.int32), (node_of(node.inputs[data]),))

    forth, back = fixed(last(list(range(rank)))), fixed([0, rank - 1, *range(1, rank - 1)])
    inputs[data] = graph.add(f"{node.name}/input", "Transpose", [inputs[data], forth], T=node.attrs["T"])
    if data:
        integer = np.dtype("int32")
        inputs[0] = graph.add(f"{node.name}/sizes", "Gather", [inputs[0], forth], Tparams=integer, Tindices=integer)
    widths = {"strides": 1, "ksize": 1, "dilations": 1, "explicit_paddings": 2}
    attrs = {key: last(node.attr(key), width) for key, width in widths.items() if node.attr(key)}
    inner = node.but(name=graph.free_name(f"{node.name}/inner"), inputs=tuple(inputs))
    graph.put(inner.with_attrs(data_format=_LAYOUTS[node.attr("data_format")], **attrs))
    graph.put(make_node(node.name, "Transpose", [inner.name, back], T=node.attrs["T"]))
