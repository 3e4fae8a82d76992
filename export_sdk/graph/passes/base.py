"""What a pass takes and returns.

A pass never edits the graph that it is given. A node that keeps its name must keep its values, so a pass that
changes a tensor gives it a new name. To drop a node, make it an Identity: those are removed after every pass.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from export_sdk.graph.inference import TensorType
from export_sdk.graph.ir import Graph, Node, node_of, type_attr
from export_sdk.graph.tensors import static
from export_sdk.records import Progress, silent


@dataclass(frozen=True)
class Context:
    """What a pass knows besides its graph: the `outputs`, which must keep their names, and every tensor's type."""

    outputs: Sequence[str]
    types: Mapping[str, TensorType]
    progress: Progress = silent

    def shape(self, tensor: str) -> tuple[int, ...] | None:
        return static(self.types[tensor].shape) if tensor in self.types else None

    def identity(self, node: Node, tensor: str) -> Node:
        """The node as a mere copy of this tensor."""
        return Node(node.name, "Identity", (tensor,), {"T": type_attr(self.types[node.name].dtype)}, node.controls)


@dataclass(frozen=True)
class Rewrite:
    """The result of a pass: the `nodes` that it rewrote, and `renames` from removed tensors to their equals."""

    graph: Graph
    nodes: Sequence[str]
    renames: Mapping[str, str] = field(default_factory=dict)


Pass = Callable[[Graph, Context], Rewrite]


class Readers:
    """The readers of each node, among which the model's outputs count."""

    def __init__(self, graph: Graph, outputs: Sequence[str]) -> None:
        self._readers = graph.consumers()
        self._outputs = set(outputs)

    def only(self, tensor: str) -> Node | None:
        """The one node that reads this one, if nothing else does."""
        readers = self._readers[node_of(tensor)]
        return readers[0] if len(readers) == 1 and node_of(tensor) not in self._outputs else None

    def side_outputs_used(self, node: Node) -> bool:
        return any(t != node.name and node_of(t) == node.name for r in self._readers[node.name] for t in r.inputs)
