"""The writes to a variable within one call, as plain values.

    v -> read, AssignAdd(v, x), read   becomes   v, Add(v, x) -> read

Control edges tell which write each read comes after.
"""

from collections.abc import Sequence

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, make_node, type_attr
from export_sdk.graph.loops import find_nesting

_ARITHMETIC = {"AssignAdd": "Add", "AssignSub": "Sub"}


def _reaches(graph: Graph, node: Node, variable: str) -> bool:
    """Whether its first operand is the variable itself, and no value that was read from it."""
    if not node.inputs:
        return False
    carriers = ops.SWITCHES | ops.ENTERS | ({"Identity"} if graph[variable].op == "VarHandleOp" else set())
    is_carrier = node.op in carriers
    return not is_carrier and graph.origin(node.inputs[0], carriers).partition(":")[0] == variable


def writes_to(graph: Graph, variable: str) -> list[Node]:
    """In running order."""
    writers = (node for node in graph.ordered() if ops.writes_variable(node.op))
    return [node for node in writers if ops.variable_behind(graph, node.inputs[0]) is graph[variable]]


def why_not_plain(graph: Graph, writes: Sequence[Node]) -> str:
    """What keeps one of them from writing its whole variable once in each call, or nothing."""
    if odd := [node for node in writes if node.op not in ops.UPDATES]:
        return f"{odd[0].name!r} ({odd[0].op}) writes only a part of it"
    nesting = find_nesting(graph)
    if nested := [node for node in writes if node.name in nesting]:
        return f"{nested[0].name!r} writes it inside a loop or a branch"
    return ""


def why_no_values(graph: Graph, variable: str) -> str:
    """What keeps the variable's writes from becoming values, or nothing."""
    writes, nesting = writes_to(graph, variable), find_nesting(graph)
    if reason := why_not_plain(graph, writes):
        return reason
    before = {node.name: graph.upstream([node.name]) for node in writes}
    reads = [node for node in graph if _reaches(graph, node, variable)] if graph[variable].op == "VarHandleOp" else []
    for node in (*writes, *reads):
        earlier = graph.upstream([node.name])
        if unordered := [name for name in before if name not in earlier and node.name not in before[name]]:
            return f"the graph does not say whether {node.name!r} runs before {unordered[0]!r}"
        follows_write = any(name in earlier for name in before.keys() - {node.name})
        if follows_write and node.name not in before and (node.op != "ReadVariableOp" or node.name in nesting):
            return f"{node.name!r} reads it after a write, inside a loop or in part"
    return ""


def with_writes_as_values(graph: Graph, variable: str, writes: Sequence[Node]) -> Graph:
    """Each of the `writes` gives the new value. Any other lies on a branch that is not taken, and writes nothing."""
    result, kind = graph.copy(), type_attr(graph[variable].attr("dtype"))
    value = variable
    if graph[variable].op == "VarHandleOp":
        value = result.add(f"{variable}/before", "ReadVariableOp", [variable], dtype=kind)
    for node in writes_to(graph, variable):
        result.put(make_node(node.name, "Identity", node.inputs[-1:], node.controls, T=kind))
    for node in writes:
        if op := _ARITHMETIC.get(node.op.removesuffix("VariableOp")):
            result.put(make_node(node.name, op, [value, node.inputs[1]], node.controls, T=kind))
        value = node.name
    for node in graph:
        if node.op in ("ReadVariableOp", "Identity") and _reaches(graph, node, variable):
            earlier = graph.upstream([node.name])
            if done := [write.name for write in writes if write.name in earlier]:
                result.put(make_node(node.name, "Identity", done[-1:], node.controls, T=kind))
    return result
