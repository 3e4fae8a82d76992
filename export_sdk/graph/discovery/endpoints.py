"""Finds a model's inputs and outputs from its structure, without TensorFlow.

A feature is a source of data that reaches a layer with weights; any other source is a label. The outputs of a
training graph are what meets a label on the way to the loss. Those of an inference graph are where it ends.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.discovery.flow import LAYERS, flow_of, is_source
from export_sdk.graph.discovery.predictions import find_predictions, network_ends
from export_sdk.graph.ir import Graph, Node, node_of, reachable
from export_sdk.graph.shapes.declared import declared_shape


@dataclass(frozen=True)
class Discovery:
    """The likely outputs, `ranked` best first with a reason each. None is `chosen` unless the structure decides."""

    chosen: Sequence[str]
    ranked: Mapping[str, str]


def find_inputs(graph: Graph, outputs: Sequence[str], given: Collection[str] = ()) -> list[str]:
    """The placeholders and readers that the outputs need besides `given`. Training switches are among them."""

    def is_input(tensor: str) -> bool:
        node = graph[tensor]
        return is_source(graph, node) and not (ops.calls_python(node.op) and _lies_in_model(graph, node, given))

    needed = reachable(outputs, lambda tensor: () if tensor in given or is_input(tensor) else graph[tensor].inputs)
    found = [tensor for tensor in needed if tensor not in given and is_input(tensor)]
    position = {name: index for index, name in enumerate(graph.nodes)}
    return sorted(found, key=lambda tensor: (position[node_of(tensor)], tensor))


def _lies_in_model(graph: Graph, node: Node, given: Collection[str]) -> bool:
    before = reachable(node.inputs, lambda tensor: graph[tensor].inputs)
    return any(graph[tensor].op in LAYERS or tensor in given or node_of(tensor) in given for tensor in before)


def find_outputs(graph: Graph, inputs: Collection[str] = ()) -> Discovery:
    """`inputs` are tensors that the user has already named."""
    flow = flow_of(graph, inputs)
    readers = graph.consumers()
    predictions = find_predictions(flow, readers)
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
        predictions = [tensor for tensor in predictions if not flow.of(tensor).isdisjoint(inputs)]
        ends = [name for name in ends if not flow.of(name).isdisjoint(inputs)]
    others = dict.fromkeys(sorted(ends, key=lambda name: -flow.depth[name]), "nothing reads it")
    if flow.trains:
        guesses = {} if predictions else dict.fromkeys(network_ends(flow, readers), "a network ends there")
        others = guesses or {name: reason for name, reason in others.items() if declared_shape(graph, name) != ()}
    likely = predictions or ([] if flow.trains else list(others))
    # Copies of a network with inputs of their own, such as towers, are a choice that only the user can make.
    shared = frozenset.intersection(*map(flow.of, likely)) if likely else None
    ranked = dict.fromkeys(predictions, "it feeds the loss, and is no label")
    ranked |= {name: reason for name, reason in others.items() if name not in ranked}
    return Discovery(likely if shared else [], ranked)
