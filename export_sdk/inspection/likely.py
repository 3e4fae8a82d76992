"""Describes the inputs, outputs and training switches that the front end finds without TensorFlow."""

from export_sdk.graph.ir import split_port, without_port_zero
from export_sdk.graph.shapes.declared import declared_dtype
from export_sdk.graph.shapes.sketch import sketch_shapes
from export_sdk.inspection.records import Likely, LikelyTensor, TrainingSwitch
from export_sdk.options.config import ExportConfig
from export_sdk.records import Decision
from export_sdk.sources.model import Model
from export_sdk.training.choices import Question
from export_sdk.training.naming import SourceTensor, spec_to_paste
from export_sdk.training.subgraph import likely_subgraph


def find_likely(model: Model, config: ExportConfig) -> Likely:
    subgraph = likely_subgraph(model, config)
    names, endpoints = subgraph.names, subgraph.endpoints
    inputs, outputs = subgraph.inputs.values(), endpoints.candidates or endpoints.outputs.values()
    shapes = sketch_shapes(names.graph, [end.tensor for end in (*inputs, *outputs)])

    def described(end: SourceTensor) -> LikelyTensor:
        dtype, reason = declared_dtype(names.graph, end.tensor), end.reason or "given with --input"
        return LikelyTensor(without_port_zero(end.label), end.label, shapes[end.tensor], dtype, reason)

    questions = [choice for choice in subgraph.choices if isinstance(choice, Question)]
    flags, notes = [], [f"`export` may ask about {one.subject}. {one.reason}" for one in questions]
    if endpoints.candidates or not endpoints.outputs:
        notes.append("The graph does not say which outputs are meant: check the command against --nodes.")
    typed = {names.find_input(text): text for text in config.inputs}
    for end in inputs:
        one = described(end)
        flags += ["--input", typed.get(end.tensor) or _input_to_paste(one)]
        if one.dtype == "string":
            notes.append(f"{one.name!r} is text, which no DLC takes: `check` says where to cut.")
        elif not end.is_named and (one.shape is None or None in one.shape[1:]):
            notes.append(f"The file leaves sizes of {one.name!r} open: put them in place of the capitals.")
    for end in endpoints.outputs.values():
        flags += ["--output", without_port_zero(end.label)]
    # Pasted, the names would count as the user's answer.
    if any(question.kind == "outputs" for question in questions):
        flags = [word for text in config.inputs for word in ("--input", text)]
    switches = []
    for switch in sorted(subgraph.switches, key=lambda switch: switch.node not in endpoints.inputs):
        tensor = endpoints.inputs[switch.node].tensor if switch.node in endpoints.inputs else switch.node
        switches.append(TrainingSwitch(without_port_zero(names.label(tensor)), switch.value.tolist(), switch.reason))
    shown_inputs, shown_outputs = tuple(map(described, inputs)), tuple(map(described, outputs))
    decisions = tuple(choice for choice in subgraph.choices if isinstance(choice, Decision))
    return Likely(shown_inputs, shown_outputs, tuple(switches), tuple(flags), tuple(notes), decisions)


def _input_to_paste(tensor: LikelyTensor) -> str:
    """Only a run shows whether the first axis is a batch, so `export` is left to size it."""
    shape = tensor.shape
    if shape and len(shape) > 1 and shape[0] != 1 and None not in shape[1:] and not split_port(tensor.source)[1]:
        return tensor.source
    return spec_to_paste(tensor.source, shape)
