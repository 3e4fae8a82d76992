"""A model in training mode, which `run` uses when --const asks for it."""

from dataclasses import replace
from functools import partial

from export_sdk.errors import InputError, listed
from export_sdk.feeds.load import load_samples
from export_sdk.graph import ops
from export_sdk.graph.ir import placeholder
from export_sdk.graph.safety import refuse_unsafe
from export_sdk.inspection.forms import Form
from export_sdk.options.config import ExportConfig
from export_sdk.records import Endpoint
from export_sdk.runners.source import SourceRunner
from export_sdk.sources.model import Model
from export_sdk.training.given import input_shape
from export_sdk.training.naming import Names, SourceTensor, spec_to_paste
from export_sdk.training.reference import SourceGraph
from export_sdk.training.subgraph import find_subgraph
from export_sdk.training.values import choose_weights, require_restorable, stored_variables


def training_form(model: Model, config: ExportConfig) -> Form | None:
    """The source's own training branch, without its update ops; None unless --const turns training on."""
    subgraph = find_subgraph(model, config)
    model, outputs = subgraph.names.model, subgraph.endpoints.outputs
    if not (switches := subgraph.switched_to_training()):
        return None
    if dead := [outputs[name].label for name in subgraph.resolved.dead_outputs]:
        cause = f"{listed(dead)} lies on a branch that --const {listed(switches)} turns off."
        raise InputError(cause, "Fetch a tensor after the branches join.")
    graph, read = subgraph.as_stored()
    refuse_unsafe(graph)
    inputs = tuple(_input(subgraph.names, name, item) for name, item in read.items())
    for end in inputs:
        graph.put(placeholder(end.name, end.dtype, end.shape))
    variables = stored_variables(graph, subgraph.pins)
    require_restorable(model, graph, variables)
    source = SourceGraph(graph, subgraph.pins, model.weights, choose_weights(model, variables, config.weights)[0])
    note = f"Training mode, as --const sets {listed(switches)}: the source's own branch runs, without updates."
    chance = ["It draws random numbers, so each run differs."] if any(ops.is_random(n.op) for n in graph) else []
    return Form(
        "TensorFlow's CPU kernels",
        graph,
        inputs,
        tuple(Endpoint(name, item.label, (), item.dtype) for name, item in outputs.items()),
        partial(SourceRunner, source),
        partial(load_samples, inputs=inputs),
        files=model.files,
        notes=(note, *chance),
    )


def _input(names: Names, name: str, item: SourceTensor) -> Endpoint:
    """A batch that training baked in stays, as its statistics are over all of it."""
    declared = names.shape(item.tensor)
    shape = input_shape(replace(item, dims=item.dims or declared), declared)
    if shape is None or None in shape:
        cause = f"The graph does not give every size of the input {item.label!r}."
        raise InputError(cause, f"Put the sizes in place of the capitals: --input {spec_to_paste(item.label, shape)}")
    return Endpoint(name, item.label, shape, item.dtype)
