"""From a model on disk or in memory to its clean inference graph, and the reference to judge that against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from export_sdk.errors import InputError, listed
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph
from export_sdk.graph.passes.attributes import too_new
from export_sdk.graph.passes.order import Cleaner
from export_sdk.graph.protos import PRODUCER_OF_1_15
from export_sdk.graph.shapes.slices import output_slices
from export_sdk.options.config import GraphOptions
from export_sdk.pipeline.draft import Draft, make_draft
from export_sdk.pipeline.questions import settle_questions
from export_sdk.pipeline.state_pairs import with_state
from export_sdk.pipeline.streaming import streamed
from export_sdk.records import Arrays, Change, Decision, Endpoint, Finding, Progress, silent
from export_sdk.runners.source import SourceRunner
from export_sdk.sources.model import Model
from export_sdk.training.choices import Choice, Question
from export_sdk.training.reference import Interpreted, SourceGraph, interpreted
from export_sdk.training.state_ends import untrain_with_state
from export_sdk.training.subgraph import Subgraph, find_subgraph
from export_sdk.training.untrain import Untrained

_OLDEST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22


@dataclass(frozen=True)
class Prepared:
    """A clean graph and its reference. `pins` go by label; `variables` gives each frozen one's checkpoint key.

    `whole` is the model's graph before the cut, in which the endpoints' nodes are named as in `clean`. For a
    .tflite file, `source` is only its translation, and the reference is `interpreted`.
    """

    model: Model
    source: SourceGraph
    clean: InferenceGraph
    pins: Arrays
    variables: Mapping[str, str]
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    decisions: tuple[Decision, ...]
    whole: Graph | None = None
    interpreted: Interpreted | None = None

    @property
    def is_quantised(self) -> bool:
        """Whether the reference computes in integers, which the graph can only follow to within a few steps."""
        return bool(self.interpreted and self.interpreted.origin.is_quantised)

    def reference(self) -> SourceRunner:
        """The runner whose outputs every other form is judged against."""
        if self.interpreted is None:
            return SourceRunner(self.source)
        from export_sdk.runners.tflite import TfliteRunner

        return TfliteRunner(self.source, self.interpreted, self.clean)


def prepare_model(model: Model, config: GraphOptions, progress: Progress = silent) -> Prepared:
    return prepare_untrained(untrain_with_state(find_subgraph(model, config), config), config, progress)


def prepare_untrained(untrained: Untrained, config: GraphOptions, progress: Progress = silent) -> Prepared:
    progress("Freezing and cleaning the graph")
    if config.stream and untrained.subgraph.names.model.tflite:
        cause = "--stream cannot be proved on a .tflite file, since the interpreter starts its loops anew in each call."
        raise InputError(cause, "Leave it out, or export the model that the file was converted from.")
    in_calls = streamed(untrained, config) if config.stream else None
    untrained = in_calls.untrained if in_calls else untrained
    subgraph, model = untrained.subgraph, untrained.subgraph.names.model
    if model.tflite:
        model.tflite.refuse_left_ops(untrained.updating)
    in_file = interpreted(subgraph)
    draft = in_calls or _drafted(untrained, config)
    decisions = _settled(draft.choices, subgraph, config)
    cleaner, variables = draft.cleaner, draft.variables
    cleaner.run_passes(keep_loops=config.loops == "keep", progress=progress)

    clean = with_state(_inference_graph(cleaner, subgraph, draft.inputs), untrained.carried, config)
    froze = [Change("freeze", f"Froze the {config.weights} weights.", tuple(variables))] if variables else []
    chosen = [f"Chose the input {end.label!r}: {end.reason}." for end in subgraph.own_inputs.values() if end.reason]
    return Prepared(
        model,
        draft.source,
        clean,
        {subgraph.label(name): value for name, value in subgraph.pins.items()},
        {name: draft.weights.bindings[name].key for name in variables},
        (*model.changes, *untrained.changes, *froze, *cleaner.changes),
        (*untrained.findings, *untrained.statistics.findings, *draft.weights.findings, *too_new(clean.graph)),
        (*model.notes, *chosen),
        decisions,
        model.graph,
        in_file,
    )


def _drafted(untrained: Untrained, config: GraphOptions) -> Draft:
    try:
        return make_draft(untrained, config)
    except InputError:
        # The fault may lie in the first answer to an open question.
        _settled(untrained.choices, untrained.subgraph, config)
        raise


def _settled(choices: Sequence[Choice], subgraph: Subgraph, config: GraphOptions) -> tuple[Decision, ...]:
    questions = [choice for choice in choices if isinstance(choice, Question)]
    closed = settle_questions(questions, subgraph, config) if questions else []
    return (*(choice for choice in choices if isinstance(choice, Decision)), *closed)


def _inference_graph(cleaner: Cleaner, subgraph: Subgraph, inputs: tuple[Endpoint, ...]) -> InferenceGraph:
    graph, types, outputs = cleaner.graph, cleaner.types, subgraph.endpoints.outputs
    oldest = _OLDEST_PRODUCER_WITH_SCALAR_PLACEHOLDERS if any(end.shape == () for end in inputs) else 0
    # A later version would promise ops that we have respelt.
    graph.producer = max(oldest, min(graph.producer, PRODUCER_OF_1_15))
    if ignored := [end.label for name, end in subgraph.inputs.items() if name not in graph]:
        cause = f"The outputs depend only on the shape of {listed(ignored)}, not on its values."
        raise InputError(cause, "Choose other outputs, or replace it with --const.")
    return InferenceGraph(
        graph,
        inputs,
        tuple(Endpoint(name, end.label, types[name].shape or (), end.dtype) for name, end in outputs.items()),
        types,
        {old: new for old, new in cleaner.renames.items() if new in graph and old not in graph},
        {name: parts for name in outputs if (parts := output_slices(graph, types, name))},
        cleaner.why_loops_stay,
    )
