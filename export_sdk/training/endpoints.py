"""Settles a model's inputs, outputs and constants: from what the user gave, the signature, or the structure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops
from export_sdk.graph.cut import cut, valid_name
from export_sdk.graph.discovery.endpoints import Candidate, find_inputs, find_outputs
from export_sdk.graph.ir import Graph, placeholder, split_port
from export_sdk.graph.shapes.declared import declared_dtype, declared_shape
from export_sdk.graph.tensors import is_numeric
from export_sdk.options.config import GraphOptions
from export_sdk.records import Arrays
from export_sdk.training.given import given_const, given_input, given_output
from export_sdk.training.naming import Names, SourceTensor, command_to_paste, dtype_of, port_dtypes, spec_to_paste

_SAVER_WORDS = ("Save", "Restore", "Summary", "ShardedFilename")


_DtypeOf = Callable[[Graph, str], str]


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

    @property
    def values(self) -> Arrays:
        return {name: end.value for name, end in self.consts.items() if end.value is not None}

    def cut(self, whole: Graph, original: Graph | None = None, place: Callable[[str], str] = str) -> Graph:
        """The part of the flat graph between them; or of `original`, where `place` gives each tensor's name."""
        fed = {}
        for name, end in {**self.inputs, **self.consts}.items():
            if name in self.inputs or whole[end.tensor].op not in ops.VARIABLES:
                shape = declared_shape(whole, end.tensor) if end.value is None else end.value.shape
                fed[place(end.tensor)] = placeholder(name, end.dtype, shape)
        return cut(original or whole, fed, {name: (place(end.tensor), end.dtype) for name, end in self.outputs.items()})


def choose_endpoints(names: Names, options: GraphOptions) -> Endpoints:
    inputs = [given_input(names, text) for text in options.inputs]
    consts = [given_const(names, text) for text in options.consts]
    outputs = [given_output(names, text) for text in options.outputs]
    for group in ([*inputs, *consts], outputs):
        tensors = [end.tensor for end in group]
        if repeated := [end.label for at, end in enumerate(group) if end.tensor in tensors[:at]]:
            raise InputError(f"{repeated[0]!r} is given twice.", "Give each tensor once.")
    if not outputs:
        outputs, candidates = _own_outputs(names, inputs, dtype_of)
        if not outputs and not names.model.signature:
            raise _ambiguous(names, options, candidates)
    for output in outputs:
        _check_output(names, output)
    inputs += _other_inputs(names, [*inputs, *consts], outputs, dtype_of)
    fed = {end.tensor for end in (*inputs, *consts)}
    if both := [end.label for end in outputs if end.tensor in fed]:
        raise InputError(f"{both[0]!r} is both an input and an output.", "Choose a later tensor as the output.")
    return _endpoints(names, inputs, consts, outputs)


def likely_endpoints(names: Names, options: GraphOptions) -> Endpoints:
    """Without TensorFlow, and with the best candidate where the graph does not say which outputs are meant."""
    given = dict.fromkeys(map(names.find_input, options.inputs))
    inputs = [SourceTensor(tensor, names.key_label(tensor), _likely_dtype(names.graph, tensor)) for tensor in given]
    outputs, candidates = _own_outputs(names, inputs, _likely_dtype)
    outputs = outputs or candidates[:1]
    inputs += _other_inputs(names, inputs, outputs, _likely_dtype)
    return replace(_endpoints(names, inputs, [], outputs), candidates=candidates)


def _likely_dtype(graph: Graph, tensor: str) -> str:
    """What is not known to be a number gets TensorFlow's opaque type, and so is never taken for a switch."""
    dtype = declared_dtype(graph, tensor)
    return dtype if dtype and is_numeric(dtype) else "variant"


def _own_outputs(
    names: Names, inputs: Sequence[SourceTensor], dtype: _DtypeOf
) -> tuple[list[SourceTensor], list[SourceTensor]]:
    """The outputs that the signature or the structure gives, or else none and the candidates."""
    if signature := names.model.signature:
        return _declared(names, signature.outputs, signature.reason, dtype), []
    discovery = find_outputs(names.graph, [end.tensor for end in inputs])
    found = _discovered(names, discovery.chosen or discovery.ranked, dtype)
    return (found, []) if discovery.chosen else ([], found)


def _other_inputs(
    names: Names, given: Sequence[SourceTensor], outputs: Sequence[SourceTensor], dtype: _DtypeOf
) -> list[SourceTensor]:
    known, declared = {end.tensor for end in given}, []
    if signature := names.model.signature:
        declared = [
            end for end in _declared(names, signature.inputs, signature.reason, dtype) if end.tensor not in known
        ]
        known.update(signature.inputs.values())
    return declared + _discovered(names, find_inputs(names.graph, [end.tensor for end in outputs], known), dtype)


def _declared(names: Names, tensors: Mapping[str, str], where: str, dtype: _DtypeOf) -> list[SourceTensor]:
    return [SourceTensor(t, names.label(t, key), dtype(names.graph, t), f"in {where}") for key, t in tensors.items()]


def _discovered(names: Names, found: Iterable[Candidate], dtype: _DtypeOf) -> list[SourceTensor]:
    return [SourceTensor(c.tensor, names.label(c.tensor), dtype(names.graph, c.tensor), c.reason) for c in found]


def _endpoints(names: Names, *groups: Sequence[SourceTensor]) -> Endpoints:
    """An endpoint keeps its node where users know it by that, and otherwise gets a new one named after its label."""
    taken = names.graph.copy()

    def node_name(end: SourceTensor) -> str:
        name, port = split_port(end.label)
        wanted = valid_name(f"{name}_{port}" if port else name)
        is_known_by_node = ":" not in end.tensor and names.label(end.tensor) == end.label
        is_pinned_variable = end.value is not None and taken[end.tensor].op in ops.VARIABLES
        return (
            end.tensor if wanted == end.tensor or is_known_by_node or is_pinned_variable else taken.add(wanted, "NoOp")
        )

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
    likely = [names.label(candidate.tensor) for candidate in find_outputs(graph).ranked]
    raise InputError(cause, f"Likely outputs: {listed(likely, 4)}." if likely else "Name another with --output.")


def _ambiguous(names: Names, options: GraphOptions, ranked: Sequence[SourceTensor]) -> InputError:
    if not ranked:
        fix = "Name one with --output; `inspect --nodes` lists all."
        return InputError("No output can be found in the graph.", fix)
    lines = [f"  {rank}. {end.label!r}: {end.reason}" for rank, end in enumerate(ranked[:8], 1)]
    inputs = [c.tensor for c in find_inputs(names.graph, [ranked[0].tensor]) if declared_shape(names.graph, c.tensor)]
    specs = options.inputs or [spec_to_paste(names.label(t), declared_shape(names.graph, t)) for t in inputs]
    cause = "\n".join(["The graph does not say which outputs are meant. The candidates, best first:", *lines])
    return InputError(cause, "\nFor the first: " + command_to_paste(options, specs, [ranked[0].label]))
