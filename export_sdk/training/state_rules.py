"""Tells a model's state from an update that training left behind, and finds the value that it starts from."""

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import static
from export_sdk.sources.model import Model
from export_sdk.training.state import State
from export_sdk.training.state_writers import moved_from, pools_rows
from export_sdk.training.untrain import Untrained
from export_sdk.training.values import stored_value


def state_evidence(untrained: Untrained, state: State) -> str:
    """What shows that the model is meant to keep this variable from call to call, or nothing."""
    subgraph, live = untrained.subgraph, untrained.live
    whole, model = subgraph.names.graph, subgraph.names.model
    if model.is_inference_function:
        return "the model is an inference function, and writes it in each call"
    writer = whole[state.writer]
    if writer.op not in ops.ASSIGNS or state.variable in (model.trainable or ()):
        return ""
    # What does not build on the last value may be stored once, as a tracker's template is.
    if state.is_loose and state.variable not in whole.upstream(writer.inputs[1:], controls=False):
        return ""
    activations = live.downstream(subgraph.inputs, not_through=ops.SHAPE_READERS)
    sources = moved_from(whole, writer.inputs[1], activations)
    # Statistics of a batch are training's, wherever they are stored.
    if not sources or any(pools_rows(live, live[name]) for name in live.upstream(sources) & activations):
        return ""
    return "each call stores one of its activations there, as it is, and the next call reads it"


def initial_value(model: Model, variable: str) -> np.ndarray | None:
    """The stored value. A local variable has none, and starts from its initialiser if that is a constant."""
    if (stored := stored_value(model, variable)) is not None:
        return stored
    graph = model.require_graph()
    shape = static(declared_shape(graph, variable))
    for node in graph:
        if node.op in ops.ASSIGNS and node.inputs[0] == variable and shape is not None:
            start = graph[graph.origin(node.inputs[1])]
            if (value := graph.value(start.inputs[1] if start.op == "Fill" else start.name)) is not None:
                return np.broadcast_to(value, shape).copy()
    return None
