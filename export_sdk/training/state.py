"""Finds the variables in which a model remembers one call in the next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph
from export_sdk.records import Arrays
from export_sdk.training.state_writers import LooseWriters, written_variable
from export_sdk.training.subgraph import Subgraph

STATE_INPUT = "state_{}_in"
STATE_OUTPUT = "state_{}_out"
STATE_REASON = "state that each call hands to the next"


@dataclass(frozen=True)
class State:
    """A variable that the outputs read, and the node that writes it for the next call.

    `hindrance` says why it cannot become an input and an output, where that was tried. A write `is_loose` if no
    output runs it; a `rival` is another such write, of another value.
    """

    variable: str
    label: str
    writer: str
    hindrance: str = ""
    is_loose: bool = False
    rival: str = ""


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
    subgraph: Subgraph, live: Graph, activations: Collection[str], exempt: Collection[str], averages: Collection[str]
) -> list[State]:
    """`live` is the resolved cut, with its control edges. Pins and stored ranges are `exempt`."""
    of_training = {*exempt, *averages}
    # An inference function that both reads and updates an average means to.
    ignored = exempt if subgraph.is_built_for_inference else of_training
    whole, on_path = subgraph.names.graph, _values_used(live, subgraph.outputs)
    linked: dict[str, list[str]] = {}
    for node in live:
        if (variable := written_variable(live, node)) and (node.name in on_path or variable not in ignored):
            linked.setdefault(variable, []).append(node.name)
    read = {name for name in on_path if live[name].op in ops.VARIABLES}
    if not read:
        return []
    loose = LooseWriters(subgraph, activations, of_training)
    fed = {end.tensor for end in (*subgraph.endpoints.inputs.values(), *subgraph.endpoints.consts.values())}
    found: dict[str, State] = {}
    count = -1
    # What one piece of state is made of may be state too.
    while count < len(found):
        count = len(found)
        for name in sorted(read - found.keys()):
            label = whole[name].attr("shared_name") or name
            if name in linked:
                found[name] = State(name, label, linked[name][-1])
                sources = _values_used(live, linked[name])
            # A counter alone is training's step, but beside other state it may count the calls.
            elif writers := loose.storing(name) or (loose.counting(name) if found else []):
                rival = writers[1].name if writers[1:] else ""
                found[name] = State(name, label, writers[0].name, is_loose=True, rival=rival)
                sources = whole.upstream([writers[0].name], stop=fed, controls=False)
            else:
                continue
            read |= {source for source in sources if source in whole and whole[source].op in ops.VARIABLES}
    if not found:
        return []
    order = [*(names[0] for names in linked.values()), *whole.nodes]
    return sorted(found.values(), key=lambda state: order.index(linked.get(state.variable, [state.writer])[0]))


def _values_used(graph: Graph, outputs: Sequence[str]) -> set[str]:
    trimmed = graph.with_nodes(n.but(inputs=n.inputs[:3]) if ops.is_training_batch_norm(n) else n for n in graph)
    return trimmed.upstream(outputs, controls=False)
