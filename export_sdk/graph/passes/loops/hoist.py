"""The product of each step's input with the same weights is taken once, for all steps.

    Unpack(x) -> MatMul(w), once a step   becomes   MatMul(x, w) -> Unpack
    Pack(steps)[-1]                       becomes   the last step

A convolution moves alike, and so does the bias after either.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from export_sdk.graph.ir import Graph, Node, tensor_name
from export_sdk.graph.passes.base import Context, Rewrite

_PRODUCTS = ("MatMul", "Conv2D")


def hoist_products(graph: Graph, context: Context) -> Rewrite:
    result, readers = graph.copy(), graph.consumers()
    changed = [result.put(context.identity(node, step)) for node in graph if (step := _picked_step(graph, node))]
    for unpack in graph:
        if unpack.op != "Unpack" or unpack.attr("axis", 0) or unpack.attr("num") < 2:
            continue
        steps = [tensor_name(unpack.name, port) for port in range(unpack.attr("num"))]
        for products in _alike(graph, readers[unpack.name], steps, _PRODUCTS):
            if context.shape(unpack.inputs[0]) is None:
                continue
            names = [node.name for node in products]
            biases = _alike(graph, [node for name in names for node in readers[name]], names, ("BiasAdd",))
            is_read_once = all(len(readers[name]) == 1 and name not in context.outputs for name in names)
            layers = [products, *(biases if is_read_once else ())]
            changed += _hoist(result, context, unpack, layers)
    return Rewrite(result, changed)


def _picked_step(graph: Graph, node: Node) -> str | None:
    if node.op != "StridedSlice" or node.controls:
        return None
    pack, index = graph[node.inputs[0]], graph.value(node.inputs[1])
    masks = [node.attr(f"{key}_mask", 0) for key in ("shrink_axis", "ellipsis", "new_axis")]
    if pack.op != "Pack" or pack.attr("axis", 0) or index is None or index.shape != (1,) or masks != [1, 0, 0]:
        return None
    return pack.inputs[index.item()]


def _alike(graph: Graph, readers: Sequence[Node], steps: Sequence[str], ops: Sequence[str]) -> Iterator[list[Node]]:
    """Each set of nodes that do the same to every step with the same constant, in the order of the steps."""
    groups: dict[object, dict[str, Node]] = defaultdict(dict)
    for node in readers:
        is_by_row = not node.attr("transpose_a") and node.attr("data_format", "NHWC") == "NHWC"
        if node.op in ops and is_by_row and not node.controls and graph[node.inputs[1]].value is not None:
            attrs = tuple((key, attr.SerializeToString()) for key, attr in sorted(node.attrs.items()))
            groups[node.op, node.inputs[1], attrs][node.inputs[0]] = node
    return ([group[step] for step in steps] for group in groups.values() if group.keys() >= set(steps))


def _hoist(graph: Graph, context: Context, unpack: Node, layers: Sequence[Sequence[Node]]) -> list[str]:
    """The steps join the batch. `layers` holds, for each op in a row, its node in every step."""
    last, name = layers[-1], f"{layers[-1][0].name}/all_steps"
    kind, count = unpack.attrs["T"], len(last)

    def reshaped(tensor: str, sizes: Sequence[int]) -> str:
        shape = graph.add_constant(f"{name}/shape", np.array(sizes, np.int32))
        return graph.add(f"{name}/reshaped", "Reshape", [tensor, shape], T=kind, Tshape=np.dtype("int32"))

    rows, *sizes = context.shape(unpack.name) or ()
    tensor = reshaped(unpack.inputs[0], [count * rows, *sizes])
    for first, *_ in layers:
        tensor = graph.put(first.but(name=graph.free_name(f"{first.name}/all_steps"), inputs=(tensor, first.inputs[1])))
    tensor = reshaped(tensor, [count, *(context.shape(last[0].name) or ())])
    steps = graph.add(f"{name}/steps", "Unpack", [tensor], T=kind, num=count, axis=0)
    return [graph.put(context.identity(node, tensor_name(steps, port))) for port, node in enumerate(last)]
