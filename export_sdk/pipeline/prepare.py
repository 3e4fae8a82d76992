"""From a model on disk or in memory to its clean inference graph, and the reference to judge that against."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, placeholder
from export_sdk.graph.passes.attributes import too_new
from export_sdk.graph.passes.freeze import freeze
from export_sdk.graph.passes.order import Cleaner
from export_sdk.graph.shapes.batch import BakedBatch
from export_sdk.graph.shapes.kernels import ShapeError
from export_sdk.graph.shapes.slices import output_slices
from export_sdk.options.config import GraphOptions
from export_sdk.records import Arrays, Change, Endpoint, Finding, Progress, Shape, silent
from export_sdk.sources.checkpoint.bindings import read_bound
from export_sdk.sources.load import load_model
from export_sdk.sources.model import Model
from export_sdk.training import values
from export_sdk.training.endpoints import command_to_paste, input_shape, known_shape, select, spec_to_paste
from export_sdk.training.naming import Names
from export_sdk.training.source import Source
from export_sdk.training.untrain import Untrained, untrain

# TensorFlow 1.15's own GraphDef version: a later one would promise ops that we have respelt.
_NEWEST_PRODUCER = 134
_OLDEST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22


@dataclass(frozen=True)
class Prepared:
    """`pins` go by the source's name; `variables` gives the checkpoint key of each frozen variable."""

    model: Model
    source: Source
    clean: InferenceGraph
    pins: Arrays
    variables: Mapping[str, str]
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]


def prepare(config: GraphOptions, live: Any = None, progress: Progress = silent) -> Prepared:
    progress("Reading the model")
    return prepare_model(load_model(config, live), config, progress)


def prepare_model(model: Model, config: GraphOptions, progress: Progress = silent) -> Prepared:
    names = Names(model)
    model = names.model
    cut = untrain(names, select(names, config), config)
    declared = {name: known_shape(names, item.tensor) for name, item in cut.inputs.items()}
    shapes = _input_shapes(cut, declared, config)

    progress("Freezing and cleaning the graph")
    variables = [node.name for node in cut.live if node.op in ops.VARIABLES and node.name not in cut.fed]
    values.require_restorable(model, cut.live, variables)
    bindings, findings = values.choose_weights(model, variables, config.weights)
    stored = {name: read_bound(model.weights, bindings[name]) for name in variables if model.weights}
    frozen = freeze(cut.live, {**stored, **cut.fed})
    del stored
    cleaner, shapes, batch = _with_static_shapes(frozen, cut, shapes, declared)
    del frozen
    cleaner.run_passes(_batch_of(shapes), allow_batch_statistics=config.batch_norm == "batch")

    clean = _inference_graph(cleaner, cut, shapes)
    # The batch stays open, so that a sample can be run beside others.
    open_shapes = {name: (None, *shape[1:]) if shape else shape for name, shape in shapes.items()}
    reference = _with_inputs(cut.reference, cut, open_shapes)
    source = Source(reference, cut.fed, model.weights, bindings, batch, config.batch_norm == "batch")
    froze = [Change("freeze", f"Froze the {config.weights} weights.", tuple(variables))] if variables else []
    chosen = [("input", item) for item in cut.inputs.values()] + [("output", item) for item in cut.outputs.values()]
    return Prepared(
        model,
        source,
        clean,
        cut.pins,
        {name: bindings[name].key for name in variables},
        (*cut.changes, *froze, *cleaner.changes),
        (*cut.findings, *findings, *too_new(clean.graph)),
        (*model.notes, *(f"Chose the {side} {item.label!r}: {item.reason}." for side, item in chosen if item.reason)),
    )


def _input_shapes(cut: Untrained, declared: Mapping[str, Shape | None], config: GraphOptions) -> dict[str, Shape]:
    shapes = {name: input_shape(item, declared[name]) for name, item in cut.inputs.items()}
    if unknown := [cut.inputs[name].label for name, shape in shapes.items() if shape is None or None in shape]:
        specs = [spec_to_paste(cut.inputs[name].label, shape) for name, shape in shapes.items()]
        command = command_to_paste(config, specs, [item.label for item in cut.outputs.values()])
        cause = f"The graph does not give every size of the input {listed(unknown)}."
        raise InputError(cause, f"Put the sizes in place of the capitals: {command}")
    # A vector as long as another input's batch, such as sequence lengths, has one number for each sample.
    batches = {known[:1]: (shapes[name] or ())[:1] for name, known in declared.items() if known and len(known) > 1}
    return {
        name: batches.get(shape or (), shape or ()) if cut.inputs[name].dims is None else shape or ()
        for name, shape in shapes.items()
    }


def _with_inputs(graph: Graph, cut: Untrained, shapes: Mapping[str, Shape]) -> Graph:
    graph = graph.copy()
    for name, shape in shapes.items():
        graph.put(placeholder(name, cut.inputs[name].dtype, shape))
    return graph


def _batch_of(shapes: Mapping[str, Shape]) -> int:
    return max(shapes.values(), key=len)[0] or 1 if any(shapes.values()) else 1


def _with_static_shapes(
    frozen: Graph, cut: Untrained, shapes: dict[str, Shape], declared: Mapping[str, Shape | None]
) -> tuple[Cleaner, dict[str, Shape], BakedBatch | None]:
    firsts = {name: known[0] if known else None for name, known in declared.items()}
    differing = [name for name, shape in shapes.items() if shape and firsts[name] not in (None, shape[0])]
    baked = firsts[differing[0]] if differing else None
    wanted = shapes[differing[0]][0] or 1 if differing else _batch_of(shapes)
    batched = [name for name, shape in shapes.items() if shape[:1] == (wanted,) and firsts[name] in (None, baked)]
    try:
        if strays := [cut.inputs[name].label for name in differing if name not in batched]:
            cause = (
                f"The first size of {listed(strays)} contradicts the graph, and is not the batch of the other inputs."
            )
            raise InputError(cause, "Give each --input its whole shape.")
        cleaner = Cleaner(_with_inputs(frozen, cut, shapes), list(cut.outputs))
        return cleaner, shapes, cleaner.fix_batch(wanted, batched, baked)
    except InputError as error:
        guessed = [name for name in differing if cut.inputs[name].dims is None]
        if not guessed or not (strays or isinstance(error, ShapeError)):
            raise
    # A first axis that cannot become 1 was no batch.
    return _with_static_shapes(frozen, cut, {**shapes, **{name: declared[name] or () for name in guessed}}, declared)


def _inference_graph(cleaner: Cleaner, cut: Untrained, shapes: Mapping[str, Shape]) -> InferenceGraph:
    graph, types = cleaner.graph, cleaner.types
    graph.producer = max(
        min(graph.producer, _NEWEST_PRODUCER), _OLDEST_PRODUCER_WITH_SCALAR_PLACEHOLDERS * (() in shapes.values())
    )
    if ignored := [item.label for name, item in cut.inputs.items() if name not in graph]:
        cause = f"The outputs depend only on the shape of {listed(ignored)}, not on its values."
        raise InputError(cause, "Choose other outputs, or replace it with --const.")
    return InferenceGraph(
        graph,
        tuple(Endpoint(name, item.label, shapes[name], item.dtype) for name, item in cut.inputs.items()),
        tuple(Endpoint(name, item.label, types[name].shape or (), item.dtype) for name, item in cut.outputs.items()),
        types,
        {old: new for old, new in cleaner.renames.items() if new in graph and old not in graph},
        {name: parts for name in cut.outputs if (parts := output_slices(graph, types, name))},
    )
