"""Models that the caller holds in Python: a Keras model, a tf.function or a Session."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from export_sdk.errors import InputError, one_line
from export_sdk.graph import ops
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import static
from export_sdk.graph.tf_private import eager_mode
from export_sdk.options.config import SourceOptions
from export_sdk.sources.keras.models import from_keras_model, typed_specs
from export_sdk.sources.mixed_precision import in_float32
from export_sdk.sources.model import Binding, HeldWeights, Model, Stored
from export_sdk.sources.traced import from_concrete_function, from_tf_graph, output_names


def from_live(live: Any, config: SourceOptions) -> Model:
    if isinstance(live, tf.compat.v1.Session | tf.compat.v1.InteractiveSession):
        return _from_session(live)
    with eager_mode():
        if hasattr(live, "layers") and callable(live):
            return in_float32(from_keras_model(live, "keras", config))
        if hasattr(live, "get_concrete_function") or isinstance(live, tf.types.experimental.ConcreteFunction):
            return in_float32(_from_function(live, config))
    cause = f"A {type(live).__name__} cannot be exported."
    raise InputError(cause, "Pass a path, a Keras model, a tf.function or a tf.compat.v1.Session.")


def _from_function(function: Any, config: SourceOptions) -> Model:
    names = None
    if hasattr(function, "get_concrete_function"):
        specs = [] if getattr(function, "input_signature", None) is not None else typed_specs(config.inputs)
        names = [spec.name for spec in specs] or None
        try:
            function = function.get_concrete_function(*specs)
        except Exception as error:
            cause = f"The function cannot be traced: {one_line(error)}"
            raise InputError(cause, "Give one input with its whole shape for each argument, in order.") from error
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    names = names or [tensor.op.name for tensor in arguments]
    return from_concrete_function(function, "function", names, output_names(function.structured_outputs))


def _from_session(session: Any) -> Model:
    model = from_tf_graph(session.graph, "session")
    graph = model.require_graph()
    variables = {node.name: node for node in graph if node.op in ops.VARIABLES}
    # The caller's graph gains no node, so a resource is read through a read op that it already has.
    reads = {name: name for name, node in variables.items() if node.op != "VarHandleOp"}
    for node in model.original or graph:
        if node.op == "ReadVariableOp" and not node.controls and node.inputs[0] in variables:
            reads.setdefault(node.inputs[0], node.name)

    def read(key: str) -> np.ndarray:
        try:
            return session.run(reads[key] + ":0")
        except (tf.errors.OpError, RuntimeError) as error:
            cause = f"The Session has no value for the variable {key!r}: {one_line(error, 100)}"
            raise InputError(cause, "Restore or initialise it first, and keep the Session open.") from error

    shapes = {name: static(declared_shape(graph, name)) for name in reads}
    entries = {
        name: Stored(shape, variables[name].attr("dtype")) for name, shape in shapes.items() if shape is not None
    }
    return replace(model, weights=HeldWeights(entries, read), bindings={name: Binding(name) for name in entries})
