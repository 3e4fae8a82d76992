"""A model's likely inputs, outputs and training switches, found as `export` finds them but without TensorFlow."""

from export_sdk.graph.discovery.endpoints import Candidate, find_inputs, find_outputs
from export_sdk.graph.discovery.switches import find_switches
from export_sdk.graph.ir import without_port_zero
from export_sdk.graph.resolve import resolve
from export_sdk.graph.shapes.declared import declared_dtype
from export_sdk.graph.shapes.sketch import sketch_shapes
from export_sdk.inspection.records import Likely, LikelyTensor, TrainingSwitch
from export_sdk.options.config import ExportConfig
from export_sdk.options.specs import parse_input
from export_sdk.sources.model import Model
from export_sdk.training.endpoints import spec_to_paste
from export_sdk.training.naming import Names
from export_sdk.training.values import stored_value


def find_likely(model: Model, config: ExportConfig) -> Likely:
    names = Names(model)
    graph, signature = names.graph, names.model.signature
    given = {names.find(spec.name, None if spec.ambiguous else spec.port, "--input")[0]: text
             for text, spec in zip(config.inputs, map(parse_input, config.inputs), strict=True)}  # fmt: skip
    inputs = {tensor: Candidate(tensor, "given with --input") for tensor in given}
    keys: dict[str, str] = {}
    notes = []
    if signature:
        keys = {tensor: key for key, tensor in (*signature.outputs.items(), *signature.inputs.items())}
        inputs = {tensor: Candidate(tensor, f"in {signature.reason}") for tensor in signature.inputs.values()} | inputs
        outputs = chosen = tuple(Candidate(t, f"in {signature.reason}") for t in signature.outputs.values())
    else:
        discovery = find_outputs(graph, given)
        chosen = discovery.chosen or discovery.ranked[:1]
        outputs = discovery.chosen or discovery.ranked
        if not discovery.chosen:
            notes.append("The graph does not say which outputs are meant: check the command against --nodes.")
    ends = [candidate.tensor for candidate in chosen]
    inputs |= {candidate.tensor: candidate for candidate in find_inputs(graph, ends, inputs)}
    needed = graph.upstream(ends, stop=inputs)
    # What feeds an input, such as a queue, is no part of the model.
    part = graph.with_nodes(graph[t].but(inputs=(), controls=()) for t in inputs)
    part = part.with_nodes([*part, *(node for node in graph if node.name in needed)])
    switches = find_switches(part, ends, {}, lambda name: stored_value(names.model, name))
    pins = {switch.node: switch.value for switch in switches}
    live = resolve(part, pins, ends).graph.upstream(ends, controls=False)
    fed = [candidate for tensor, candidate in inputs.items() if tensor not in pins and graph[tensor].name in live]
    shapes = sketch_shapes(graph, [candidate.tensor for candidate in (*fed, *outputs)])

    def described(candidate: Candidate) -> LikelyTensor:
        tensor = candidate.tensor
        label = names.label(tensor, keys.get(tensor))
        dtype = declared_dtype(graph, tensor)
        return LikelyTensor(without_port_zero(label), label, shapes[tensor], dtype, candidate.reason)

    flags = []
    for candidate in fed:
        one = described(candidate)
        flags += ["--input", given.get(candidate.tensor) or spec_to_paste(one.source, one.shape)]
        if one.dtype == "string":
            notes.append(f"{one.name!r} is text, which no DLC takes: `check` says where to cut.")
        elif candidate.tensor not in given and (one.shape is None or None in one.shape[1:]):
            notes.append(f"The file leaves sizes of {one.name!r} open: put them in place of the capitals.")
    flags += [word for candidate in chosen for word in ("--output", described(candidate).name)]
    return Likely(
        tuple(map(described, fed)),
        tuple(map(described, outputs)),
        tuple(TrainingSwitch(without_port_zero(names.label(s.node)), s.value.tolist(), s.reason) for s in switches),
        tuple(flags),
        tuple(notes),
    )
