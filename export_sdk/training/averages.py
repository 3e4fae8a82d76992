"""Finds the variables that keep moving averages, from the update ops that feed them."""

from collections.abc import Collection

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of, split_port

_AVERAGING = (
    ops.READS | ops.RESHAPES | ops.MERGES | ops.ADDS | ops.DIVISIONS | ops.SELECTS | {"Mul", "Sub", "Cast", "Pow"}
) - {"ReadVariableOp"}
_MAX_UPDATE_NODES = 200


def find_averages(graph: Graph, activations: Collection[str]) -> dict[str, list[str]]:
    """For each statistic of a batch, the variables that average it.

    A statistic is a side output of a fused batch norm, or a tensor among `activations` that a mean gave.
    """
    observed: dict[str, set[str]] = {}
    debiased: dict[str, set[str]] = {}
    for node in graph:
        variable = ops.variable_behind(graph, node.inputs[0]) if node.op in ops.UPDATES and node.inputs else None
        if variable:
            statistics, variables, has_power = _ingredients(graph, node, activations)
            if variable.name in variables or any(graph[t].op in ops.FUSED_BATCH_NORMS for t in statistics):
                observed.setdefault(variable.name, set()).update(statistics)
            if has_power:
                debiased[variable.name] = variables - {variable.name}
    # With zero_debias, a hidden variable averages, and the visible one is that divided by 1 - decay^step.
    for visible, hidden in debiased.items():
        for name in [name for name in hidden if observed.get(name)]:
            observed[visible] = observed.pop(name)
    averages: dict[str, list[str]] = {}
    for name, statistics in observed.items():
        for tensor in sorted(statistics):
            averages.setdefault(tensor, []).append(name)
    return averages


def _ingredients(graph: Graph, update: Node, activations: Collection[str]) -> tuple[set[str], set[str], bool]:
    statistics: set[str] = set()
    variables: set[str] = set()
    seen: set[str] = set()
    pending = list(update.inputs[1:])
    while pending and len(seen) < _MAX_UPDATE_NODES:
        tensor = pending.pop()
        node = graph[tensor]
        if tensor in seen:
            continue
        seen.add(tensor)
        if node.op in ops.FUSED_BATCH_NORMS:
            if split_port(tensor)[1] and ops.is_training_batch_norm(node):
                statistics.add(tensor)
        elif variable := ops.variable_behind(graph, node.inputs[0] if node.op in ops.UPDATES else tensor):
            variables.add(variable.name)
        elif node.op in ("Mean", "Sum") or node.name in activations:
            if _reduces_batch(graph, tensor):
                statistics.add(tensor)
        elif node.op in _AVERAGING:
            pending += node.inputs[:1] if node.op in ops.READS | ops.RESHAPES else node.inputs
    return statistics, variables, any(graph[tensor].op == "Pow" for tensor in seen)


def _reduces_batch(graph: Graph, tensor: str) -> bool:
    """Whether plain arithmetic leads back from here to a mean or sum over axis 0."""
    seen: set[str] = set()
    pending = [node_of(tensor)]
    while pending and len(seen) < _MAX_UPDATE_NODES:
        node = graph[pending.pop()]
        if node.op in ("Mean", "Sum"):
            axes = graph.value(node.inputs[-1])
            if axes is None or 0 in axes:
                return True
        elif node.op in _AVERAGING | {"Square", "Sqrt", "Maximum", "Relu"} and node.name not in seen:
            seen.add(node.name)
            pending += map(node_of, node.inputs)
    return False
