"""A cell's one product of its input and its state becomes two, so that the first can be taken for all steps at once.

BiasAdd(MatMul(Concat(step, state), w), b)   becomes   BiasAdd(MatMul(step, w[:n]), b) + MatMul(state, w[n:])
"""

import numpy as np

from export_sdk.graph.ir import Graph, Node, make_node
from export_sdk.graph.passes.base import Context, Readers, Rewrite


def split_joined_products(graph: Graph, context: Context) -> Rewrite:
    result, readers = graph.copy(), Readers(graph, context.outputs)
    halves: dict[tuple[str, int], list[str]] = {}
    changed = []
    for node in graph:
        if not (width := _width_of_step(graph, context, node)):
            continue
        (step, state, _), weights = graph[node.inputs[0]].inputs, graph[node.inputs[1]]
        if (weights.name, width) not in halves:
            parts = np.split(np.asarray(weights.value), [width])
            halves[weights.name, width] = [result.add_constant(f"{weights.name}/part", part) for part in parts]
        of_step, of_state = (
            result.put(node.but(name=result.free_name(f"{node.name}/{role}"), inputs=(operand, half)))
            for role, operand, half in zip(("input", "state"), (step, state), halves[weights.name, width], strict=True)
        )
        last = readers.only(node.name)
        if last and last.op == "BiasAdd" and last.inputs[0] == node.name and not last.controls:
            name = result.free_name(f"{last.name}/input")
            of_step = result.put(last.but(name=name, inputs=(of_step, last.inputs[1])))
        else:
            last = node
        changed.append(result.put(make_node(last.name, "Add", [of_step, of_state], T=node.attrs["T"])))
    return Rewrite(result, changed)


def _width_of_step(graph: Graph, context: Context, node: Node) -> int:
    """How many of the product's columns come from one step of a sequence; 0 if it is no such product."""
    if node.op != "MatMul" or node.controls or node.attr("transpose_a") or node.attr("transpose_b"):
        return 0
    joined = graph[node.inputs[0]]
    if joined.op != "ConcatV2" or len(joined.inputs) != 3 or graph[node.inputs[1]].value is None:
        return 0
    steps, axis, shape = graph[joined.inputs[0]], graph.value(joined.inputs[2]), context.shape(joined.inputs[0])
    is_step = steps.op == "Unpack" and not steps.attr("axis", 0) and steps.attr("num") > 1
    return shape[1] if is_step and shape and axis is not None and axis.item() in (1, -1) else 0
