"""Which tensors of two forms of a model can be compared layer by layer."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from export_sdk.graph.ir import Graph, node_of
from export_sdk.graph.loops import find_nesting

# These give no data, or handles that mean nothing outside their session.
_OPAQUE = ("NoOp", "Assert", "TensorArray", "TensorList", "EmptyTensorList", "Stack", "Assign")


def activations(graph: Graph, inputs: Collection[str]) -> list[str]:
    """The tensors that depend on the inputs and that every run computes once, in graph order.

    Constants and weights are left out, so a changed weight shows at the layer that reads it.
    """
    given = {node_of(tensor) for tensor in inputs if tensor in graph}
    computed_once = graph.downstream(given) - given - find_nesting(graph, given).keys()
    read = defaultdict(set)
    for node in graph:
        for tensor in node.inputs:
            read[node_of(tensor)].add(tensor)
    layers = [node.name for node in graph.ordered() if node.name in computed_once and not _is_opaque(node.op)]
    return [tensor for name in layers for tensor in sorted(read[name] or [name])]


def _is_opaque(op: str) -> bool:
    return op.startswith(_OPAQUE) and "Gather" not in op and "ListStack" not in op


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
