"""Finds a model's inputs and outputs from its structure, without TensorFlow.

A feature is a source of data that reaches a layer with weights; any other source is a label. The outputs of a
training graph are what meets a label on the way to the loss. Those of an inference graph are where it ends.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.discovery.flow import LAYERS, flow_of, is_source
from export_sdk.graph.discovery.predictions import find_predictions, network_ends
from export_sdk.graph.ir import Graph, Node, node_of, reachable
from export_sdk.graph.shapes.declared import declared_shape


@dataclass(frozen=True)
class Candidate:
    tensor: str
    reason: str


@dataclass(frozen=True)
class Discovery:
    """The outputs that the structure gives: none is `chosen` where it does not decide. `ranked` has the best first."""

    chosen: tuple[Candidate, ...]
    ranked: tuple[Candidate, ...]


def find_inputs(graph: Graph, outputs: Sequence[str], given: Collection[str] = ()) -> list[Candidate]:
    """The placeholders and readers that the outputs need besides `given`. Training switches are among them."""

    def is_input(tensor: str) -> bool:
        node = graph[tensor]
        return is_source(graph, node) and not (ops.calls_python(node.op) and _lies_in_model(graph, node, given))

    needed = reachable(outputs, lambda tensor: () if tensor in given or is_input(tensor) else graph[tensor].inputs)
    found = [tensor for tensor in needed if tensor not in given and is_input(tensor)]
    position = {name: index for index, name in enumerate(graph.nodes)}
    return [
        Candidate(tensor, "a placeholder" if graph[tensor].op in ops.PLACEHOLDERS else "where the input pipeline ends")
        for tensor in sorted(found, key=lambda tensor: (position[node_of(tensor)], tensor))
    ]


def _lies_in_model(graph: Graph, node: Node, given: Collection[str]) -> bool:
    before = reachable(node.inputs, lambda tensor: graph[tensor].inputs)
    return any(graph[tensor].op in LAYERS or tensor in given or node_of(tensor) in given for tensor in before)


def find_outputs(graph: Graph, inputs: Collection[str] = ()) -> Discovery:
    """`inputs` are tensors that the user has already named."""
    flow = flow_of(graph, inputs)
    readers = graph.consumers()
    predictions = [Candidate(t, "it feeds the loss, and is no label") for t in find_predictions(flow, readers)]
    ends = [
        node.name
        for node in flow.order
        if node.name in flow.sources
        and (not predictions or flow.sources[node.name] <= flow.features)
        and all("Summary" in reader.op for reader in readers[node.name])
        and not (node.op == "Identity" and graph[node.inputs[0]].op in ops.SWITCHES)
        and node.op not in ops.SWITCHES | {"Exit", "NextIteration"}
        and node.attr("T") != "string"
    ]
    if any(flow.depth[name] for name in ends):
        ends = [name for name in ends if flow.depth[name]]
    if inputs:
        predictions = [c for c in predictions if not flow.of(c.tensor).isdisjoint(inputs)]
        ends = [name for name in ends if not flow.of(name).isdisjoint(inputs)]
    others = [Candidate(name, "nothing reads it") for name in sorted(ends, key=lambda name: -flow.depth[name])]
    if flow.trains:
        guesses = [] if predictions else [Candidate(t, "a network ends there") for t in network_ends(flow, readers)]
        others = guesses or [other for other in others if declared_shape(graph, other.tensor) != ()]
    likely = predictions or ([] if flow.trains else others)
    # Copies of a network with inputs of their own, such as towers, are a choice that only the user can make.
    shared = frozenset.intersection(*(flow.of(candidate.tensor) for candidate in likely)) if likely else None
    ranked = [*predictions, *(other for other in others if all(other.tensor != c.tensor for c in predictions))]
    return Discovery(tuple(likely) if shared else (), tuple(ranked))
