"""The clean inference graph that the passes hand to everything after them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from export_sdk.graph.ir import Graph, without_port_zero
from export_sdk.records import Arrays, Endpoint, Shape, Slice


@dataclass(frozen=True)
class TensorType:
    """A tensor's dtype, and its shape: None where even the rank is unknown."""

    dtype: str
    shape: Shape | None


@dataclass(frozen=True)
class InferenceGraph:
    """The content of model.pb, in running order and without functions.

    A node that kept its name from the source holds the same values as there. `renames` leads from a source tensor
    that lost its name to the tensor that holds its values now. `why_loops_stay` is empty unless unrolling failed.
    `state` gives the output that each input of state takes in the next call, and `initial_state` its first value.
    In a part of a split model, `joints` are the endpoints that other parts read or give too.
    """

    graph: Graph
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    types: Mapping[str, TensorType]
    renames: Mapping[str, str] = field(default_factory=dict)
    slices: Mapping[str, tuple[Slice, ...]] = field(default_factory=dict)
    why_loops_stay: str = ""
    state: Mapping[str, str] = field(default_factory=dict)
    initial_state: Arrays = field(default_factory=dict)
    joints: frozenset[str] = frozenset()

    @property
    def own_inputs(self) -> tuple[Endpoint, ...]:
        """Those that samples are given for."""
        return tuple(endpoint for endpoint in self.inputs if endpoint.name not in self.state)

    def rewritten(self, graph: Graph, types: Mapping[str, TensorType]) -> "InferenceGraph":
        """With this graph, in running order and without the nodes and types that no endpoint needs."""
        graph = graph.with_nodes(graph.ordered()).pruned(end.name for end in (*self.inputs, *self.outputs))
        return replace(self, graph=graph, types={tensor: kind for tensor, kind in types.items() if tensor in graph})


def find_endpoint(text: str, endpoints: Sequence[Endpoint]) -> Endpoint | None:
    """The one that has this name in model.pb, or else in the source."""
    name = without_port_zero(text)
    found = [end for end in endpoints if end.name == name]
    found += [end for end in endpoints if without_port_zero(end.source) == name]
    return next(iter(found), None)


@dataclass(frozen=True)
class BakedBatch:
    """The batch `size` that training baked into the source, that of the export, and each tensor's batch axis."""

    size: int
    wanted: int
    axes: Mapping[str, int] = field(default_factory=dict)
