"""A model's weights by name: its variables, or the weight constants of a frozen graph."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from export_sdk.errors import InputError, suggestion
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, without_port_zero
from export_sdk.sources.checkpoint.bindings import OBJECT_KEY_SUFFIX
from export_sdk.sources.checkpoint.reader import OBJECT_GRAPH_KEY
from export_sdk.sources.model import HeldWeights, Model, Stored, Weights
from export_sdk.training.values import stored_value

Role = Literal["trainable", "non-trainable", "optimizer"]

# The names that TensorFlow's own optimisers and layers give, for where no graph says more.
_OPTIMIZER_KEY = re.compile(
    r"/(Adam|AdamW|Adamax|Nadam|Momentum|RMSProp|Adagrad|Adadelta|Ftrl)(_\d+)?$|beta[12]_power|OPTIMIZER_SLOT|^optimizer/"
)
_UNTRAINED_KEY = re.compile(r"(moving|running)_(mean|var)|ExponentialMovingAverage|global_step|save_counter|keras_api")


@dataclass(frozen=True)
class Variable:
    """A stored tensor. `key` is its name in the checkpoint, which differs from `name` only in an object-based one."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    count: int
    trainable: bool
    role: Role
    key: str


def is_weight(graph: Graph, node: Node) -> bool:
    """Whether this is a constant that was trained, as opposed to a shape, an axis or an epsilon."""
    if node.value is None or node.value.dtype.name not in ("float16", "float32", "float64", "int8", "uint8"):
        return False
    return node.value.ndim > 0 or f"{node.name}/read" in graph


class WeightIndex:
    """The weights of a model, listed without loading and loaded one at a time."""

    def __init__(self, model: Model) -> None:
        self._graph = graph = model.graph or Graph()
        weights = model.weights
        # The variables of a .tflite file are only its state, and those of a frozen graph only what it updates.
        if weights is None or not weights.entries or model.tflite or model.kind == "frozen_graph":
            held = {node.name: node.value for node in graph if node.value is not None and is_weight(graph, node)}
            if weights and not model.tflite:
                held |= {key: weights.read(key) for key in weights.entries}
            entries = {name: Stored(value.shape, value.dtype.name) for name, value in held.items()}
            weights = HeldWeights(entries, held.__getitem__)
            model = replace(model, weights=weights, bindings={}, trainable=None)
        self._model, self._weights = model, weights
        self.variables = _list_variables(model, weights)
        self._keys = {name: one.key for one in self.variables for name in (one.key, one.name)}

    def read(self, name: str) -> np.ndarray:
        """The values of a variable, by its name, key or node, or of any constant."""
        bare, graph = without_port_zero(name.strip()), self._graph
        if key := self._keys.get(name) or self._keys.get(bare):
            return self._weights.read(key)
        if bare not in graph:
            fix = suggestion(bare, [variable.name for variable in self.variables], "--variables lists the weights.")
            raise InputError(f"The model has no weight {name!r}.", fix)
        node = graph[graph.origin(bare, ops.READS)]
        value = stored_value(self._model, node.name) if node.value is None else node.value
        if value is not None:
            return value
        fix = "`run --fetch` shows a computed tensor, and --variables lists the stored ones."
        raise InputError(f"{name!r} ({node.op}) has no stored value.", fix)


def _list_variables(model: Model, weights: Weights) -> tuple[Variable, ...]:
    """Every stored tensor. Where the source does not mark what was trained, the roles are read from names."""
    keys = {name: binding.key for name, binding in model.bindings.items()}
    trained = None if model.trainable is None else {keys[name] for name in model.trainable if name in keys}
    slots = {keys[name] for name in _optimizer_slots(model.graph or Graph()) if name in keys}
    names = {
        key: weights.variable_names.get(key) or key.removesuffix(OBJECT_KEY_SUFFIX)
        for key in weights.entries
        if key != OBJECT_GRAPH_KEY and not key.endswith("OBJECT_CONFIG_JSON")
    }
    uses = Counter(names.values())
    variables = []
    for key, name in names.items():
        shape, dtype = weights.entries[key]
        role: Role = "non-trainable"
        if trained is not None and key in trained:
            role = "trainable"
        elif key in slots or _OPTIMIZER_KEY.search(key):
            role = "optimizer"
        elif trained is None and "float" in dtype and not _UNTRAINED_KEY.search(f"{key} {name}"):
            role = "trainable"
        unique = name if uses[name] == 1 else key.removesuffix(OBJECT_KEY_SUFFIX)
        variables.append(Variable(unique, shape, dtype, math.prod(shape), role == "trainable", role, key))
    return tuple(variables)


def _optimizer_slots(graph: Graph) -> Iterator[str]:
    for node in graph:
        if ops.is_optimizer_step(node.op):
            yield from (variable.name for tensor in node.inputs[1:] if (variable := ops.variable_behind(graph, tensor)))
