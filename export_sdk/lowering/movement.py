"""Ops that only move values. Every shape is static, so their sizes become plain numbers."""

import math
from collections.abc import Sequence

import numpy as np

from export_sdk.graph.ir import Node
from export_sdk.graph.shapes.strided import strided_index
from export_sdk.lowering.builder import MAX_RANK, Builder, Rule, Value


def _reshape(b: Builder, node: Node) -> Value:
    return b.reshape(b.tensor(node.inputs[0]), b.shape(node.name))


def _transpose(b: Builder, node: Node) -> Value:
    source, shape = b.tensor(node.inputs[0]), b.shape(node.inputs[0])
    order = b.axes(node.inputs[1], len(shape))
    if len(shape) <= MAX_RANK:
        return b.transpose(source, order)
    # Too many axes for the backend: move one at a time, with the others merged around it.
    current = [axis for axis in range(len(shape)) if shape[axis] > 1]
    for place, axis in enumerate(axis for axis in order if shape[axis] > 1):
        if (at := current.index(axis)) != place:
            groups = current[:place], current[place:at], [axis], current[at + 1 :]
            merged = b.reshape(source, [math.prod(shape[member] for member in group) for group in groups])
            source = b.transpose(merged, [0, 2, 1, 3])
            current.insert(place, current.pop(at))
    return b.reshape(source, b.shape(node.name))


def _tile(b: Builder, node: Node) -> Value:
    source, shape, counts = b.tensor(node.inputs[0]), b.shape(node.inputs[0]), b.value(node.inputs[1]).tolist()
    if len(shape) <= MAX_RANK:
        return b.emit("Tile", source, b.integers(counts))
    for axis, count in enumerate(counts):
        if count > 1:
            source = b.emit("Tile", b.reshape(source, [-1, math.prod(shape[axis:])]), b.integers([1, count]))
    return b.reshape(source, b.shape(node.name))


def _gather(b: Builder, node: Node) -> Value | None:
    source, positions = map(b.tensor, node.inputs[:2])
    shape, picks = b.shape(node.inputs[0]), b.shape(node.inputs[1])
    axis = b.axes(node.inputs[2], len(shape))[0] if node.op == "GatherV2" else 0
    batch_axes = node.attr("batch_dims", 0)
    if not batch_axes:
        return b.emit("Gather", source, positions, axis=axis)
    if batch_axes % len(picks) != axis:
        return None
    # The rows of the batch are laid end to end, and each row's positions are shifted to match.
    rows = math.prod(shape[:axis])
    starts = b.constant(np.arange(rows)[:, None] * shape[axis], b.dtype(node.inputs[1]))
    positions = b.emit("Add", b.reshape(positions, [rows, -1]), starts)
    return b.reshape(b.emit("Gather", b.reshape(source, [rows * shape[axis], -1]), positions), b.shape(node.name))


def _reverse(b: Builder, node: Node) -> Value:
    shape = b.shape(node.name)
    axes = b.axes(node.inputs[1], len(shape))
    ranges = [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(shape)]
    return _take(b, b.tensor(node.inputs[0]), shape, ranges)


def _joined(b: Builder, node: Node, parts: Sequence[str], axis: int) -> Value:
    """The parts side by side as rows, which suits any rank."""
    shape = b.shape(node.name)
    rows = [b.reshape(b.tensor(part), [math.prod(shape[:axis]), -1]) for part in parts]
    return b.reshape(b.emit("Concat", *rows, axis=1), shape)


def _concat(b: Builder, node: Node) -> Value:
    parts = list(node.inputs)
    axis_tensor = parts.pop(0 if node.op == "Concat" else -1)
    rank, filled = len(b.shape(node.name)), [part for part in parts if 0 not in b.shape(part)]
    axis = b.axes(axis_tensor, rank)[0]
    return _joined(b, node, filled, axis) if rank > MAX_RANK else b.emit("Concat", *map(b.tensor, filled), axis=axis)


def _pack(b: Builder, node: Node) -> Value:
    return _joined(b, node, node.inputs, node.attr("axis", 0) % len(b.shape(node.name)))


