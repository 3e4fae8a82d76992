"""Settles a model's inputs, outputs and constants: from what the user gave, the signature, or the structure."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops
from export_sdk.graph.discovery.endpoints import find_inputs, find_outputs
from export_sdk.graph.ir import split_port
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import is_numeric, static
from export_sdk.options.config import GraphOptions
from export_sdk.options.specs import InputSpec, check_size, parse_const, parse_input, parse_tensor
from export_sdk.records import Shape
from export_sdk.training.naming import Names, dtype_of, port_dtypes

_SAVER_WORDS = ("Save", "Restore", "Summary", "ShardedFilename")


@dataclass(frozen=True)
class Chosen:
    """A tensor of the source. `reason` is empty where the user named it; `dims` and `value` are as the user gave."""

    tensor: str
    label: str
    dtype: str
    reason: str = ""
    dims: Shape | None = None
    value: np.ndarray | None = None


@dataclass(frozen=True)
class Selection:
    """Inputs that the user did not name are candidates, which may yet turn out to be switches or unused."""

    inputs: tuple[Chosen, ...]
    outputs: tuple[Chosen, ...]
    consts: tuple[Chosen, ...]


def select(names: Names, config: GraphOptions) -> Selection:
    graph, signature = names.graph, names.model.signature

    def chosen(tensor: str, label: str, reason: str = "") -> Chosen:
        return Chosen(tensor, label, dtype_of(graph, tensor), reason)

    inputs = [_named_input(names, parse_input(text), text) for text in config.inputs]
    consts = [_constant(names, text) for text in config.consts]
    outputs = [chosen(*names.find(*parse_tensor(text), "--output")) for text in config.outputs]
    for group in ([*inputs, *consts], outputs):
        tensors = [item.tensor for item in group]
        if repeated := [item.label for at, item in enumerate(group) if item.tensor in tensors[:at]]:
            raise InputError(f"{repeated[0]!r} is given twice.", "Give each tensor once.")
    if not outputs and signature:
        outputs = [chosen(t, names.label(t, key), f"in {signature.reason}") for key, t in signature.outputs.items()]
    elif not outputs:
        discovery = find_outputs(graph, [item.tensor for item in inputs])
        if not discovery.chosen:
            raise _ambiguous(names, config, [(c.tensor, c.reason) for c in discovery.ranked])
        outputs = [chosen(c.tensor, names.label(c.tensor), c.reason) for c in discovery.chosen]
    for output in outputs:
        _check_output(names, output)
    given = {item.tensor for item in (*inputs, *consts)}
    if signature:
        declared = [(key, tensor) for key, tensor in signature.inputs.items() if tensor not in given]
        inputs += [chosen(tensor, names.label(tensor, key), f"in {signature.reason}") for key, tensor in declared]
        given.update(signature.inputs.values())
    found = find_inputs(graph, [output.tensor for output in outputs], given)
    inputs += [chosen(candidate.tensor, names.label(candidate.tensor), candidate.reason) for candidate in found]
    return Selection(tuple(inputs), tuple(outputs), tuple(consts))


def known_shape(names: Names, tensor: str) -> Shape | None:
    shape = declared_shape(names.graph, tensor)
    if shape is not None or names.graph[tensor].op in ops.PLACEHOLDERS or ops.is_reader(names.graph[tensor].op):
        return shape
    from export_sdk.graph.shapes.kernels import imported_shape

    return imported_shape(names.graph, tensor)


def _named_input(names: Names, spec: InputSpec, text: str) -> Chosen:
    if spec.ambiguous:
        spec = _port_or_shape(names, spec, text)
    tensor, label = names.find(spec.name, spec.port, "--input")
    dtype = dtype_of(names.graph, tensor)
    if port_dtypes(names.graph, tensor) == [] or not (is_numeric(dtype) or dtype == "string"):
        raise InputError(f"--input {label!r} ({names.graph[tensor].op}) carries no data.", "Name a tensor of numbers.")
    if spec.dtype not in (None, dtype):
        raise InputError(f"--input {label!r} is {dtype} in the model, not {spec.dtype}.", "Leave the type out.")
    return Chosen(tensor, label, dtype, dims=spec.dims)


def _port_or_shape(names: Names, spec: InputSpec, text: str) -> InputSpec:
    tensor, _ = names.find(spec.name, None, "--input")
    shape, number = known_shape(names, tensor), spec.port or 0
    as_port = f"{spec.name}:{number}" in names.model.aliases or (
        spec.name in names.graph and number < len(port_dtypes(names.graph, spec.name) or ())
    )
    as_shape = shape is None or (len(shape) in (1, 2) and shape[-1] in (None, number))
    if as_port and as_shape:
        fix = f"Write {spec.name}:0:{number} for the shape, or {spec.name}:{number}:DIMS for the port."
        raise InputError(f"--input {text!r} could be a port or a shape.", fix)
    return replace(spec, dims=None) if as_port else replace(spec, port=None)


def _constant(names: Names, text: str) -> Chosen:
    name, port, value = parse_const(text)
    tensor, label = names.find(name, port, "--const")
    node = names.graph[tensor]
    dtype = node.attr("dtype") if node.op in ops.VARIABLES else dtype_of(names.graph, tensor)
    shape = static(declared_shape(names.graph, tensor))
    if not is_numeric(dtype) or ("float" not in dtype and not np.array_equal(value.astype(dtype), value)):
        raise InputError(f"--const {text!r} does not fit {label!r}, which is {dtype}.", "Give a value of that type.")
    check_size(label, shape or (), dtype)
    try:
        return Chosen(
            tensor, label, dtype, value=np.broadcast_to(value.astype(dtype), value.shape if shape is None else shape)
        )
    except ValueError as error:
        cause = f"--const {text!r} does not fit {label!r}, whose shape is {list(shape or ())}."
        raise InputError(cause, "Give one number, or a list of that shape.") from error


def _check_output(names: Names, output: Chosen) -> None:
    graph = names.graph
    node = graph[graph.origin(output.tensor, ops.READS)]
    is_bookkeeping = (
        node.op in ops.VARIABLES or ops.is_optimizer_step(node.op) or any(w in node.op for w in _SAVER_WORDS)
    )
    is_file_name = output.dtype == "string" and node.op in ("Const", "PlaceholderWithDefault")
    if is_bookkeeping or port_dtypes(graph, output.tensor) == [] or is_file_name:
        cause = f"--output {output.label!r} ({node.op}) is a variable, or belongs to the saver or the optimiser."
    elif not is_numeric(output.dtype):
        cause = f"The output {output.label!r} is of type {output.dtype}, and only numbers can be exported."
    else:
        return
    likely = [names.label(candidate.tensor) for candidate in find_outputs(graph).ranked]
    raise InputError(cause, f"Likely outputs: {listed(likely, 4)}." if likely else "Name another with --output.")


def _ambiguous(names: Names, config: GraphOptions, ranked: Sequence[tuple[str, str]]) -> InputError:
    if not ranked:
        return InputError(
            "No output can be found in the graph.", "Name one with --output; `inspect --nodes` lists all."
        )
    lines = [f"  {rank}. {names.label(tensor)!r}: {reason}" for rank, (tensor, reason) in enumerate(ranked[:8], 1)]
    best = ranked[0][0]
    inputs = [c.tensor for c in find_inputs(names.graph, [best]) if declared_shape(names.graph, c.tensor)]
    specs = config.inputs or [spec_to_paste(names.label(t), declared_shape(names.graph, t)) for t in inputs]
    cause = "\n".join(["The graph does not say which outputs are meant. The candidates, best first:", *lines])
    return InputError(cause, "\nFor the first: " + command_to_paste(config, specs, [names.label(best)]))


def spec_to_paste(label: str, shape: Shape | None) -> str:
    """An --input with batch 1, and a word in capitals where the user must put a size."""
    if shape is None:
        return f"{label}:DIMS"
    words = ("BATCH", "HEIGHT", "WIDTH", "CHANNELS") if len(shape) == 4 else ("SIZE",) * len(shape)
    sizes = [
        "1" if at == 0 and (len(shape) > 1 or not size) else str(size or words[at]) for at, size in enumerate(shape)
    ]
    return f"{label}:{','.join(sizes)}" if sizes else label


def command_to_paste(config: GraphOptions, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    words = ["python", "-m", "export_sdk", "export", str(config.model or "MODEL")]
    words += ["--graph", str(config.graph)] if config.graph else []
    for option, values in (("--input", inputs), ("--output", outputs), ("--const", config.consts)):
        words += [word for value in values for word in (option, value)]
    return shlex.join(words)


def input_shape(item: Chosen, declared: Shape | None) -> Shape | None:
    """The user's sizes, filled in from the graph's. A size that neither gives stays None, but for the batch."""
    dims = item.dims
    if dims is None and declared is not None:
        dims = (None, *declared[1:]) if len(declared) > 1 else declared
    if dims is None:
        return None
    if declared is not None:
        dims = (1, *dims) if len(dims) == len(declared) - 1 else dims
        shown = ["?" if size is None else size for size in declared]
        fix = f"Give --input {spec_to_paste(item.label, declared)}."
        if len(dims) != len(declared):
            raise InputError(f"--input {item.label!r} has rank {len(declared)}, {shown}, not rank {len(dims)}.", fix)
        if any(None not in sizes and sizes[0] != sizes[1] for sizes in zip(dims[1:], declared[1:], strict=True)):
            raise InputError(f"The shape {list(dims)} contradicts the graph, where {item.label!r} is {shown}.", fix)
        dims = (*dims[:1], *(size or known for size, known in zip(dims[1:], declared[1:], strict=True)))
    shape = (dims[0] or 1, *dims[1:]) if dims else ()
    check_size(item.label, tuple(size or 1 for size in shape), item.dtype)
    return shape


def node_name(item: Chosen) -> str:
    """What the endpoint would like to be called in model.pb."""
    name, port = split_port(item.label)
    return f"{name}_{port}" if port else name
