"""Holds each --input, --output and --const against the model."""

from dataclasses import replace

import numpy as np

from export_sdk.errors import InputError
from export_sdk.graph import ops
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import is_numeric, static
from export_sdk.options.specs import InputSpec, check_size, parse_const, parse_input, parse_tensor
from export_sdk.records import Shape
from export_sdk.training.naming import Names, SourceTensor, dtype_of, port_dtypes, spec_to_paste


def given_output(names: Names, text: str) -> SourceTensor:
    tensor, label = names.find(*parse_tensor(text), "--output")
    return SourceTensor(tensor, label, dtype_of(names.graph, tensor))


def given_input(names: Names, text: str) -> SourceTensor:
    spec = parse_input(text)
    if spec.ambiguous:
        spec = _port_or_shape(names, spec, text)
    tensor, label = names.find(spec.name, spec.port, "--input")
    dtype = dtype_of(names.graph, tensor)
    if port_dtypes(names.graph, tensor) == [] or not (is_numeric(dtype) or dtype == "string"):
        raise InputError(f"--input {label!r} ({names.graph[tensor].op}) carries no data.", "Name a tensor of numbers.")
    if spec.dtype not in (None, dtype):
        raise InputError(f"--input {label!r} is {dtype} in the model, not {spec.dtype}.", "Leave the type out.")
    return SourceTensor(tensor, label, dtype, dims=spec.dims)


def _port_or_shape(names: Names, spec: InputSpec, text: str) -> InputSpec:
    tensor, _ = names.find(spec.name, None, "--input")
    shape, number = names.shape(tensor), spec.port or 0
    has_port = spec.name in names.graph and number < len(port_dtypes(names.graph, spec.name) or ())
    as_port = has_port or f"{spec.name}:{number}" in names.model.aliases
    as_shape = shape is None or (len(shape) in (1, 2) and shape[-1] in (None, number))
    if as_port and as_shape:
        fix = f"Write {spec.name}:0:{number} for the shape, or {spec.name}:{number}:DIMS for the port."
        raise InputError(f"--input {text!r} could be a port or a shape.", fix)
    return replace(spec, dims=None) if as_port else replace(spec, port=None)


def given_const(names: Names, text: str) -> SourceTensor:
    name, port, value = parse_const(text)
    tensor, label = names.find(name, port, "--const")
    node = names.graph[tensor]
    dtype = node.attr("dtype") if node.op in ops.VARIABLES else dtype_of(names.graph, tensor)
    shape = static(declared_shape(names.graph, tensor))
    if not is_numeric(dtype) or ("float" not in dtype and not np.array_equal(value.astype(dtype), value)):
        raise InputError(f"--const {text!r} does not fit {label!r}, which is {dtype}.", "Give a value of that type.")
    check_size(label, shape or (), dtype)
    try:
        value = np.broadcast_to(value.astype(dtype), value.shape if shape is None else shape)
    except ValueError as error:
        cause = f"--const {text!r} does not fit {label!r}, whose shape is {list(shape or ())}."
        raise InputError(cause, "Give one number, or a list of that shape.") from error
    return SourceTensor(tensor, label, dtype, value=value)


def input_shape(end: SourceTensor, declared: Shape | None) -> Shape | None:
    """The user's sizes, filled in from the graph's. A size that neither gives stays None, but for the batch."""
    dims = end.dims
    if dims is None and declared is not None:
        dims = (None, *declared[1:]) if len(declared) > 1 else declared
    if dims is None:
        return None
    if declared is not None:
        dims = (1, *dims) if len(dims) == len(declared) - 1 else dims
        shown = ["?" if size is None else size for size in declared]
        fix = f"Give --input {spec_to_paste(end.label, declared)}."
        if len(dims) != len(declared):
            raise InputError(f"--input {end.label!r} has rank {len(declared)}, {shown}, not rank {len(dims)}.", fix)
        if any(None not in sizes and sizes[0] != sizes[1] for sizes in zip(dims[1:], declared[1:], strict=True)):
            raise InputError(f"The shape {list(dims)} contradicts the graph, where {end.label!r} is {shown}.", fix)
        dims = (*dims[:1], *(size or known for size, known in zip(dims[1:], declared[1:], strict=True)))
    shape = (dims[0] or 1, *dims[1:]) if dims else ()
    check_size(end.label, tuple(size or 1 for size in shape), end.dtype)
    return shape
