"""A model's weights by name: its variables, or the weight constants of a frozen graph."""

from dataclasses import replace

import numpy as np

from export_sdk.errors import InputError, listed, nearest
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, without_port_zero
from export_sdk.inspection.variables import list_variables
from export_sdk.sources.checkpoint.bindings import read_bound
from export_sdk.sources.model import HeldWeights, Model, Stored


def is_weight(graph: Graph, node: Node) -> bool:
    """Whether this is a constant that was trained, as opposed to a shape, an axis or an epsilon."""
    if node.value is None or node.value.dtype.name not in ("float16", "float32", "float64", "int8", "uint8"):
        return False
    return node.value.ndim > 0 or f"{node.name}/read" in graph


class WeightIndex:
    """The weights of a model, listed without loading and loaded one at a time."""

    def __init__(self, model: Model) -> None:
        self._graph = graph = model.graph or Graph()
        self._weights = model.weights
        if model.weights is None or not model.weights.entries:
            held = {node.name: node.value for node in graph if node.value is not None and is_weight(graph, node)}
            entries = {name: Stored(value.shape, value.dtype.name) for name, value in held.items()}
            self._weights = HeldWeights(entries, held.__getitem__)
            model = replace(model, weights=self._weights, trainable=None)
        self._model = model
        self.variables = list_variables(model)
        self._keys = {name: one.key for one in self.variables for name in (one.key, one.name)}

    def read(self, name: str) -> np.ndarray:
        """The values of a variable, by its name, key or node, or of any constant."""
        bare, graph = without_port_zero(name.strip()), self._graph
        if self._weights and (key := self._keys.get(name) or self._keys.get(bare)):
            return self._weights.read(key)
        if bare not in graph:
            close = nearest(bare, [variable.name for variable in self.variables])
            fix = f"Did you mean {listed(close)}?" if close else "--variables lists the weights."
            raise InputError(f"The model has no weight {name!r}.", fix)
        node = graph[graph.origin(bare, ops.READS)]
        binding = self._model.bindings.get(node.name)
        if node.value is not None:
            return node.value
        if self._weights and binding and binding.key in self._weights.entries:
            return read_bound(self._weights, binding)
        fix = "`run --fetch` shows a computed tensor, and --variables lists the stored ones."
        raise InputError(f"{name!r} ({node.op}) has no stored value.", fix)