def _split_into(b: Builder, tensor: str, axis: int, sizes: Sequence[int]) -> list[Value]:
    if len(sizes) == 1:
        return [b.tensor(tensor)]
    if all(sizes) or not any(sizes):
        return b.emit_many("Split", [b.tensor(tensor), b.integers(sizes)], len(sizes), axis=axis)
    # The backend refuses a part of size 0, which Keras's GRU splits off and never reads.
    parts = iter(_split_into(b, tensor, axis, [size for size in sizes if size]))
    empty = [0 if at == axis else size for at, size in enumerate(b.shape(tensor))]
    return [next(parts) if size else b.constant(np.zeros(empty, b.dtype(tensor))) for size in sizes]


def _split(b: Builder, node: Node) -> list[Value]:
    data, axis_tensor = node.inputs[::-1] if node.op == "Split" else node.inputs[::2]
    axis, count = b.axes(axis_tensor, len(b.shape(data)))[0], node.attr("num_split")
    sizes = [b.shape(data)[axis] // count] * count if node.op == "Split" else b.value(node.inputs[1]).tolist()
    rest = b.shape(data)[axis] - sum(size for size in sizes if size >= 0)
    return _split_into(b, data, axis, [rest if size < 0 else size for size in sizes])


def _unpack(b: Builder, node: Node) -> list[Value]:
    shape = b.shape(node.inputs[0])
    axis = node.attr("axis", 0) % len(shape)
    parts = _split_into(b, node.inputs[0], axis, [1] * shape[axis])
    return [b.reshape(part, shape[:axis] + shape[axis + 1 :]) for part in parts]


def _take(b: Builder, source: Value, shape: Sequence[int], ranges: Sequence[range]) -> Value:
    """Keep these positions of each axis."""
    forward = {}
    for axis, kept in enumerate(ranges):
        if kept.step < 0:
            source = b.gather(source, list(kept), axis)
        elif len(kept) != shape[axis]:
            forward[axis] = kept
    if not forward:
        return source
    starts, stops, steps = zip(*((kept.start, kept.stop, kept.step) for kept in forward.values()), strict=True)
    return b.emit("Slice", source, *map(b.integers, (starts, stops, list(forward), steps)))


def _slice(b: Builder, node: Node) -> Value:
    starts = b.value(node.inputs[1]).tolist()
    ranges = [range(start, start + size) for start, size in zip(starts, b.shape(node.name), strict=True)]
    return _take(b, b.tensor(node.inputs[0]), b.shape(node.inputs[0]), ranges)


def _strided_slice(b: Builder, node: Node) -> Value:
    shape = b.shape(node.inputs[0])
    bounds = (b.value(tensor).tolist() for tensor in node.inputs[1:])
    slices = strided_index(node, len(shape), *bounds)
    slices += (slice(None),) * (len(shape) - len(slices))
    ranges = [range(size)[part] for size, part in zip(shape, slices, strict=True)]
    result = _take(b, b.tensor(node.inputs[0]), shape, ranges)
    return result if tuple(map(len, ranges)) == b.shape(node.name) else b.reshape(result, b.shape(node.name))


def _pad(b: Builder, node: Node) -> Value:
    data, paddings, *fill = node.inputs
    return b.emit("Pad", b.tensor(data), b.integers(b.value(paddings).T.reshape(-1)), *map(b.tensor, fill))


def _mirror_pad(b: Builder, node: Node) -> Value:
    source, paddings = b.tensor(node.inputs[0]), b.value(node.inputs[1])
    mode = node.attr("mode").lower()
    if mode == "reflect" and len(paddings) < MAX_RANK:
        return b.emit("Pad", source, b.integers(paddings.T.reshape(-1)), mode="reflect")
    for axis, size in enumerate(b.shape(node.inputs[0])):
        if paddings[axis].any():
            source = b.gather(source, np.pad(np.arange(size), paddings[axis], mode), axis)
    return source


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims", "Identity", "StopGradient", "Snapshot"), _reshape),
    **dict.fromkeys(("Concat", "ConcatV2"), _concat),
    **dict.fromkeys(("Split", "SplitV"), _split),
    **dict.fromkeys(("Pad", "PadV2"), _pad),
    **dict.fromkeys(("Gather", "GatherV2"), _gather),
    "MirrorPad": _mirror_pad,
    "Pack": _pack,
    "ReverseV2": _reverse,
    "Tile": _tile,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "Transpose": _transpose,
    "Unpack": _unpack,
}
