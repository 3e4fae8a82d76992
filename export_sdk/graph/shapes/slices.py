"""The parts of an output that concatenates several tensors, which parity judges one by one."""

from collections.abc import Mapping

from export_sdk.graph import ops
from export_sdk.graph.inference import TensorType
from export_sdk.graph.ir import Graph
from export_sdk.graph.tensors import static
from export_sdk.records import Slice

# More parts than this are steps or tiles of one thing, not unlike things.
_MAX_PARTS = 16
_MAX_NESTING = 8
_SAME_PLACES = ops.UNARY | {"Identity"}


def output_slices(graph: Graph, types: Mapping[str, TensorType], tensor: str, depth: int = 0) -> tuple[Slice, ...]:
    node, shape = graph[tensor], static(types[tensor].shape)
    inner = [static(types[operand].shape) for operand in node.inputs]
    if shape is None or depth > _MAX_NESTING or not inner or inner[0] is None:
        return ()
    if node.op in _SAME_PLACES:
        return output_slices(graph, types, node.inputs[0], depth + 1)
    if node.op in ops.RESHAPES and shape[-1:] == inner[0][-1:]:
        parts = output_slices(graph, types, node.inputs[0], depth + 1)
        return tuple(Slice(p.name, len(shape) - 1, p.start, p.stop) for p in parts if p.axis == len(inner[0]) - 1)
    axis_value = graph.value(node.inputs[-1]) if node.op == "ConcatV2" else None
    if axis_value is None or not 1 < len(node.inputs) - 1 <= _MAX_PARTS:
        return ()
    axis, start = int(axis_value) % len(shape), 0
    along: list[Slice] = []
    across: list[list[Slice]] = []
    for operand, operand_shape in zip(node.inputs[:-1], inner, strict=False):
        size = operand_shape[axis] if operand_shape else 0
        nested = output_slices(graph, types, operand, depth + 1)
        shifted = [Slice(p.name, axis, start + p.start, start + p.stop) for p in nested if p.axis == axis]
        along += shifted or ([Slice(operand, axis, start, start + size)] if size else [])
        across.append([part for part in nested if part.axis != axis])
        start += size
    # Detectors stack several heads, each of boxes beside scores.
    alike = len({tuple((p.axis, p.start, p.stop) for p in parts) for parts in across}) == 1
    return (*along, *(across[0] if alike else ()))
