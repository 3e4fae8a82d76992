"""Models from TensorFlow's own objects: a tf.Graph, or a traced function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf
from tensorboard.compat.proto.graph_pb2 import GraphDef

from export_sdk import limits
from export_sdk.errors import InputError
from export_sdk.graph.ir import Node, constant, make_node, node_of, shape_attr, type_attr, without_port_zero
from export_sdk.graph.tf_private import eager_mode
from export_sdk.sources.graph_files import from_graph_def
from export_sdk.sources.model import Binding, HeldWeights, Model, Signature, Stored


def flatten_named(structure: Any, owner: str) -> list[tuple[str, Any]]:
    """The tensors in nested lists, tuples and dicts. Those under a dict are named by their path, others by nothing."""
    found = []
    pending: list[tuple[tuple[str, ...], bool, Any]] = [((), False, structure)]
    while pending:
        path, named, item = pending.pop()
        if len(path) > limits.NESTING:
            raise InputError(f"{owner} returned a result nested more than {limits.NESTING} deep.", "Flatten it.")
        if isinstance(item, Mapping):
            pending += [((*path, str(key)), True, item[key]) for key in reversed(list(item))]
        elif isinstance(item, list | tuple):
            pending += [((*path, str(index)), named, item[index]) for index in reversed(range(len(item)))]
        elif isinstance(item, tf.Tensor):
            found.append(("_".join(path) if named else "", item))
        else:
            cause = f"{owner} returned a {type(item).__name__}, which is no tensor."
            raise InputError(cause, "Return a tensor, or lists, tuples or dicts of tensors.")
    if not found:
        raise InputError(f"{owner} returned no tensor.", "Return the model's outputs.")
    return found


def from_tf_graph(graph: Any, kind: str) -> Model:
    graph_def = GraphDef.FromString(graph.as_graph_def(add_shapes=True).SerializeToString())
    trainable = frozenset(node_of(variable.name) for variable in graph.get_collection("trainable_variables"))
    model = from_graph_def(graph_def, kind, None)
    return replace(model, trainable=trainable or None, tensorflow_version=tf.__version__)


def from_concrete_function(
    function: Any, kind: str, inputs: Sequence[str], outputs: Sequence[str], names: Mapping[int, str] | None = None
) -> Model:
    """`inputs` and `outputs` name the function's flat tensors; `names` renames variables by their id."""
    model = from_tf_graph(function.graph, kind)
    by_handle = {id(variable.handle): variable for variable in function.variables}
    held: dict[str, Any] = {}
    bindings: dict[str, Binding] = {}
    captured: list[Node] = []
    for outside, inside in function.graph.captures:
        name = inside.op.name
        if (variable := by_handle.get(id(outside))) is not None:
            key = wanted = (names or {}).get(id(variable), node_of(variable.name))
            while key in held:
                key = f"{wanted}_{len(held)}" if key == wanted else key + "_"
            held[key], bindings[name] = variable, Binding(key)
            kinds = {"dtype": type_attr(variable.dtype.name), "shape": shape_attr(tuple(variable.shape))}
            captured.append(make_node(name, "VarHandleOp", shared_name=key, **kinds))
        elif outside.dtype == tf.resource or not hasattr(outside, "numpy"):
            cause = f"The model uses {name!r}, a lookup table or a tensor from outside that cannot be frozen."
            raise InputError(cause, "Export the part after it; for a model of TensorFlow 1, pass its Session.")
        else:
            captured.append(constant(name, tf.constant(outside).numpy()))
    for graph in filter(None, (model.graph, model.original)):
        for node in captured:
            graph.put(node)
    if any(not hasattr(variable.handle, "numpy") for variable in held.values()):
        raise InputError("The model's variables live in a TensorFlow 1 graph.", "Pass its Session instead.")
    entries = {key: Stored(tuple(variable.shape), variable.dtype.name) for key, variable in held.items()}
    signature = Signature(
        "the model's own interface",
        {key: tensor.op.name for key, tensor in zip(inputs, function.inputs, strict=False)},
        {key: without_port_zero(tensor.name) for key, tensor in zip(outputs, function.outputs, strict=True)},
        keyed=True,
    )
    return replace(
        model,
        weights=HeldWeights(entries, lambda key: _value(held[key])),
        bindings=bindings,
        trainable=frozenset(name for name, binding in bindings.items() if held[binding.key].trainable),
        signature=signature,
    )


def _value(variable: Any) -> Any:
    with eager_mode():
        return variable.numpy()


def output_names(structure: Any) -> list[str]:
    """Names for a function's flat outputs: dict keys, or output_0 and on, as in a SavedModel."""
    if isinstance(structure, Mapping) and not any(tf.nest.is_nested(value) for value in structure.values()):
        return [str(key) for key in sorted(structure) if structure[key] is not None]
    return [f"output_{index}" for index, _ in enumerate(t for t in tf.nest.flatten(structure) if t is not None)]
