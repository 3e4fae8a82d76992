"""The choice of outputs, as a decision with its evidence or as a question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from export_sdk.errors import listed
from export_sdk.graph.discovery.endpoints import find_inputs, find_outputs
from export_sdk.graph.discovery.outputs.devices import WholeBatch
from export_sdk.graph.discovery.outputs.readings import Discovery
from export_sdk.graph.discovery.switches import switch_candidates
from export_sdk.graph.shapes.declared import declared_dtype, declared_shape
from export_sdk.graph.tensors import is_numeric
from export_sdk.records import Decision
from export_sdk.training.choices import GIVEN, Answer, Choice, Question
from export_sdk.training.naming import Names, SourceTensor, spec_to_paste

_MOST_ALTERNATIVES = 8


@dataclass(frozen=True)
class OwnOutputs:
    """The outputs that a model shows by itself. Where it leaves a question, they are those of the first answer.

    `candidates` then are those of all answers, and `seeds` the random tensors that the first needs as inputs.
    """

    outputs: list[SourceTensor]
    choices: Sequence[Choice] = ()
    candidates: Sequence[SourceTensor] = ()
    seeds: Sequence[SourceTensor] = ()


def untyped(names: Names, tensor: str, key: str | None = None, reason: str = "") -> SourceTensor:
    """What the file does not declare to be a number gets TensorFlow's opaque type, and is never taken for a switch."""
    dtype = declared_dtype(names.graph, tensor)
    return SourceTensor(tensor, names.label(tensor, key), dtype if dtype and is_numeric(dtype) else "variant", reason)


def given_outputs(outputs: Sequence[SourceTensor]) -> Decision:
    return _decision(outputs, GIVEN)


def one_tower(names: Names, whole_batch: WholeBatch) -> Decision:
    batches = ", ".join(map(names.label, dict.fromkeys(whole_batch.shards.values())))
    shards = tuple(map(names.label, whole_batch.shards))
    evidence = "equal towers with the same weights each train on a part of that batch"
    return Decision("outputs", "towers", f"one tower reads all of {batches}", shards, evidence, "--input")


def own_outputs(names: Names, inputs: Sequence[SourceTensor]) -> OwnOutputs:
    """From the signature, or else from the structure."""
    if signature := names.model.signature:
        reason = f"in {signature.reason}"
        outputs = [untyped(names, tensor, key, reason) for key, tensor in signature.outputs.items()]
        return OwnOutputs(outputs, [_decision(outputs, f"declared {reason}")])
    given = [end.tensor for end in inputs]
    discovery = find_outputs(names.graph, given, names.model.collected)
    if not discovery.readings:
        return OwnOutputs([])
    outputs = _described(names, discovery.readings[0])
    if not discovery.doubt:
        alternatives = [names.label(tensor) for tensor in discovery.passed_over if tensor not in discovery.ranked]
        return OwnOutputs(outputs, [_decision(outputs, _evidence(outputs, discovery), alternatives)])
    answers = [_answer(names, reading, given, discovery.seeds) for reading in discovery.readings[:_MOST_ALTERNATIVES]]
    more = " `inspect` lists further candidates." if len(answers) < len(discovery.readings) else ""
    question = Question("outputs", "outputs", discovery.doubt + more, tuple(answers))
    used = names.graph.upstream(discovery.readings[0], controls=False)
    seeds = {tensor: "random numbers that a network reads" for tensor in discovery.seeds if tensor in used}
    return OwnOutputs(outputs, [question], _described(names, discovery.ranked), _described(names, seeds))


def _described(names: Names, reasons: Mapping[str, str]) -> list[SourceTensor]:
    return [untyped(names, tensor, reason=reason) for tensor, reason in reasons.items()]


def _decision(outputs: Sequence[SourceTensor], evidence: str, alternatives: Sequence[str] = ()) -> Decision:
    chosen = ", ".join(end.label for end in outputs)
    return Decision("outputs", "outputs", chosen, tuple(alternatives[:_MOST_ALTERNATIVES]), evidence, "--output")


def _evidence(outputs: Sequence[SourceTensor], discovery: Discovery) -> str:
    return "; ".join([_reasons(outputs), *discovery.evidence])


def _reasons(outputs: Sequence[SourceTensor]) -> str:
    by_reason: dict[str, list[str]] = {}
    for end in outputs:
        by_reason.setdefault(end.reason, []).append(end.label)
    return "; ".join(f"{listed(labels)}: {reason}" for reason, labels in by_reason.items())


def _answer(names: Names, reading: Mapping[str, str], given: Sequence[str], seeds: Sequence[str]) -> Answer:
    outputs = _described(names, reading)
    options = {"outputs": tuple(end.label for end in outputs)}
    if specs := _inputs_to_name(names, list(reading), given, seeds):
        options["inputs"] = specs
    return Answer(_reasons(outputs), options)


def _inputs_to_name(names: Names, outputs: list[str], given: Sequence[str], seeds: Sequence[str]) -> tuple[str, ...]:
    """Those that the export would not find by itself, or whose sizes the graph leaves open."""
    graph = names.graph
    used = graph.upstream(outputs, controls=False)
    switches = {node.name for node in switch_candidates(graph)}
    specs = [names.label(tensor) for tensor in seeds if tensor in used]
    for tensor in find_inputs(graph, outputs, [*given, *seeds]):
        shape = declared_shape(graph, tensor)
        if tensor not in switches and shape and None in shape[1:]:
            specs.append(spec_to_paste(names.label(tensor), shape))
    return tuple(specs)
