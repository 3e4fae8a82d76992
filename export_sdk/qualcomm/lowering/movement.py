"""Ops that only move values. Every shape is static, so their sizes become plain numbers."""

from collections.abc import Sequence

import numpy as np

from export_sdk.graph.ir import Node, tensor_name
from export_sdk.qualcomm.lowering.builder import Builder, Rule


def _reshape(b: Builder, node: Node) -> str:
    return b.reshape(b.tensor(node.inputs[0]), b.shape(node.name))


def _transpose(b: Builder, node: Node) -> str:
    return b.transpose(b.tensor(node.inputs[0]), b.axes(node.inputs[1], len(b.shape(node.name))))


def _concat(b: Builder, node: Node) -> str:
    axis, *parts = node.inputs if node.op == "Concat" else (node.inputs[-1], *node.inputs[:-1])
    filled = [b.tensor(part) for part in parts if 0 not in b.shape(part)]
    return b.emit("Concat", *filled, axis=b.axes(axis, len(b.shape(node.name)))[0])


def _pack(b: Builder, node: Node) -> str:
    shape = list(b.shape(node.name))
    axis = node.attr("axis", 0) % len(shape)
    shape[axis] = 1
    return b.emit("Concat", *(b.reshape(part, shape) for part in b.inputs(node)), axis=axis)


def _split_into(b: Builder, tensor: str, axis: int, sizes: Sequence[int]) -> list[str]:
    if len(sizes) == 1:
        return [b.tensor(tensor)]
    return b.emit_many("Split", [b.tensor(tensor), b.integers(sizes)], len(sizes), axis=axis)


def _split(b: Builder, node: Node) -> list[str]:
    data, axis_tensor = node.inputs[::-1] if node.op == "Split" else node.inputs[::2]
    axis, count = b.axes(axis_tensor, len(b.shape(data)))[0], node.attr("num_split")
    sizes = [b.shape(data)[axis] // count] * count if node.op == "Split" else b.value(node.inputs[1]).tolist()
    rest = b.shape(data)[axis] - sum(size for size in sizes if size >= 0)
    return _split_into(b, data, axis, [rest if size < 0 else size for size in sizes])


def _unpack(b: Builder, node: Node) -> list[str]:
    shape = b.shape(node.inputs[0])
    axis = node.attr("axis", 0) % len(shape)
    parts = _split_into(b, node.inputs[0], axis, [1] * shape[axis])
    return [b.reshape(part, shape[:axis] + shape[axis + 1 :]) for part in parts]


def _take(b: Builder, source: str, shape: Sequence[int], ranges: Sequence[range]) -> str:
    """Keep these positions of each axis."""
    forward = {}
    for axis, kept in enumerate(ranges):
        if kept.step < 0:
            source = b.emit("Gather", source, b.constant(list(kept), "int32"), axis=axis)
        elif len(kept) != shape[axis]:
            forward[axis] = kept
    if not forward:
        return source
    starts, stops, steps = zip(*((kept.start, kept.stop, kept.step) for kept in forward.values()), strict=True)
    return b.emit("Slice", source, *map(b.integers, (starts, stops, list(forward), steps)))


def _slice(b: Builder, node: Node) -> str:
    starts = b.value(node.inputs[1]).tolist()
    ranges = [range(start, start + size) for start, size in zip(starts, b.shape(node.name), strict=True)]
    return _take(b, b.tensor(node.inputs[0]), b.shape(node.inputs[0]), ranges)


def _strided_slice(b: Builder, node: Node) -> str:
    shape = b.shape(node.inputs[0])
    entries = list(zip(*(b.value(tensor).tolist() for tensor in node.inputs[1:]), strict=True))

    def masked(mask: str, position: int) -> bool:
        return bool(node.attr(f"{mask}_mask", 0) >> position & 1)

    indexed = sum(not masked("ellipsis", i) and not masked("new_axis", i) for i in range(len(entries)))
    slices: list[slice] = []
    for i, (start, stop, step) in enumerate(entries):
        if masked("ellipsis", i):
            slices += [slice(None)] * (len(shape) - indexed)
        elif masked("new_axis", i):
            continue
        elif masked("shrink_axis", i):
            slices.append(slice(start, start + 1 or None))
        else:
            slices.append(slice(None if masked("begin", i) else start, None if masked("end", i) else stop, step))
    slices += [slice(None)] * (len(shape) - len(slices))
    ranges = [range(size)[part] for size, part in zip(shape, slices, strict=True)]
    result = _take(b, b.tensor(node.inputs[0]), shape, ranges)
    return result if tuple(map(len, ranges)) == b.shape(node.name) else b.reshape(result, b.shape(node.name))


def _pad(b: Builder, node: Node) -> str:
    data, paddings, *fill = node.inputs
    return b.emit("Pad", b.tensor(data), b.integers(b.value(paddings).T.reshape(-1)), *map(b.tensor, fill))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims", "Identity", "StopGradient", "Snapshot"), _reshape),
    **dict.fromkeys(("Concat", "ConcatV2"), _concat),
    **dict.fromkeys(("Split", "SplitV"), _split),
    **dict.fromkeys(("Pad", "PadV2"), _pad),
    "Pack": _pack,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "Transpose": _transpose,
    "Unpack": _unpack,
}
