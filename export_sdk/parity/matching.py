"""Which tensors of two forms of a model can be compared layer by layer."""

from collections.abc import Collection, Mapping, Sequence

from export_sdk.graph.ir import Graph, Node, node_of

# These give no data, or handles that mean nothing outside their session.
_OPAQUE = ("NoOp", "Assert", "TensorArray", "TensorList", "EmptyTensorList", "Stack", "Assign")


def _nesting_step(graph: Graph, node: Node) -> int:
    """How far this node leads into (1) or out of (-1) a branch or a loop."""
    op = node.op.removeprefix("Ref")
    if op == "Switch":
        return int(not any(graph[tensor].op == "LoopCond" for tensor in node.inputs))
    if op == "Merge":
        return -int(not any(graph[tensor].op.endswith("NextIteration") for tensor in node.inputs))
    return {"Enter": 1, "Exit": -1}.get(op, 0)


def activations(graph: Graph, inputs: Collection[str]) -> list[str]:
    """The tensors that depend on the inputs and that every run computes once, in graph order.

    Constants and weights are left out, so a changed weight shows at the layer that reads it.
    """
    given = {node_of(tensor) for tensor in inputs if tensor in graph}
    varying = graph.downstream(given)
    read: dict[str, dict[str, None]] = {}
    for node in graph:
        for tensor in node.inputs:
            read.setdefault(node_of(tensor), {})[tensor] = None
    depths: dict[str, int] = {}
    found: list[str] = []
    for node in graph.ordered():
        around = max((depths.get(node_of(name), 0) for name in (*node.inputs, *node.controls)), default=0)
        depths[node.name] = 0 if node.name in given else max(0, around + _nesting_step(graph, node))
        opaque = node.op.startswith(_OPAQUE) and not any(word in node.op for word in ("Gather", "ListStack"))
        if node.name in varying and node.name not in given and not depths[node.name] and not opaque:
            found += sorted(read.get(node.name, [node.name]))
    return found


def counterparts(
    tensors: Sequence[str], source: Graph, inputs: Collection[str], renames: Mapping[str, str]
) -> dict[str, str]:
    """For each of these tensors, the one in `source` that should hold the same values. Those that a rewrite made
    have none, and are left out. `inputs` are named as in `source`; `renames` leads away from it."""
    available = activations(source, inputs)
    found = {renames[name]: name for name in reversed(available) if name in renames}
    found |= {name: name for name in available if renames.get(name, name) == name}
    return {tensor: found[tensor] for tensor in tensors if tensor in found}


def layer_inputs(graph: Graph, layers: Collection[str], given: Collection[str]) -> dict[str, set[str]]:
    """For each layer, the nearest layers before it."""
    known = set(layers)
    nearest: dict[str, set[str]] = {}
    for node in graph.ordered():
        nearest[node.name] = set()
        for tensor in node.inputs:
            if tensor not in given:
                nearest[node.name] |= {tensor} if tensor in known else nearest.get(node_of(tensor), set())
    return {layer: nearest[node_of(layer)] for layer in layers}
