"""Tells a moving average from a running sum, by working out the value at which an update op leaves its variable."""

from collections.abc import Collection, Mapping

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, split_port

# The update is tried at these values of the variable and of the statistic. The last pair shows that it is linear.
_OLD = np.array([0.0, 1.0, 0.0, 2.0])
_STATISTIC = np.array([0.0, 0.0, 1.0, 3.0])
# Stand-ins for what the graph computes or is fed: an average is one at any decay, and at any number of rows.
_ANY_RATE, _ANY_COUNT = 0.37, 1000.0
_ARITHMETIC = {
    "Mul": np.multiply,
    "Sub": np.subtract,
    "Pow": np.power,
    **dict.fromkeys(ops.ADDS, np.add),
    **dict.fromkeys(ops.DIVISIONS, np.divide),
}
_MAX_DEPTH = 60
_ROUNDING = 1e-2


def not_averages(graph: Graph, averages: Mapping[str, list[str]], variables: Collection[str]) -> list[str]:
    """Those of the variables that would not settle at their statistic, were it the same in every batch."""
    statistics = {name: tensor for tensor, names in averages.items() for name in names if name in variables}
    found = []
    for node in graph:
        variable = ops.variable_behind(graph, node.inputs[0]) if node.op in ops.UPDATES and node.inputs else None
        if variable and variable.name in statistics:
            with np.errstate(all="ignore"):
                new = _Update(graph, variable, statistics[variable.name]).result(node)
                if _follows_statistic(new) and not _settles(new, _is_spread(graph, statistics[variable.name])):
                    found.append(variable.name)
    return list(dict.fromkeys(found))


def _follows_statistic(values: np.ndarray) -> bool:
    return bool(values[2] != values[0])


def _settles(new: np.ndarray, is_spread: bool) -> bool:
    kept, taken = new[1], new[2]
    is_linear = np.allclose(new, kept * _OLD + taken * _STATISTIC, rtol=1e-6, atol=1e-12)
    gain = taken / (1 - kept)
    # A variance may be stored with Bessel's correction, n / (n - 1), or without the one that a fused op applies.
    low, high = (0.5, 2) if is_spread else (1 - _ROUNDING, 1 + _ROUNDING)
    return bool(is_linear and low <= gain <= high)


def _is_spread(graph: Graph, statistic: str) -> bool:
    if graph[statistic].op in ops.FUSED_BATCH_NORMS:
        return split_port(statistic)[1] == 2
    mean = graph[graph.origin(statistic, ops.READS | ops.RESHAPES | {"Cast"})]
    return mean.op != "Mean" or graph[mean.inputs[0]].op in ("Square", "SquaredDifference", "Pow", "Mul")


class _Update:
    """The arithmetic between a variable, its statistic and the op that writes it, on a few numbers."""

    def __init__(self, graph: Graph, variable: Node, statistic: str) -> None:
        self._graph = graph
        self._known = {variable.name: _OLD, statistic: _STATISTIC}

    def result(self, update: Node) -> np.ndarray:
        value = self._value(update.inputs[-1], 0)
        return value if update.op in ops.ASSIGNS else _OLD + (value if "Add" in update.op else -value)

    def _value(self, tensor: str, depth: int) -> np.ndarray:
        if tensor not in self._known:
            computed = self._computed(self._graph[tensor], depth + 1) if depth < _MAX_DEPTH else _ANY_RATE
            self._known[tensor] = np.broadcast_to(computed, _OLD.shape)
        return self._known[tensor]

    def _computed(self, node: Node, depth: int) -> np.ndarray | float:
        if node.value is not None and node.value.size and node.value.dtype.kind in "fiu":
            return float(node.value.flat[0])
        if node.op in _ARITHMETIC:
            return _ARITHMETIC[node.op](*(self._value(tensor, depth) for tensor in node.inputs))
        if node.op in ops.READS | ops.RESHAPES | {"Cast"}:
            return self._value(node.inputs[0], depth)
        if node.op in ops.MERGES | ops.SELECTS:
            branches = (self._value(tensor, depth) for tensor in node.inputs)
            return next(filter(_follows_statistic, branches), _ANY_RATE)
        return _ANY_COUNT if node.op in ("Size", "Prod", "StridedSlice", "GatherV2") else _ANY_RATE
