"""Settles a model's inputs, outputs and constants: from what the user gave, the signature, or the structure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops
from export_sdk.graph.cut import bypass, cut, valid_name
from export_sdk.graph.discovery.endpoints import find_inputs, find_outputs
from export_sdk.graph.discovery.outputs.devices import WholeBatch, find_whole_batch
from export_sdk.graph.ir import Graph, placeholder, split_port
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import is_numeric
from export_sdk.options.config import GraphOptions
from export_sdk.records import Arrays
from export_sdk.training.choices import Choice
from export_sdk.training.given import given_const, given_input, given_output
from export_sdk.training.naming import Names, SourceTensor, dtype_of, port_dtypes
from export_sdk.training.outputs import given_outputs, one_tower, own_outputs, untyped

_SAVER_WORDS = ("Save", "Restore", "Summary", "ShardedFilename")


@dataclass(frozen=True)
class Endpoints:
    """The tensors at which a model is cut, by their node's name in the cut graph.

    Inputs that the user did not name may yet turn out to be switches or unused. `candidates` are the likely outputs,
    best first, where the graph does not say which are meant.
    """

    inputs: Mapping[str, SourceTensor]
    consts: Mapping[str, SourceTensor]
    outputs: Mapping[str, SourceTensor]
    candidates: Sequence[SourceTensor] = ()
    choices: Sequence[Choice] = ()
    whole_batch: WholeBatch = field(default_factory=WholeBatch)

    @property
    def values(self) -> Arrays:
        return {name: end.value for name, end in self.consts.items() if end.value is not None}

    def cut(self, whole: Graph, original: Graph | None = None, place: Callable[[str], str] = str) -> Graph:
        """The part of the flat graph between them; or of `original`, where `place` gives each tensor's name."""
        fed = {}
        for name, end in {**self.inputs, **self.consts}.items():
            if name in self.inputs or whole[end.tensor].op not in ops.VARIABLES:
                shape = declared_shape(whole, end.tensor) if end.value is None else end.value.shape
                fed[place(end.tensor)] = placeholder(name, end.dtype, self.whole_batch.fitted(end.tensor, shape))
        graph = bypass(original or whole, {place(join): place(part) for join, part in self.whole_batch.joins.items()})
        graph.rewire({place(shard): place(batch) for shard, batch in self.whole_batch.shards.items()})
        return cut(graph, fed, {name: (place(end.tensor), end.dtype) for name, end in self.outputs.items()})


def choose_endpoints(names: Names, options: GraphOptions) -> Endpoints:
    inputs = [given_input(names, text) for text in options.inputs]
    consts = [given_const(names, text) for text in options.consts]
    outputs = [given_output(names, text) for text in options.outputs]
    for group in ([*inputs, *consts], outputs):
        tensors = [end.tensor for end in group]
        if repeated := [end.label for at, end in enumerate(group) if end.tensor in tensors[:at]]:
            raise InputError(f"{repeated[0]!r} is given twice.", "Give each tensor once.")
    if outputs:
        choices: Sequence[Choice] = [given_outputs(outputs)]
    else:
        own = own_outputs(names, inputs)
        if not own.outputs and not names.model.signature:
            fix = "Name one with --output; `inspect --nodes` lists all."
            raise InputError("No output can be found in the graph.", fix)
        outputs, choices = own.outputs, own.choices
        inputs += _typed(names, own.seeds)
    outputs = _typed(names, outputs)
    for output in outputs:
        _check_output(names, output)
    given = {end.tensor for end in (*inputs, *consts)}
    inputs += _typed(names, [end for end in _signature_inputs(names) if end.tensor not in given])
    inputs += _typed(names, _found_inputs(names, [*inputs, *consts], outputs))
    fed = {end.tensor for end in (*inputs, *consts)}
    if both := [end.label for end in outputs if end.tensor in fed]:
        raise InputError(f"{both[0]!r} is both an input and an output.", "Choose a later tensor as the output.")
    return _on_whole_batch(names, replace(_endpoints(names, inputs, consts, outputs), choices=choices))


