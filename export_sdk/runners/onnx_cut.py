"""Cuts an ONNX graph down to what lies between the fed and the fetched tensors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from export_sdk.errors import InputError, listed, nearest, one_line

REEXPORT = "Export the model again."


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model in this one file; it cannot lead to others."""
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except (OSError, DecodeError) as error:
        raise InputError(f"{str(path)!r} cannot be read as ONNX: {one_line(error)}.", REEXPORT) from error
    if not model.graph.output or any(weight.external_data for weight in model.graph.initializer):
        raise InputError(f"{str(path)!r} does not hold a whole ONNX model.", REEXPORT)
    return model


def computed_tensors(graph: onnx.GraphProto) -> list[str]:
    """The inputs, then every node's outputs in running order."""
    return [*(value.name for value in graph.input), *(name for node in graph.node for name in node.output if name)]


def _replace(field: Any, items: Sequence[Any]) -> None:
    """The items may be the field's own, so they are copied before it is emptied."""
    count = len(field)
    field.extend(items)
    del field[:count]


def cut(model: onnx.ModelProto, feed: Mapping[str, np.ndarray], fetch: Sequence[str]) -> None:
    """Edit the model so that its outputs are `fetch`, and its inputs those of `feed` that they need."""
    graph = model.graph
    known = dict.fromkeys([*computed_tensors(graph), *(weight.name for weight in graph.initializer)])
    for name in fetch:
        if name not in known:
            raise InputError(f"The ONNX graph has no tensor {name!r}.", f"Nearest: {listed(nearest(name, known))}.")
    needed = set(fetch)
    kept = []
    for node in reversed(graph.node):
        if any(name in needed and name not in feed for name in node.output):
            # A fed port of a node that still runs for its other ports must not be defined twice.
            node.output[:] = [name + "/unused" if name in feed else name for name in node.output]
            needed.update(node.input)
            kept.append(node)
    if missing := [value.name for value in graph.input if value.name in needed and value.name not in feed]:
        raise InputError(f"No value is given for {listed(missing)}.", "Feed every input that the tensors need.")

    types = {value.name: value for value in (*graph.value_info, *graph.output)}
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
        if name in needed
    ]
    outputs = [types.get(name, onnx.ValueInfoProto(name=name)) for name in fetch]
    _replace(graph.node, kept[::-1])
    _replace(graph.input, inputs)
    _replace(graph.output, outputs)
    del graph.value_info[:]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed or graph.initializer[index].name in feed:
            del graph.initializer[index]
