"""A model under one set of options, frozen and with static shapes: far enough to run it, and to know every choice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from export_sdk.errors import InputError
from export_sdk.graph.passes.freeze import freeze
from export_sdk.graph.passes.order import Cleaner
from export_sdk.options.config import GraphOptions
from export_sdk.pipeline.batch_axis import AxisTrial
from export_sdk.pipeline.input_shapes import InputShapes
from export_sdk.records import Endpoint
from export_sdk.sources.checkpoint.bindings import read_bound
from export_sdk.training import values
from export_sdk.training.batch_statistics import refuse_batch_statistics
from export_sdk.training.choices import Choice
from export_sdk.training.obstacles import find_obstacles
from export_sdk.training.reference import SourceGraph, fed_values, reference_graph
from export_sdk.training.untrain import Untrained


@dataclass(frozen=True)
class Draft:
    """A graph before the passes, and its reference. An open choice has its first answer."""

    untrained: Untrained
    source: SourceGraph
    cleaner: Cleaner
    inputs: tuple[Endpoint, ...]
    variables: Sequence[str]
    weights: values.ChosenWeights
    choices: Sequence[Choice]


def make_draft(untrained: Untrained, config: GraphOptions) -> Draft:
    if obstacle := next(find_obstacles(untrained), None):
        raise InputError(obstacle.cause, obstacle.fix)
    subgraph, model = untrained.subgraph, untrained.subgraph.names.model
    fed = fed_values(subgraph)
    reference = reference_graph(untrained, fed)
    shapes = InputShapes(subgraph, config)

    variables = values.stored_variables(untrained.live, fed)
    weights = values.choose_weights(model, untrained.live, variables, config.weights)
    stored = {name: read_bound(model.weights, weights.bindings[name]) for name in variables if model.weights}
    frozen = freeze(untrained.live, stored | fed)
    cleaner, batch = shapes.make_static(frozen)
    of_batch = untrained.statistics.of_batch
    if not of_batch:
        refuse_batch_statistics(cleaner.graph, cleaner.context, shapes.batch)

    source = SourceGraph(shapes.with_open_batch(reference), fed, model.weights, weights.bindings)
    if untouched := untrained.carried and untrained.carried.untouched:
        source = replace(source, untouched=replace(untouched, graph=shapes.with_open_batch(untouched.graph)))
    axis = AxisTrial(untrained, shapes, cleaner, batch, source).decide()
    if axis.restored:
        cleaner, batch = shapes.restore(frozen, axis.restored)
    return Draft(
        untrained,
        replace(source, batch=batch, shares_statistics=of_batch, rows_mix=axis.rows_mix),
        cleaner,
        tuple(Endpoint(name, end.label, shapes.wanted[name], end.dtype) for name, end in subgraph.inputs.items()),
        variables,
        weights,
        (*untrained.choices, *weights.decisions, *filter(None, [axis.choice])),
    )
