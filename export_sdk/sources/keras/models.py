"""Traces a model of Keras 2 or 3 for inference, keeping the names of its layers."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import tensorflow as tf

from export_sdk.errors import InputError
from export_sdk.graph.ir import without_port_zero
from export_sdk.options.config import SourceOptions
from export_sdk.options.specs import parse_sized_inputs
from export_sdk.sources.keras.description import reason_of
from export_sdk.sources.model import Model
from export_sdk.sources.traced import from_concrete_function, output_names


def typed_specs(inputs: Sequence[str]) -> list[Any]:
    """TensorSpecs from --input, for a model that declares no inputs."""
    cause = "The model does not declare its inputs, so each needs a name and a whole shape."
    specs = parse_sized_inputs(inputs, cause)
    return [tf.TensorSpec(spec.dims, spec.dtype or "float32", spec.name) for spec in specs]


def _layer_name(tensor: Any) -> str:
    return tensor._keras_history[0].name


def _shape(tensor: Any, streams: bool) -> list[int | None]:
    """Keras has time on axis 1, and its recurrent layers take any number of steps."""
    return [None if streams and axis == 1 else size for axis, size in enumerate(tensor.shape)]


def from_keras_model(keras_model: Any, kind: str, options: SourceOptions) -> Model:
    declared = getattr(keras_model, "inputs", None)
    if declared:
        specs = [tf.TensorSpec(_shape(tensor, options.stream), tensor.dtype) for tensor in declared]
        input_names = [_layer_name(tensor) for tensor in declared]
        # A Sequential of Keras 3 has no `input` until it is called.
        structure = keras_model.input if len(declared) > 1 or hasattr(keras_model, "input") else 0
    else:
        specs = typed_specs(options.inputs)
        input_names = [spec.name for spec in specs]
        structure = specs if len(specs) > 1 else 0
    results: dict[str, list[Any]] = {}

    @tf.function(autograph=not declared)
    def model(*tensors: Any) -> Any:
        results.clear()
        return keras_model(tf.nest.pack_sequence_as(structure, list(tensors)), training=False)

    try:
        with _recording(keras_model, results):
            function = model.get_concrete_function(*specs)
    except Exception as error:
        cause = f"The Keras model cannot be traced: {reason_of(error)}"
        raise InputError(cause, "Check that it runs inside a tf.function, on the TensorFlow backend.") from error
    paths = {id(weight.value): weight.path for weight in keras_model.weights if hasattr(weight, "path")}
    outputs = _output_names(keras_model, function.structured_outputs)
    traced = from_concrete_function(function, kind, input_names, outputs, paths)
    layers = {
        f"{name}:{index}" if index else name: without_port_zero(tensor.name)
        for name, tensors in results.items()
        for index, tensor in enumerate(tensors)
        if getattr(tensor, "graph", None) is function.graph
    }
    aliases = {name: traced.aliases.get(tensor, tensor) for name, tensor in layers.items()}
    return replace(traced, aliases={**traced.aliases, **aliases})


def _output_names(keras_model: Any, structure: Any) -> list[str]:
    numbered = output_names(structure)
    declared = getattr(keras_model, "outputs", None) or ()
    if isinstance(structure, Mapping) or len(declared) != len(numbered):
        return numbered
    names = [_layer_name(tensor) for tensor in declared]
    return [f"{name}_{names[:at].count(name)}" if name in names[:at] else name for at, name in enumerate(names)]


@contextmanager
def _recording(keras_model: Any, results: dict[str, list[Any]]) -> Iterator[None]:
    """While this lasts, each layer notes its result. A name that is called twice stands for no one tensor."""

    def recorder(layer: Any) -> Any:
        original = layer.call

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            results[layer.name] = [] if layer.name in results else tf.nest.flatten(result)
            return result

        return call

    with ExitStack() as undo:
        pending = list(keras_model.layers)
        while pending:
            layer = pending.pop()
            pending += getattr(layer, "layers", ())
            if "call" not in vars(layer):
                vars(layer)["call"] = recorder(layer)
                undo.callback(vars(layer).pop, "call")
        yield
