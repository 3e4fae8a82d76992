"""Finds the variables in which a model remembers one call in the next: frozen, it would be another model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, node_of


@dataclass(frozen=True)
class State:
    """A variable that the outputs read, and the node that writes it for the next call."""

    variable: str
    label: str
    writer: str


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
            variable, value = ops.variable_behind(whole, node.inputs[0]), node_of(whole.origin(node.inputs[1]))
            is_state = value in activations or whole[value].op == "Exit"
            if variable and is_state and variable.name not in exempt and _loop_or_node(whole, value) in on_path:
                writers[variable.name] = node.name
    read = [whole[name] for name in writers if name in on_path]
    return [State(node.name, node.attr("shared_name") or node.name, writers[node.name]) for node in read]


def _loop_or_node(graph: Graph, name: str) -> str:
    """An Exit that no output reads still carries the state of a loop that they do."""
    return node_of(graph[name].inputs[0]) if graph[name].op == "Exit" else name


def _values_used(graph: Graph, outputs: Sequence[str]) -> set[str]:
    trimmed = graph.with_nodes(n.but(inputs=n.inputs[:3]) if ops.is_training_batch_norm(n) else n for n in graph)
    return trimmed.upstream(outputs, controls=False)
