"""Finds training switches by what they do: each is tried both ways, and the way that leaves less training wins."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk.graph import ops, ranges
from export_sdk.graph.ir import Graph, Node, node_of, reachable
from export_sdk.graph.resolve import resolve
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import is_numeric, static
from export_sdk.records import Arrays

StoredValue = Callable[[str], np.ndarray | None]
_SCALAR_OPS = ranges.ARITHMETIC | ranges.MOVERS | ops.MERGES | ops.SELECTS | {"Fill", "PlaceholderWithDefault"}
_LOGIC = ("LogicalAnd", "LogicalOr", "LogicalNot", "All", "Pack", "Identity", "Squeeze")


@dataclass(frozen=True)
class Switch:
    """A node that turns training on, and the value that turns it off, which `overrides` one that the graph holds."""

    node: str
    value: np.ndarray
    reason: str
    overrides: bool = False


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
    if not steered and not any(ops.is_random(node.op) for node in graph):
        return set(), set()
    free_of_data, chance = _free_of_data(graph)

    def terms(name: str) -> Iterable[str]:
        """A flag may be one of several conditions, of which others look at the data."""
        return map(node_of, graph[name].inputs) if name not in free_of_data and graph[name].op in _LOGIC else ()

    def behind(roots: set[str]) -> set[str]:
        return reachable(roots & free_of_data, lambda name: _value_inputs(graph[name]))

    return behind(reachable(steered, terms)), behind(chance)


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
        return False
    if node.op in ops.VARIABLES:
        return node.attr("shape") in ((), (1,)) and (dtype == "bool" or (scales and "float" in str(dtype)))
    return node.op in ops.PLACEHOLDERS or (node.value is not None and dtype == "bool" and node.value.size == 1)


def _training_signs(graph: Graph) -> int:
    return sum(_is_sign_of_training(graph, node) for node in graph)


def _is_sign_of_training(graph: Graph, node: Node) -> bool:
    if node.op in ("Mean", "Sum"):
        axes = graph.value(node.inputs[1]) if len(node.inputs) == 2 else None
        return axes is not None and axes.dtype.kind == "i" and 0 in axes
    return ops.is_random(node.op) or ops.is_training_batch_norm(node) or ops.writes_variable(node.op)


def default_value(graph: Graph, node: Node, stored: StoredValue) -> np.ndarray | None:
    if node.op == "PlaceholderWithDefault":
        return graph.value(node.inputs[0]) if node.inputs else None
    return stored(node.name) if node.op in ops.VARIABLES else node.value


def find_switches(graph: Graph, outputs: Sequence[str], given: Arrays, stored: StoredValue) -> list[Switch]:
    """The switches that the outputs depend on, besides the `given` values. `stored` reads a small variable."""
    graph = graph.pruned(outputs)
    open_nodes = [node for node in switch_candidates(graph) if node.name not in given]
    defaults = {node.name: default_value(graph, node, stored) for node in open_nodes}
    at_default = {name: value for name, value in defaults.items() if value is not None}
    if at_default and not _training_signs(resolve(graph, {**given, **at_default}, outputs).graph):
        open_nodes = [node for node in open_nodes if node.op in ops.PLACEHOLDERS]
    found: dict[str, Switch] = {}
    # A flag may matter only once another is set, as in `training and not frozen`.
    for _ in range(2):
        settled = {**given, **{name: switch.value for name, switch in found.items()}}
        undecided = [node for node in open_nodes if node.name not in found]
        for node in undecided:
            if switch := _try_both_ways(graph, node, settled, outputs, defaults[node.name]):
                found[node.name] = switch
        if len(found) in (0, len(open_nodes)):
            break
    return [switch for switch in found.values() if switch.overrides or graph[switch.node].op != "Const"]


def _try_both_ways(
    graph: Graph, node: Node, pins: Arrays, outputs: Sequence[str], default: np.ndarray | None
) -> Switch | None:
    dtype, shape = node.attr("dtype"), static(declared_shape(graph, node.name)) or ()
    trials = []
    for number in (0, 1):
        value = np.broadcast_to(np.array(number, dtype), shape)
        result = resolve(graph, {**pins, node.name: value}, outputs)
        layers = sum(other.op in ops.LINEAR for other in result.graph)
        trials.append(((len(result.dead_outputs), len(result.silencers), _training_signs(result.graph)), layers, value))
    (best, layers, value), (other, other_layers, _) = sorted(trials, key=lambda trial: trial[0])
    # A number that chooses between networks of different depth is a setting, not a training switch.
    if best == other or best[1] or (dtype != "bool" and layers < other_layers):
        return None
    if dtype == "bool" or "int" in dtype:
        reason = "a training flag"
    else:
        reason = "a keep probability" if value.all() else "a drop rate or noise level"
    baked = node.op not in ops.PLACEHOLDERS and default is not None and not np.array_equal(default, value)
    return Switch(node.name, value, reason, baked)
