"""Identity nodes go.

    x -> Identity -> y   becomes   x -> y

One stays if it is an output, or if it holds nodes in a branch or loop through control edges.
"""

from collections.abc import Sequence

from export_sdk.graph.cut import renamed
from export_sdk.graph.ir import Graph, split_port, tensor_name
from export_sdk.graph.passes.base import Rewrite


def remove_identities(graph: Graph, outputs: Sequence[str]) -> Rewrite:
    needed = {*outputs, *(name for node in graph for name in node.controls)}
    renames: dict[str, str] = {}
    removed = []
    for node in graph.ordered():
        if node.op in ("Identity", "IdentityN") and node.name not in needed and not node.controls:
            removed.append(node.name)
            for port, tensor in enumerate(node.inputs):
                renames[tensor_name(node.name, port)] = renames.get(tensor, tensor)
    result = graph.copy()
    result.rewire(renames)
    return Rewrite(result.pruned(outputs), removed, renames)


def name_outputs(graph: Graph, outputs: Sequence[str]) -> Rewrite:
    """An output that is an Identity gives its name to the node before it: converters drop a last Identity."""
    names: dict[str, str] = {}
    for name in outputs:
        node = graph[name]
        source = node.inputs[0] if node.op == "Identity" and not node.controls else ""
        if source in graph.nodes and source not in (*outputs, *names) and graph[source].op != "Placeholder":
            names[source] = name
    kept = graph.with_nodes(node for node in graph if node.name not in names.values())
    ports = [split_port(tensor) for node in graph for tensor in node.inputs]
    renames = {tensor_name(name, port): tensor_name(names[name], port) for name, port in ports if name in names}
    return Rewrite(renamed(kept, names) if names else graph, list(names.values()), {**renames, **names})
