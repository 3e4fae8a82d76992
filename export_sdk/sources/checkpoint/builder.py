"""A graph built by the user's own function, with the weights of a checkpoint."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from export_sdk.errors import InputError, one_line, suggestion
from export_sdk.graph import ops
from export_sdk.graph.ir import node_of, without_port_zero
from export_sdk.options.specs import InputSpec, parse_sized_inputs
from export_sdk.sources.checkpoint.bindings import bind_variables
from export_sdk.sources.checkpoint.objects import bind_objects, new_trackables, restore_keras_classes
from export_sdk.sources.checkpoint.reader import Checkpoint
from export_sdk.sources.model import Model, Signature
from export_sdk.sources.traced import flatten_named, from_tf_graph
from export_sdk.sources.user_code import imported


def build_model(builder: str, inputs: Sequence[str], prefix: Path) -> Model:
    """The function gets one placeholder for each --input, in order."""
    weights = Checkpoint(prefix)
    cause = "--builder makes its placeholders from --input, so each input needs a name and a whole shape."
    specs = parse_sized_inputs(inputs, cause)
    made: list[Any] = []
    try:
        with tf.Graph().as_default() as graph, _function(builder) as function:
            with new_trackables() as made:
                given, outputs = _call(function, builder, specs)
            model = from_tf_graph(graph, "builder")
            flat, outputs = model.require_graph(), {key: model.aliases.get(t, t) for key, t in outputs.items()}
            used = [node for node in flat.pruned(outputs.values()) if node.op in ops.VARIABLES]
            by_object = bind_objects(made, weights, {node.name: node.attr("shape") for node in used})
    finally:
        restore_keras_classes(made)
    return replace(
        model,
        path=prefix,
        files=tuple(weights.files),
        weights=weights,
        bindings={**bind_variables(flat, weights), **by_object},
        signature=Signature("the builder's interface", given, outputs, keyed=True),
    )


def _call(
    function: Callable[..., Any], builder: str, specs: Sequence[InputSpec]
) -> tuple[dict[str, str], dict[str, str]]:
    """The tensors that the function takes and returns, by their names for the user."""
    try:
        placeholders = [
            tf.compat.v1.placeholder(spec.dtype or "float32", [size or 1 for size in spec.dims or ()], spec.name)
            for spec in specs
        ]
        result = function(*placeholders)
    except Exception as error:
        raise _failure(builder, error) from error
    named = flatten_named(result, f"--builder {builder}")
    outputs = {key or tensor.name: without_port_zero(tensor.name) for key, tensor in named}
    return {tensor.name: node_of(tensor.name) for tensor in placeholders}, outputs


def _failure(builder: str, error: Exception) -> InputError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "site-packages" not in frame.filename]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    cause = f"--builder {builder} raised {type(error).__name__}{place}: {one_line(error)}"
    return InputError(cause, "It gets one placeholder for each --input, in order and with that whole shape, batch too.")


@contextmanager
def _function(builder: str) -> Iterator[Callable[..., Any]]:
    """The named function, with its own folder importable while it runs."""
    source, _, name = builder.replace("：", ":").rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f"--builder {builder!r} is not understood.", "Write MODULE:FUNCTION or FILE.py:FUNCTION.")
    with imported(source, f"--builder {builder}") as module:
        if not callable(getattr(module, name, None)):
            raise InputError(f"{source} has no function {name!r}.", suggestion(name, dir(module)))
        yield getattr(module, name)
