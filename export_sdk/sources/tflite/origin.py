"""What ties a translated graph to its file, so that the interpreter can be the reference."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from export_sdk.errors import InputError, listed
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.sources.tflite.grids import Grid

# Starts the op of a node that stands for one without a TensorFlow form. Its attribute `what` says which.
LEFT_PREFIX = "TFLite_"


@dataclass(frozen=True)
class Place:
    """A tensor of the file. With a `grid`, the graph has the real values of its integers."""

    index: int
    grid: Grid | None = None


@dataclass(frozen=True)
class TfliteOrigin:
    """A file, and the subgraph of it that is called. `places` go by node.

    `arithmetic` has the ways in which the interpreter rounds: "int8" and "int16" for layers in integers, "dynamic" for
    those that quantise their float input in each call, "recurrent" for a quantised cell, and "rounded" for any grid.
    """

    path: Path
    content: bytes = field(repr=False)
    subgraph: int
    places: Mapping[str, Place]
    arithmetic: frozenset[str]

    @property
    def is_quantised(self) -> bool:
        """Whether the interpreter rounds more coarsely than float32, which no other kernels can follow exactly."""
        return bool(self.arithmetic)

    @property
    def is_8_bit(self) -> bool:
        return self.arithmetic == {"int8", "rounded"}

    def refuse_left_ops(self, graph: Graph) -> None:
        """Names all of them at once, with the tensors of the file around them."""
        if not (left := _left(graph)):
            return
        after = graph.downstream(node.name for node in left)
        read = dict.fromkeys(node_of(tensor) for node in graph if node.name in after for tensor in node.inputs)
        before = [name for name in read if name in self.places and name not in after and graph[name].inputs]
        last = [left[-1], *graph.consumers()[left[-1].name]] if left[-1].name not in self.places else left[-1:]
        results = [node.name for node in last if node.name in self.places]
        cuts = [f"before them with --output {listed(before, 20)}"] if before else []
        cuts += [f"after them with --input {listed(results)}"] if results else []
        fix = f"Cut the model {', or '.join(cuts)}." if cuts else "Export the model that the file was converted from."
        cause = f"The outputs of {self.path} need ops that have no TensorFlow form here: {left_ops(graph)}."
        raise InputError(cause, fix)


def _left(graph: Graph) -> list[Node]:
    return [node for node in graph.ordered() if node.op.startswith(LEFT_PREFIX)]


def left_ops(graph: Graph) -> str:
    """The kinds of op that were not translated, in words."""
    counts = Counter(node.attr("what") for node in _left(graph))
    return ", ".join(f"{what!r}" + (f" ({count} times)" if count > 1 else "") for what, count in counts.items())
