"""Gives a frozen graph back the variables that it still updates, so that it is read as its checkpoint would be.

    AssignSub(Const, step)   becomes   AssignSub(VariableV2, step)

TensorFlow cannot import such a graph. The usual repair puts a Sub in place of each AssignSub, and is undone too.
"""

from dataclasses import replace

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, make_node, shape_attr
from export_sdk.sources.model import Binding, HeldWeights, Model, Stored


def with_updated_variables(model: Model) -> Model:
    graph = model.require_graph().copy()
    # A graph that was never frozen needs its checkpoint.
    if any(node.op in ops.VARIABLES for node in graph):
        return model
    readers, awaited = graph.consumers(), {name for node in graph for name in node.controls}
    values = {}
    for node in graph:
        is_repaired = node.name in awaited and not readers[node.name] and _averages(graph, node)
        if (node.op in ops.UPDATES or is_repaired) and (held := _behind(graph, node.inputs[0])).value is not None:
            values[held.name] = held.value
            op = "AssignSub" if is_repaired else node.op.removesuffix("VariableOp")
            graph.put(make_node(node.name, op, node.inputs, node.controls, T=held.attrs["dtype"]))
    if not values:
        return model
    for name, value in values.items():
        graph.put(make_node(name, "VariableV2", dtype=graph[name].attrs["dtype"], shape=shape_attr(value.shape)))
    entries = {name: Stored(value.shape, graph[name].attr("dtype")) for name, value in values.items()}
    weights, bindings = HeldWeights(entries, values.__getitem__), {name: Binding(name) for name in values}
    return replace(model, graph=graph, weights=weights, bindings=bindings, original=None)


def _behind(graph: Graph, tensor: str) -> Node:
    return graph[graph.origin(tensor, ops.READS)]


def _averages(graph: Graph, node: Node) -> bool:
    """Whether it is `old - (old - new) * rate`."""
    if node.op != "Sub" or (step := graph[node.inputs[1]]).op != "Mul":
        return False
    differences = [graph[tensor] for tensor in step.inputs if graph[tensor].op == "Sub"]
    return any(_behind(graph, one.inputs[0]) is _behind(graph, node.inputs[0]) for one in differences)
