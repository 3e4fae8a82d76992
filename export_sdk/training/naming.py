"""From the names that users type to tensors, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from export_sdk.errors import InputError, listed, suggestion
from export_sdk.graph import ops
from export_sdk.graph.cut import renamed, renamed_tensor, valid_name
from export_sdk.graph.ir import Graph, split_port, tensor_name, with_port
from export_sdk.graph.shapes.declared import declared_dtype, declared_shape
from export_sdk.graph.signatures import output_dtypes, registered_op
from export_sdk.options.command import export_command
from export_sdk.options.config import GraphOptions
from export_sdk.options.specs import parse_input
from export_sdk.records import Shape
from export_sdk.sources.model import Model


@dataclass(frozen=True)
class SourceTensor:
    """A tensor of the source model, with its `label` for users. `dims` and `value` are as the user gave them.

    `reason` says why it was chosen as an endpoint, unless the user named it. One that `is_state` is the export's
    own, and no option can name it.
    """

    tensor: str
    label: str
    dtype: str
    reason: str = ""
    dims: Shape | None = None
    value: np.ndarray | None = None
    is_state: bool = False

    @property
    def is_named(self) -> bool:
        return not self.reason


def port_dtypes(graph: Graph, name: str) -> list[str] | None:
    """The dtype of each port of a node, or None for an op that TensorFlow does not have."""
    node = graph[name]
    definition = registered_op(node.op)
    return [dtype for _, dtype in output_dtypes(node, definition)] if definition else None


def dtype_of(graph: Graph, tensor: str) -> str:
    dtypes, port = port_dtypes(graph, tensor) or [], split_port(tensor)[1]
    return dtypes[port] if port < len(dtypes) else declared_dtype(graph, tensor) or "float32"


class Names:
    """The names of a model's tensors. `model` has ones that TensorFlow accepts; users see and type the old ones."""

    def __init__(self, model: Model) -> None:
        graph = model.require_graph()
        self._valid: dict[str, str] = {}
        taken = graph.copy()
        for node in graph:
            if (name := valid_name(node.name)) != node.name:
                self._valid[node.name] = taken.put(node.but(name=taken.free_name(name)))
        self._original = {new: old for old, new in self._valid.items()}
        self.model = self._with_valid_names(model) if self._valid else model
        self.graph = self.model.require_graph()
        signature = self.model.signature
        self._keys = {**signature.outputs, **signature.inputs} if signature else {}
        self._keyed = bool(signature and signature.keyed)

    def _with_valid_names(self, model: Model) -> Model:
        tensor = partial(renamed_tensor, names=self._valid)
        signature = model.signature and replace(
            model.signature,
            inputs={key: tensor(old) for key, old in model.signature.inputs.items()},
            outputs={key: tensor(old) for key, old in model.signature.outputs.items()},
        )
        return replace(
            model,
            graph=renamed(model.require_graph(), self._valid),
            original=None,
            bindings={tensor(name): binding for name, binding in model.bindings.items()},
            trainable=model.trainable and frozenset(map(tensor, model.trainable)),
            aliases={name: tensor(old) for name, old in model.aliases.items()},
            signature=signature,
        )

    def find(self, name: str, port: int | None, option: str) -> tuple[str, str]:
        """The tensor, and what the manifest calls it. For Keras and TF2, keys and layers come before nodes."""
        typed, node = tensor_name(name, port or 0), self._valid.get(name, name)
        if self._keyed or node not in self.graph.nodes:
            signature = self.model.signature
            outputs = signature.outputs if signature and option == "--output" else {}
            for table in (outputs, self._keys, self.model.aliases):
                key = next((key for key in (typed, with_port(typed)) if key in table), None)
                if key is not None:
                    return table[key], self.label(table[key], key)
        if node not in self.graph.nodes:
            known = [*self._keys, *self.model.aliases, *(self._original.get(n, n) for n in self.graph.nodes)]
            fix = suggestion(name, known, "`inspect MODEL --nodes` lists the names.")
            fix += f" The model's own endpoints are {listed(list(self._keys))}." if self._keys else ""
            raise InputError(f"{option} {name!r} is not in the model.", fix)
        if typed in self.model.aliases:
            return self.model.aliases[typed], with_port(typed)
        dtypes = port_dtypes(self.graph, node)
        if dtypes and (port or 0) >= len(dtypes):
            raise InputError(f"{option} {name!r} has no port {port}.", f"Its last port is {len(dtypes) - 1}.")
        return tensor_name(node, port or 0), with_port(typed)

    def find_input(self, text: str) -> str:
        """The tensor of an --input, without TensorFlow: a number that may be a port or a size is taken for a size."""
        spec = parse_input(text)
        return self.find(spec.name, None if spec.ambiguous else spec.port, "--input")[0]

    def label(self, tensor: str, key: str | None = None) -> str:
        if key is not None and self._keyed:
            return key
        name, port = split_port(tensor)
        return f"{self._original.get(name, name)}:{port}"

    def shape(self, tensor: str) -> Shape | None:
        """As the file declares it, or else as TensorFlow infers it."""
        shape, op = declared_shape(self.graph, tensor), self.graph[tensor].op
        if shape is not None or op in ops.PLACEHOLDERS or ops.is_reader(op):
            return shape
        from export_sdk.graph.shapes.kernels import imported_shape

        return imported_shape(self.graph, tensor)


def spec_to_paste(label: str, shape: Shape | None) -> str:
    """An --input with batch 1, and a word in capitals where the user must put a size."""
    if shape is None:
        return f"{label}:DIMS"
    words = ("BATCH", "HEIGHT", "WIDTH", "CHANNELS") if len(shape) == 4 else ("SIZE",) * len(shape)
    sizes = [str(size or word) for size, word in zip(shape, words, strict=True)]
    # In [steps, None, features] the batch is the open axis, so the export is left to decide on the first.
    if len(shape) == 3 and (shape[0] or 1) > 1 and None in shape:
        sizes[0] = "?"
    elif len(shape) > 1 or shape in ((None,), (0,)):
        sizes[0] = "1"
    return f"{label}:{','.join(sizes)}" if sizes else label


def command_to_paste(config: GraphOptions, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    return export_command(replace(config, inputs=tuple(inputs), outputs=tuple(outputs)))