def likely_endpoints(names: Names, options: GraphOptions) -> Endpoints:
    """Without TensorFlow, and with the best candidate where the graph does not say which outputs are meant."""
    known = {end.tensor: end for end in _signature_inputs(names)}
    for tensor in map(names.find_input, options.inputs):
        known[tensor] = replace(known.get(tensor) or untyped(names, tensor), reason="")
    inputs = list(known.values())
    own = own_outputs(names, inputs)
    inputs += own.seeds
    inputs += _found_inputs(names, inputs, own.outputs)
    endpoints = replace(_endpoints(names, inputs, [], own.outputs), candidates=own.candidates, choices=own.choices)
    return _on_whole_batch(names, endpoints)


def with_inputs_for(names: Names, endpoints: Endpoints, tensors: Sequence[str]) -> Endpoints:
    """The endpoints with the further inputs that these tensors need."""
    known = [*endpoints.inputs.values(), *endpoints.consts.values()]
    found = _typed(names, _found_inputs(names, known, [untyped(names, tensor) for tensor in tensors]))
    return replace(endpoints, inputs={**endpoints.inputs, **_endpoints(names, found, [], []).inputs})


def _on_whole_batch(names: Names, endpoints: Endpoints) -> Endpoints:
    named = [end.tensor for end in endpoints.inputs.values() if end.is_named]
    whole_batch = find_whole_batch(names.graph, named, [end.tensor for end in endpoints.outputs.values()])
    if not whole_batch:
        return endpoints
    return replace(endpoints, whole_batch=whole_batch, choices=[*endpoints.choices, one_tower(names, whole_batch)])


def _typed(names: Names, ends: Sequence[SourceTensor]) -> list[SourceTensor]:
    return [replace(end, dtype=dtype_of(names.graph, end.tensor)) for end in ends]


def _signature_inputs(names: Names) -> list[SourceTensor]:
    if signature := names.model.signature:
        return [untyped(names, tensor, key, f"in {signature.reason}") for key, tensor in signature.inputs.items()]
    return []


def _found_inputs(names: Names, known: Sequence[SourceTensor], outputs: Sequence[SourceTensor]) -> list[SourceTensor]:
    found = find_inputs(names.graph, [end.tensor for end in outputs], {end.tensor for end in known})
    reasons = dict.fromkeys(ops.PLACEHOLDERS, "a placeholder")
    return [untyped(names, t, reason=reasons.get(names.graph[t].op, "where the input pipeline ends")) for t in found]


def _endpoints(names: Names, *groups: Sequence[SourceTensor]) -> Endpoints:
    """An endpoint keeps its node where users know it by that, and otherwise gets a new one named after its label."""
    taken = names.graph.copy()

    def node_name(end: SourceTensor) -> str:
        name, port = split_port(end.label)
        wanted = valid_name(f"{name}_{port}" if port else name)
        is_known_by_node = ":" not in end.tensor and names.label(end.tensor) == end.label
        is_pinned_variable = end.value is not None and taken[end.tensor].op in ops.VARIABLES
        keeps_node = wanted == end.tensor or is_known_by_node or is_pinned_variable
        return end.tensor if keeps_node else taken.add(wanted, "NoOp")

    inputs, consts, outputs = ({node_name(end): end for end in group} for group in groups)
    return Endpoints(inputs, consts, outputs)


def _check_output(names: Names, output: SourceTensor) -> None:
    graph = names.graph
    node = graph[graph.origin(output.tensor, ops.READS)]
    is_saver = any(word in node.op for word in _SAVER_WORDS)
    is_bookkeeping = is_saver or node.op in ops.VARIABLES or ops.is_optimizer_step(node.op)
    is_file_name = output.dtype == "string" and node.op in ("Const", "PlaceholderWithDefault")
    if is_bookkeeping or port_dtypes(graph, output.tensor) == [] or is_file_name:
        cause = f"--output {output.label!r} ({node.op}) is a variable, or belongs to the saver or the optimiser."
    elif not is_numeric(output.dtype):
        cause = f"The output {output.label!r} is of type {output.dtype}, and only numbers can be exported."
    else:
        return
    likely = [names.label(tensor) for tensor in find_outputs(graph, collected=names.model.collected).ranked]
    raise InputError(cause, f"Likely outputs: {listed(likely, 4)}." if likely else "Name another with --output.")
