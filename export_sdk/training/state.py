"""Finds the variables in which a model remembers one call in the next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, node_of, reachable
from export_sdk.records import Arrays

STATE_INPUT = "state_{}_in"
STATE_OUTPUT = "state_{}_out"
STATE_REASON = "state that each call hands to the next"
_MOVES = ops.COPIES | ops.RESHAPES | {"ConcatV2", "Slice", "StridedSlice", "Split", "Pack", "Unpack"}


@dataclass(frozen=True)
class State:
    """A variable that the outputs read, and the node that writes it for the next call.

    `hindrance` says why it cannot become an input and an output, where that was tried.
    """

    variable: str
    label: str
    writer: str
    hindrance: str = ""


@dataclass(frozen=True)
class Untouched:
    """The source with its variables, which start as `initial`, and their writes, for which the tensor `done` waits."""

    graph: Graph
    initial: Arrays
    done: str
    resets: bool


@dataclass(frozen=True)
class Carried:
    """What became of the state. For each piece, `pairs` has its input and output, and `initial` its first value."""

    pairs: Mapping[str, tuple[str, str]]
    initial: Arrays
    untouched: Untouched | None = None


def find_state(
    whole: Graph, live: Graph, outputs: Sequence[str], activations: Collection[str], exempt: Collection[str]
) -> list[State]:
    """`live` is the resolved cut of `whole`, with its control edges. Moving statistics and pins are `exempt`."""
    on_path = _values_used(live, outputs)
    writers = {}
    for node in live:
        if ops.writes_variable(node.op) and not ops.is_optimizer_step(node.op):
            variable = ops.variable_behind(live, node.inputs[0]) if node.inputs else None
            if variable and (node.name in on_path or variable.name not in exempt):
                writers[variable.name] = node.name
    # TensorFlow 1 leaves it to the caller to run the op that stores a recurrent state.
    for node in whole:
        if node.op in ops.ASSIGNS and len(node.inputs) == 2:
            variable = ops.variable_behind(whole, node.inputs[0])
            is_read = variable and variable.name in on_path and variable.name not in exempt
            if variable and is_read and moved_from(whole, node.inputs[1], activations):
                writers[variable.name] = node.name
    read = [whole[name] for name in writers if name in on_path and live[name].op in ops.VARIABLES]
    return [State(node.name, node.attr("shared_name") or node.name, writers[node.name]) for node in read]


def moved_from(graph: Graph, tensor: str, activations: Collection[str]) -> list[str]:
    """The activations that the tensor is made of with no arithmetic, as a ring buffer is. Empty if it has any."""

    def before(name: str) -> list[str]:
        # An Exit that no output reads still carries the state of a loop that they do.
        is_moved = name not in activations and graph[name].op in _MOVES | ops.EXITS
        return [node_of(operand) for operand in graph[name].inputs] if is_moved else []

    ends = sorted(name for name in reachable([node_of(tensor)], before) if not before(name))
    others = (name for name in ends if name not in activations and graph[name].op != "Const")
    is_plain = all(ops.variable_behind(graph, name) for name in others)
    return [name for name in ends if name in activations] if is_plain else []


def _values_used(graph: Graph, outputs: Sequence[str]) -> set[str]:
    trimmed = graph.with_nodes(n.but(inputs=n.inputs[:3]) if ops.is_training_batch_norm(n) else n for n in graph)
    return trimmed.upstream(outputs, controls=False)
