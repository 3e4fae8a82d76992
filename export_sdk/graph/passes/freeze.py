"""Variables and pinned switches become constants.

VariableV2 -> Identity            becomes   Const -> Identity
VarHandleOp -> ReadVariableOp     becomes   Const -> Identity
VarHandleOp -> ResourceGather     becomes   Const -> GatherV2
"""

import numpy as np

from export_sdk.errors import InputError
from export_sdk.graph.ir import Graph, Node, constant, make_node, node_of, type_attr
from export_sdk.graph.loops import has_loop
from export_sdk.records import Arrays

_CARRIERS = ("Identity", "Switch", "Enter")


def freeze(graph: Graph, values: Arrays) -> Graph:
    """`values` go by node name, and cover every variable."""
    result = graph.copy()
    handles: dict[str, str] = {}
    for node in graph.ordered():
        held = handles.get(node_of(node.inputs[0])) if node.inputs else None
        if node.name in values:
            result.put(constant(node.name, values[node.name]).but(controls=node.controls))
            if node.op == "VarHandleOp":
                handles[node.name] = node.attr("dtype")
        elif held:
            result.put(_on_value(result, node, held).but(controls=node.controls))
            if node.op in _CARRIERS:
                handles[node.name] = held
        elif node.op.startswith("Ref") and node.op[3:] in (*_CARRIERS, "Merge", "Exit", "NextIteration"):
            result.put(node.but(op=node.op[3:]))
    return result


def _on_value(graph: Graph, node: Node, dtype: str) -> Node:
    """The op that does to a value what this one does to a variable's handle."""
    kind, name = type_attr(dtype), node.name
    if node.op in _CARRIERS:
        return node.with_attrs(T=kind)
    if node.op == "ReadVariableOp":
        return make_node(name, "Identity", node.inputs, T=kind)
    if node.op == "VariableShape":
        return make_node(name, "Shape", node.inputs, T=kind, out_type=node.attrs.get("out_type"))
    indices = {"Tparams": kind, "Tindices": node.attrs.get("Tindices")}
    if node.op == "ResourceGatherNd":
        return make_node(name, "GatherNd", node.inputs, **indices)
    if node.op == "ResourceGather":
        batch_dims = node.attr("batch_dims", 0)
        in_loop = has_loop(graph) and graph[node.inputs[0]].inputs
        axis = graph.add_constant(f"{name}/axis", np.int32(batch_dims), (node_of(node.inputs[0]),) if in_loop else ())
        inputs = [*node.inputs, axis]
        return make_node(name, "GatherV2", inputs, Taxis=np.dtype("int32"), batch_dims=batch_dims, **indices)
    cause = f"{name!r} ({node.op}) uses a variable in a way that a constant cannot serve."
    raise InputError(cause, "Cut it out of the graph with --input or --output.")
