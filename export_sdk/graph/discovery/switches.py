"""Finds the nodes that may be training switches: small values that steer a branch or scale random numbers."""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from export_sdk.graph import ops, ranges
from export_sdk.graph.ir import Graph, Node, node_of, reachable
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import is_numeric, static

StoredValue = Callable[[str], np.ndarray | None]
_SCALAR_OPS = ranges.ARITHMETIC | ranges.MOVERS | ops.MERGES | ops.SELECTS | {"Fill", "PlaceholderWithDefault"}
_LOGIC = ("LogicalAnd", "LogicalOr", "LogicalNot", "All", "Pack", "Identity", "Squeeze")
COMPARISONS = ("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual")


def switch_candidates(graph: Graph) -> list[Node]:
    """Small placeholders, variables and boolean constants that steer a branch or scale a random tensor."""
    steering, scaling = controlling_nodes(graph)
    return [node for node in graph if _is_candidate(node, node.name in steering, node.name in scaling)]


def controlling_nodes(graph: Graph) -> tuple[set[str], set[str]]:
    """The nodes that conditions are computed from, and those that random tensors are, where no data has a part."""
    steered = []
    for node in graph:
        if node.op in ops.SWITCHES | ops.SELECTS and len(node.inputs) >= 2:
            condition = node.inputs[1] if node.op in ops.SWITCHES else node.inputs[0]
            steered.append(node_of(condition))
        elif node.op == "Cast" and node.attr("SrcT") == "bool":
            steered.append(node.name)
    steered += _blend_weights(graph)
    if not steered and not any(ops.is_random(node.op) for node in graph):
        return set(), set()
    free_of_data, chance = _free_of_data(graph)

    def terms(name: str) -> Iterable[str]:
        """A flag may be one of several conditions, of which others look at the data."""
        return map(node_of, graph[name].inputs) if name not in free_of_data and graph[name].op in _LOGIC else ()

    def behind(roots: set[str]) -> set[str]:
        return reachable(roots & free_of_data, lambda name: _value_inputs(graph[name]))

    return behind(reachable(steered, terms)), behind(chance)


def _blend_weights(graph: Graph) -> list[str]:
    """Each f of `f * a + (1 - f) * b`."""
    factors = {graph.origin(tensor, ops.READS) for node in graph if node.op == "Mul" for tensor in node.inputs}
    weights = []
    for node in (graph[tensor] for tensor in factors):
        one = graph.value(node.inputs[0]) if node.op == "Sub" and len(node.inputs) == 2 else None
        if one is not None and one.size == 1 and one.item() == 1 and graph.origin(node.inputs[1], ops.READS) in factors:
            weights.append(node_of(node.inputs[1]))
    return weights


def _value_inputs(node: Node) -> list[str]:
    if node.op not in _SCALAR_OPS or node.op == "PlaceholderWithDefault":
        return []
    moved = node.inputs[:1] if node.op in ranges.MOVERS and node.op not in ops.SWITCHES else node.inputs
    return [node_of(tensor) for tensor in (node.inputs[1:] if node.op == "Fill" else moved)]


def _free_of_data(graph: Graph) -> tuple[set[str], set[str]]:
    """The nodes computed from small values and random numbers alone, and those of them that hold random numbers."""
    free: set[str] = set()
    chance: set[str] = set()
    for node in graph.ordered():
        inputs = _value_inputs(node)
        if node.op in ops.PLACEHOLDERS | ops.VARIABLES:
            shape = declared_shape(graph, node.name)
            small = shape is None or (len(shape) <= 1 and static(shape) is not None)
        else:
            small = node.op in ("Const", "OnesLike", "ZerosLike") or ops.is_random(node.op)
        if small or (inputs and free.issuperset(inputs)):
            free.add(node.name)
            if ops.is_random(node.op) or not chance.isdisjoint(inputs):
                chance.add(node.name)
    return free, chance


def _is_candidate(node: Node, steers: bool, scales: bool) -> bool:
    dtype = node.attr("dtype") if steers or scales else None
    if not is_numeric(dtype):
        return dtype == "string" and steers and node.op in ops.PLACEHOLDERS
    if node.op in ops.VARIABLES:
        return node.attr("shape") in ((), (1,)) and (dtype == "bool" or (scales and "float" in str(dtype)))
    return node.op in ops.PLACEHOLDERS or (node.value is not None and dtype == "bool" and node.value.size == 1)


def default_value(graph: Graph, node: Node, stored: StoredValue) -> np.ndarray | None:
    if node.op == "PlaceholderWithDefault":
        return graph.value(node.inputs[0]) if node.inputs else None
    return stored(node.name) if node.op in ops.VARIABLES else node.value


def filled(graph: Graph, node: Node, number: float) -> np.ndarray:
    """A value for a switch, of its type and shape."""
    return np.broadcast_to(np.array(number, node.attr("dtype")), static(declared_shape(graph, node.name)) or ())


def compared_numbers(graph: Graph, readers: Mapping[str, list[Node]], name: str) -> list[float]:
    """The constants that a node is compared with, as in `mode == 2`."""
    carriers = ops.READS | ops.RESHAPES | {"Cast"}
    copies = reachable([name], lambda one: (reader.name for reader in readers[one] if reader.op in carriers))
    tests = [reader for one in copies for reader in readers[one] if reader.op in COMPARISONS]
    values = [graph.value(tensor) for test in tests for tensor in test.inputs]
    numbers = {float(v.item()) for v in values if v is not None and v.size == 1 and v.dtype.kind in "iuf"}
    return sorted(filter(math.isfinite, numbers))
