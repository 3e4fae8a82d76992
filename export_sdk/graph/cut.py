"""Cuts the part between inputs and outputs out of a graph, before TensorFlow sees any of it."""

import re
from collections import deque
from collections.abc import Mapping
from functools import cache, partial

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, make_node, node_of, split_port, tensor_name, type_attr
from export_sdk.graph.loops import is_loop_head

_VALID_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")


def valid_name(name: str) -> str:
    """A node name that every TensorFlow accepts."""
    if _VALID_NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_./-]", "_", name)
    return plain if _VALID_NAME.fullmatch(plain) else "node" + plain


def renamed_tensor(tensor: str, names: Mapping[str, str]) -> str:
    name, port = split_port(tensor)
    return tensor_name(names.get(name, name), port)


def renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """The graph with these nodes under new names."""
    return graph.with_nodes(
        node.but(
            name=names.get(node.name, node.name),
            inputs=tuple(renamed_tensor(tensor, names) for tensor in node.inputs),
            controls=tuple(names.get(name, name) for name in node.controls),
        )
        for node in graph
    )


def cut(graph: Graph, fed: Mapping[str, Node], outputs: Mapping[str, tuple[str, str]]) -> Graph:
    """Put a placeholder in place of each tensor in `fed`, and give each output, a tensor and dtype, its own name."""
    graph = graph.copy()
    pivots = {node.name: _branch_of(graph, graph[tensor]) for tensor, node in fed.items()}
    replacements = {tensor: node.name for tensor, node in fed.items() if tensor != node.name}
    for tensor in fed.keys() - replacements.keys():
        # The placeholder takes the node's name, so the node's other ports need a new one.
        ports = {t for node in graph for t in node.inputs if node_of(t) == tensor} - fed.keys()
        if ports:
            rest = graph.put(graph[tensor].but(name=graph.free_name(f"{tensor}/rest")))
            replacements.update({port: tensor_name(rest, split_port(port)[1]) for port in ports})
    for name, (tensor, dtype) in outputs.items():
        if name != tensor:
            graph.put(make_node(name, "Identity", [tensor], T=type_attr(dtype)))
    graph.rewire(replacements)
    for node in fed.values():
        graph.put(node.but(controls=pivots[node.name]))
    return graph.pruned(outputs)


def _branch_of(graph: Graph, node: Node) -> tuple[str, ...]:
    """The control edges that keep a source of data in the branch of a condition where it was made."""
    if node.op not in ops.PLACEHOLDERS and not ops.is_reader(node.op):
        return ()
    switched = [tensor for tensor in node.inputs if graph[tensor].op in ops.SWITCHES]
    if not switched:
        return tuple(name for name in node.controls if graph[graph.origin(name)].op in ops.SWITCHES)
    condition, boolean = graph[switched[0]].inputs[1], type_attr("bool")
    gate = graph.add(f"{node.name}/gate", "Switch", [condition, condition], T=boolean)
    return (graph.add(f"{node.name}/pivot", "Identity", [tensor_name(gate, split_port(switched[0])[1])], T=boolean),)


def plain(node: Node) -> Node:
    """The node without its device, colocation and cached shapes, and without printing or checking."""
    if node.op in ops.COPIES and node.op != "Identity":
        return Node(node.name, "Identity", node.inputs[:1], {"T": node.attrs.get("T")}, node.controls)
    attrs = {key: attr for key, attr in node.attrs.items() if not key.startswith("_")}
    return node if len(attrs) == len(node.attrs) and not node.device else node.but(attrs=attrs, device="")


def without_side_effects(graph: Graph, outputs: list[str]) -> Graph:
    """Drop control edges, and with them updates and asserts. Edges that hold a node in its branch or loop stay."""
    has_flow = any(node.op in ops.SWITCHES for node in graph)
    anchor = cache(partial(_nearest_pivot, graph))
    result = graph.copy()
    for node in map(plain, graph):
        if node.controls:
            kept = (pivot for name in node.controls for pivot in anchor(name) if name == pivot or _floats(graph, node))
            node = node.but(controls=tuple(dict.fromkeys(kept)) if has_flow else ())
        result.put(node)
    return result.pruned(outputs)


def _floats(graph: Graph, node: Node) -> bool:
    """Whether only a control edge can tell the node which branch or iteration it belongs to."""
    return all(graph[graph.origin(tensor)].attr("is_constant", False) for tensor in node.inputs)


def _nearest_pivot(graph: Graph, name: str) -> tuple[str, ...]:
    seen, pending = {name}, deque([name])
    while pending:
        node = graph[pending.popleft()]
        is_branch = node.op == "Identity" and bool(node.inputs) and graph[node.inputs[0]].op in ops.SWITCHES
        is_pivot = is_branch and graph[node.inputs[0]].attr("T") != "resource" and not node.controls
        if is_pivot or is_loop_head(graph, node):
            return (node.name,)
        if node.op in ops.MERGES:
            # Step over a finished condition, to the place where its predicate lives.
            inner = _nearest_switch(graph, node)
            following = [node_of(inner.inputs[1]), *inner.controls] if inner else []
        elif node.op in ops.EXITS:
            following = []
        else:
            following = [*node.controls, *map(node_of, node.inputs)]
        pending += [other for other in following if other not in seen]
        seen.update(following)
    return ()


def _nearest_switch(graph: Graph, merge: Node) -> Node | None:
    """The Switch that opens the condition which this Merge closes."""
    node, depth = merge, 0
    for _ in range(len(graph)):
        depth += node.op in ops.MERGES
        depth -= node.op in ops.SWITCHES
        if depth == 0:
            return node
        if not node.predecessors:
            break
        node = graph[node.predecessors[0]]
    return None


def bypass(graph: Graph, shortcuts: Mapping[str, str]) -> Graph:
    """The graph in which each of these nodes only copies the given tensor."""
    result = graph.copy()
    for name, tensor in shortcuts.items():
        result.put(Node(name, "Identity", (tensor,), {"T": graph[name].attrs["T"]}, graph[name].controls))
    return result
