"""Finds the weights that no gradient has reached, from what the checkpoint holds."""

from collections import defaultdict
from collections.abc import Sequence

from export_sdk.graph import ops
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.sources.model import Model
from export_sdk.training.values import stored_value


def without_gradient(model: Model, weights: Sequence[str]) -> list[str]:
    """Those that an optimiser updates, and whose first slot is still all zeros, or that are a bias that is."""
    graph = model.require_graph()
    witnesses = defaultdict(list)
    for node in graph:
        variables = [ops.variable_behind(graph, t) for t in node.inputs[:2]] if ops.is_optimizer_step(node.op) else []
        if len(variables) == 2 and (weight := variables[0]):
            shape, slot = declared_shape(graph, weight.name), variables[1]
            if slot and declared_shape(graph, slot.name) == shape:
                witnesses[weight.name].append(slot.name)
            if len(shape or ()) == 1:
                witnesses[weight.name].append(weight.name)
    return [name for name in weights if any(_is_zero(model, witness) for witness in witnesses[name])]


def _is_zero(model: Model, variable: str) -> bool:
    value = stored_value(model, variable)
    return value is not None and not value.any()
