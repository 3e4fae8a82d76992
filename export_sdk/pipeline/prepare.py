"""From a model on disk or in memory to its clean inference graph, and the reference to judge that against."""

from collections.abc import Mapping
from dataclasses import dataclass

from export_sdk.errors import InputError, listed
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.passes.attributes import too_new
from export_sdk.graph.passes.freeze import freeze
from export_sdk.graph.passes.order import Cleaner
from export_sdk.graph.shapes.slices import output_slices
from export_sdk.options.config import GraphOptions
from export_sdk.pipeline.input_shapes import InputShapes
from export_sdk.records import Arrays, Change, Decision, Endpoint, Finding, Progress, Shape, silent
from export_sdk.sources.checkpoint.bindings import read_bound
from export_sdk.sources.model import Model
from export_sdk.training import values
from export_sdk.training.batch_statistics import refuse_batch_statistics
from export_sdk.training.choices import Question
from export_sdk.training.obstacles import find_obstacles
from export_sdk.training.reference import SourceGraph, fed_values, reference_graph
from export_sdk.training.subgraph import Subgraph, find_subgraph
from export_sdk.training.untrain import Untrained, untrain

# TensorFlow 1.15's own GraphDef version: a later one would promise ops that we have respelt.
_NEWEST_PRODUCER = 134
_OLDEST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22


@dataclass(frozen=True)
class Prepared:
    """A clean graph and its reference. `pins` go by label; `variables` gives each frozen one's checkpoint key."""

    model: Model
    source: SourceGraph
    clean: InferenceGraph
    pins: Arrays
    variables: Mapping[str, str]
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    decisions: tuple[Decision, ...]


def prepare_model(model: Model, config: GraphOptions, progress: Progress = silent) -> Prepared:
    return prepare_untrained(untrain(find_subgraph(model, config), config.batch_norm), config, progress)


def prepare_untrained(untrained: Untrained, config: GraphOptions, progress: Progress = silent) -> Prepared:
    if questions := [choice for choice in untrained.choices if isinstance(choice, Question)]:
        lines = [f"{one.subject}: {one.reason} {[answer.options for answer in one.answers]}" for one in questions]
        raise InputError("\n".join(["The graph leaves choices open.", *lines]))
    if obstacle := next(find_obstacles(untrained), None):
        raise InputError(obstacle.cause, obstacle.fix)
    subgraph, model = untrained.subgraph, untrained.subgraph.names.model
    fed = fed_values(subgraph)
    reference = reference_graph(untrained, fed)
    shapes = InputShapes(subgraph, config)

    progress("Freezing and cleaning the graph")
    variables = values.stored_variables(untrained.live, fed)
    bindings, findings = values.choose_weights(model, untrained.live, variables, config.weights)
    stored = {name: read_bound(model.weights, bindings[name]) for name in variables if model.weights}
    cleaner, batch = shapes.make_static(freeze(untrained.live, stored | fed))
    # Or the weights that the passes replace would stay in memory.
    del stored
    shares_statistics = config.batch_norm == "batch"
    if not shares_statistics:
        refuse_batch_statistics(cleaner.graph, cleaner.context, shapes.batch)
    cleaner.run_passes()

    clean = _inference_graph(cleaner, subgraph, shapes.wanted)
    froze = [Change("freeze", f"Froze the {config.weights} weights.", tuple(variables))] if variables else []
    sides = {"input": subgraph.inputs.values(), "output": subgraph.endpoints.outputs.values()}
    chosen = [f"Chose the {side} {end.label!r}: {end.reason}." for side in sides for end in sides[side] if end.reason]
    return Prepared(
        model,
        SourceGraph(shapes.with_open_batch(reference), fed, model.weights, bindings, batch, shares_statistics),
        clean,
        {subgraph.label(name): value for name, value in subgraph.pins.items()},
        {name: bindings[name].key for name in variables},
        (*untrained.changes, *froze, *cleaner.changes),
        (*untrained.findings, *findings, *too_new(clean.graph)),
        (*model.notes, *chosen),
        tuple(choice for choice in untrained.choices if isinstance(choice, Decision)),
    )


def _inference_graph(cleaner: Cleaner, subgraph: Subgraph, shapes: Mapping[str, Shape]) -> InferenceGraph:
    graph, types, outputs = cleaner.graph, cleaner.types, subgraph.endpoints.outputs
    oldest = _OLDEST_PRODUCER_WITH_SCALAR_PLACEHOLDERS if () in shapes.values() else 0
    graph.producer = max(oldest, min(graph.producer, _NEWEST_PRODUCER))
    if ignored := [end.label for name, end in subgraph.inputs.items() if name not in graph]:
        cause = f"The outputs depend only on the shape of {listed(ignored)}, not on its values."
        raise InputError(cause, "Choose other outputs, or replace it with --const.")
    return InferenceGraph(
        graph,
        tuple(Endpoint(name, end.label, shapes[name], end.dtype) for name, end in subgraph.inputs.items()),
        tuple(Endpoint(name, end.label, types[name].shape or (), end.dtype) for name, end in outputs.items()),
        types,
        {old: new for old, new in cleaner.renames.items() if new in graph and old not in graph},
        {name: parts for name in outputs if (parts := output_slices(graph, types, name))},
    )
