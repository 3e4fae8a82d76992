"""Finds data augmentation that was left on: random numbers that change a picture or a signal before any layer."""

from collections.abc import Collection, Sequence

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, node_of
from export_sdk.graph.shapes.declared import declared_shape

_LEAST_RANK = 3


def augmented_tensors(graph: Graph, inputs: Collection[str], random: Sequence[str]) -> list[str]:
    """What the first layers read, if all random numbers end in that; otherwise nothing."""
    signals = [name for name in inputs if name in graph and len(declared_shape(graph, name) or ()) >= _LEAST_RANK]
    if not signals or not random:
        return []
    data = graph.downstream(signals, not_through=ops.SHAPE_READERS)
    drawn = graph.downstream(random, not_through=ops.SHAPE_READERS)
    varying = data | drawn
    # A product of two tensors that both vary, such as a random rotation, is no layer.
    layers = [n for n in graph if n.op in ops.LINEAR and n.name in data and node_of(n.inputs[1]) not in varying]
    later = graph.downstream(layer.name for layer in layers)
    meetings = [
        n for n in graph if n.name in data and any(t in drawn and t not in data for t in map(node_of, n.inputs))
    ]
    # Noise that is joined to the input is a generator's, and noise after a layer is the model's own.
    if not meetings or any(node.op.startswith("Concat") or node.name in later for node in meetings):
        return []
    read = (tensor for layer in layers for tensor in layer.inputs)
    return list(dict.fromkeys(t for t in read if node_of(t) in data & drawn and node_of(t) not in later))
