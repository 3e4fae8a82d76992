"""Chooses the stored value of each variable that the outputs need. None is ever initialised."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk import limits
from export_sdk.errors import InputError, listed, nearest
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import byte_size, static
from export_sdk.records import Decision, Finding
from export_sdk.sources.checkpoint.bindings import bound_shape, read_bound
from export_sdk.sources.model import Binding, Model
from export_sdk.training.choices import GIVEN

_EMA_SUFFIX = "/ExponentialMovingAverage"
_MAX_LISTED = 200


@dataclass(frozen=True)
class ChosenWeights:
    """The place of each variable's value. There is a decision where the checkpoint has both raw and averaged ones."""

    bindings: Mapping[str, Binding]
    findings: Sequence[Finding] = ()
    decisions: Sequence[Decision] = ()


def stored_value(model: Model, variable: str) -> np.ndarray | None:
    binding = model.bindings.get(variable)
    if model.weights and binding and binding.key in model.weights.entries:
        return read_bound(model.weights, binding)
    return None


def stored_variables(graph: Graph, pinned: Collection[str]) -> list[str]:
    return [node.name for node in graph if node.op in ops.VARIABLES and node.name not in pinned]


def faults(model: Model, graph: Graph, variables: Collection[str]) -> list[str]:
    """What is wrong with each variable that cannot be restored."""
    found: list[str] = []
    for name in variables:
        binding, wanted = model.bindings.get(name), declared_shape(graph, name)
        if not model.weights or not binding or binding.key not in model.weights.entries:
            close = nearest(name, model.weights.entries, 1) if model.weights and len(found) < 10 else []
            found.append(f"{name!r} is missing" + (f" (nearest: {close[0]!r})" if close else ""))
            continue
        shape, dtype = bound_shape(model.weights, binding), model.weights.entries[binding.key].dtype
        if static(wanted) not in (None, shape):
            found.append(f"{name!r} is {list(wanted or ())} in the graph but {list(shape)} in the checkpoint")
        elif dtype != graph[name].attr("dtype"):
            found.append(f"{name!r} is {graph[name].attr('dtype')} in the graph but {dtype} in the checkpoint")
    return found


def _require_restorable(model: Model, graph: Graph, variables: Collection[str]) -> None:
    """Also refuses, from the shapes alone, weights that no .pb can hold."""
    if variables and model.weights is None:
        cause = f"The graph is not frozen: it has variables such as {listed(list(variables), 3)}, but no weights."
        fix = "Name its checkpoint as the model, and give this file with --graph (or the code with --builder)."
        raise InputError(cause, fix)
    size = sum(byte_size(static(declared_shape(graph, name)) or (), graph[name].attr("dtype")) for name in variables)
    size += sum(node.value.nbytes for node in graph if node.value is not None)
    if size > limits.GRAPH_BYTES:
        cause = f"The weights take {size / 2**30:.1f} GiB, and protobuf lets a .pb hold 2 GB."
        raise InputError(cause, "Export the model in parts, with --input and --output.")
    if found := faults(model, graph, variables):
        more = f"; and {len(found) - _MAX_LISTED} more" if len(found) > _MAX_LISTED else ""
        cause = f"The checkpoint does not fit the graph: {'; '.join(found[:_MAX_LISTED])}{more}."
        fix = "Check that both come from the same training run; `inspect --variables` lists what is stored."
        raise InputError(cause, fix)


def choose_weights(model: Model, graph: Graph, variables: Collection[str], kind: str) -> ChosenWeights:
    """For `--weights raw` or `ema`, if the variables can be restored. Moving statistics may have shadows too."""
    _require_restorable(model, graph, variables)
    trained = [name for name in variables if model.trainable is None or name in model.trainable]
    shadows = _shadows(model, variables)
    count = sum(name in shadows for name in trained)
    if not count and kind == "ema":
        cause = "--weights ema was given, but the checkpoint has no EMA shadows of the trainable variables."
        raise InputError(cause, "Leave the option out.")
    if not count:
        return ChosenWeights(model.bindings)
    subject = f"{len(shadows)} variables with EMA shadows"
    if kind == "raw":
        message = f"The checkpoint has EMA shadows of {count} trainable variables, but the raw ones were frozen."
        finding = Finding("warning", None, message, "If the model was evaluated with its averages, add --weights ema.")
        evidence = "the graph computes the outputs from the raw variables"
        decision = Decision("weights", subject, "raw", ("ema",), evidence, "--weights")
        return ChosenWeights(model.bindings, [finding], [decision])
    bare = [name for name in trained if name not in shadows and model.trainable is not None]
    message = f"{listed(bare)} have no EMA shadow, so their raw values were frozen."
    findings = [Finding("warning", bare[0], message, nodes=tuple(bare))] if bare else []
    decision = Decision("weights", subject, "ema", ("raw",), GIVEN, "--weights")
    return ChosenWeights({**model.bindings, **shadows}, findings, [decision])


def _shadows(model: Model, variables: Collection[str]) -> dict[str, Binding]:
    """By the update `shadow -= (shadow - variable) * rate` where the graph has it, or else by TensorFlow's name."""
    if model.weights is None:
        return {}
    averaged = _averaged_into(model.require_graph())
    found = {}
    for name in variables:
        own = model.bindings[name]
        if averaged.get(name) in model.bindings and model.bindings[averaged[name]].key in model.weights.entries:
            found[name] = model.bindings[averaged[name]]
        elif own.key + _EMA_SUFFIX in model.weights.entries:
            found[name] = Binding(own.key + _EMA_SUFFIX, own.part)
        elif name + _EMA_SUFFIX in model.weights.entries and own.key != name + _EMA_SUFFIX:
            found[name] = Binding(name + _EMA_SUFFIX)
    return found


def _averaged_into(graph: Graph) -> Mapping[str, str]:
    pairs = {}
    for node in graph:
        if node.op in ("AssignSub", "AssignSubVariableOp") and graph[node.inputs[-1]].op == "Mul":
            shadow = ops.variable_behind(graph, node.inputs[0])
            for difference in (graph[tensor] for tensor in graph[node.inputs[-1]].inputs):
                both = [ops.variable_behind(graph, tensor) for tensor in difference.inputs]
                if difference.op == "Sub" and shadow and len(both) == 2 and both[0] is shadow and both[1]:
                    pairs[both[1].name] = shadow.name
    return pairs
