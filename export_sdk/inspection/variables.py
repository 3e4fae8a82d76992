"""The stored tensors of a model, with the part that each plays."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph
from export_sdk.sources.checkpoint.bindings import OBJECT_KEY_SUFFIX
from export_sdk.sources.checkpoint.reader import OBJECT_GRAPH_KEY
from export_sdk.sources.model import Model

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


def list_variables(model: Model) -> tuple[Variable, ...]:
    """Every stored tensor. Where the source does not mark what was trained, the roles are read from names."""
    if model.weights is None:
        return ()
    keys = {name: binding.key for name, binding in model.bindings.items()}
    trained = None if model.trainable is None else {keys[name] for name in model.trainable if name in keys}
    slots = {keys[name] for name in _optimizer_slots(model.graph or Graph()) if name in keys}
    names = {
        key: model.weights.variable_names.get(key) or key.removesuffix(OBJECT_KEY_SUFFIX)
        for key in model.weights.entries
        if key != OBJECT_GRAPH_KEY and not key.endswith("OBJECT_CONFIG_JSON")
    }
    uses = Counter(names.values())
    variables = []
    for key, name in names.items():
        shape, dtype = model.weights.entries[key]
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
