"""The parts of an input that the graph takes apart at once, as it does a row of ids and measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from export_sdk.feeds.tracing import numbers
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, tensor_name
from export_sdk.graph.shapes.strided import strided_index
from export_sdk.records import Endpoint

Index = tuple[slice, ...]


@dataclass(frozen=True)
class Column:
    """A tensor that holds the input at `index`. `whole` says that it has no fractions."""

    tensor: str
    index: Index
    whole: bool


def columns_of(graph: Graph, readers: Mapping[str, Sequence[Node]], endpoint: Endpoint) -> list[Column]:
    """None of them if they overlap, or if the input is also read as a whole."""
    shape = [size or 0 for size in endpoint.shape]
    columns, holders = [], [(endpoint.name, "int" in endpoint.dtype)]
    for name, whole in holders:
        for node in readers.get(name, ()):
            if node.op == "Cast" and node.attr("DstT") != "bool":
                holders.append((node.name, whole or "int" in node.attr("DstT")))
            elif indices := _indices(graph, node, name, shape):
                columns += [Column(tensor_name(node.name, port), index, whole) for port, index in enumerate(indices)]
            elif node.op not in ops.SHAPE_READERS:
                return []
    if not columns:
        return []
    readings = np.zeros(shape, np.int32)
    for column in columns:
        readings[column.index] += 1
    return columns if readings.max(initial=0) == 1 else []


def index_text(index: Index) -> str:
    """As NumPy would take it: [:, 2:5]."""
    bounds = [(part.start, part.stop, *([part.step] if part.step else [])) for part in index]
    return f"[{', '.join(':'.join('' if bound is None else str(bound) for bound in part) for part in bounds)}]"


def _indices(graph: Graph, node: Node, source: str, shape: Sequence[int]) -> list[Index]:
    """The part of the source in each of the node's results."""
    data = node.inputs[1 if node.op == "Split" else 0]
    if data != source or not shape:
        return []
    given = [numbers(graph, tensor) for tensor in node.inputs if tensor != source]
    operands = [
        value.ravel().tolist() for value in given if value is not None and value.size <= max(len(shape), *shape)
    ]
    if len(operands) < len(given):
        return []
    match node.op, operands:
        case "StridedSlice", [begin, end, strides] if not node.attr("ellipsis_mask"):
            return [strided_index(node, len(shape), begin, end, strides)]
        case "Slice", [begin, sizes]:
            return [tuple(slice(at, None if size < 0 else at + size) for at, size in zip(begin, sizes, strict=True))]
        case "GatherV2", [[at], [axis]]:
            return _along(axis % len(shape), [at, at + 1])
        case "Unpack", []:
            axis = node.attr("axis", 0) % len(shape)
            return _along(axis, range(shape[axis] + 1))
        case "Split", [[axis]] if shape[axis]:
            return _along(axis % len(shape), range(0, shape[axis] + 1, shape[axis] // node.attr("num_split")))
        case "SplitV", [sizes, [axis]]:
            rest = shape[axis] - sum(size for size in sizes if size >= 0)
            return _along(axis % len(shape), np.cumsum([0, *(rest if size < 0 else size for size in sizes)]).tolist())
    return []


def _along(axis: int, edges: Sequence[int]) -> list[Index]:
    return [(*[slice(None)] * axis, slice(start, stop)) for start, stop in pairwise(edges)]
