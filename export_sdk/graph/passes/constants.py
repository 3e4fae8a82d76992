"""Works out every tensor's type, and turns what no longer depends on the inputs into constants.

    Shape(x) -> StridedSlice -> Pack -> Reshape   becomes   Const -> Reshape

Nothing is folded inside a branch or loop, through a FakeQuant node, or where the result would be too large.
"""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from export_sdk import limits
from export_sdk.errors import InputError
from export_sdk.graph import ops
from export_sdk.graph.inference import TensorType
from export_sdk.graph.ir import Graph, Node, constant, tensor_name
from export_sdk.graph.loops import find_nesting
from export_sdk.graph.passes.base import Rewrite
from export_sdk.graph.shapes import kernels
from export_sdk.graph.tensors import byte_size, is_numeric, shape_from_proto, static

# Their results are at most a few times as large as their inputs, though their shapes are not known beforehand.
_BOUNDED = ("Where", "Unique", "ListDiff", "DynamicStitch", "DynamicPartition", "BroadcastArgs")
_UNFOLDED = ("FakeQuant", "QuantizeAndDequantize", "Placeholder", "Enter", "Switch", "Merge", "NoOp", "TensorArray")
_TRANSPOSED_CONVOLUTIONS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")

# May return another node to stand in for this one, after adding constants to the graph.
Repair = Callable[[Node, Graph, dict[str, TensorType]], Node]


class SizeError(InputError):
    """A tensor would be too large."""


def fold_constants(
    graph: Graph, outputs: Sequence[str], inference: kernels.ShapeInference, repair: Repair | None = None
) -> tuple[Rewrite, dict[str, TensorType]]:
    result = graph.with_nodes(())
    types: dict[str, TensorType] = {}
    nesting = find_nesting(graph)
    moved: dict[str, str] = {}
    folded = []
    for node in graph.ordered():
        is_nested = any(name in nesting for name in node.predecessors)
        if moved and not moved.keys().isdisjoint(node.inputs):
            node = node.but(inputs=tuple(moved.get(tensor, tensor) for tensor in node.inputs))
        if repair:
            node = repair(node, result, types)
        kinds, values = typed_and_folded(node, result, types, inference, is_nested)
        types.update({tensor_name(node.name, port): kind for port, kind in enumerate(kinds)})
        if values is None:
            result.put(node)
            continue
        folded.append(node.name)
        for port, value in enumerate(values):
            name = result.put(constant(graph.free_name(f"{node.name}/output_{port}") if port else node.name, value))
            types[name] = TensorType(kinds[port].dtype, value.shape)
            if port:
                moved[tensor_name(node.name, port)] = name
    inputs = [node.name for node in result if node.op == "Placeholder"]
    return Rewrite(result.pruned([*outputs, *inputs]), folded), types


def typed_and_folded(
    node: Node, graph: Graph, types: dict[str, TensorType], inference: kernels.ShapeInference, is_nested: bool
) -> tuple[list[TensorType], list[np.ndarray] | None]:
    """The types of the node's results, and their values if it folds. Its operands are in `graph` and `types`."""
    kinds = _infer(node, graph, types, inference, is_nested)
    values = None if is_nested or node.op == "Const" else _values(node, graph, types, kinds)
    if values is None:
        _check_size(node, kinds)
    return kinds, values


def _infer(
    node: Node, graph: Graph, types: dict[str, TensorType], inference: kernels.ShapeInference, is_nested: bool
) -> list[TensorType]:
    if node.op == "Const":
        shape = shape_from_proto(node.attrs["value"].tensor.tensor_shape) if node.value is None else node.value.shape
        return [TensorType(node.attr("dtype"), shape)]
    if absent := [tensor for tensor in node.inputs if tensor not in types]:
        if node.op == "Merge":
            return kernels.unknown_types(node)
        cause = f"{node.name!r} reads {absent[0]!r}, which its node does not have: the graph is damaged."
        raise InputError(cause, "Write the model again from its source.")
    operands = [types[tensor] for tensor in node.inputs]
    try:
        kinds = inference.infer(node, operands, [graph[tensor].value for tensor in node.inputs])
    except kernels.ShapeError:
        # A branch that is never taken need not fit.
        if is_nested:
            return kernels.unknown_types(node)
        raise
    _check_batch(node, operands, kinds)
    return kinds


def _check_batch(node: Node, operands: list[TensorType], kinds: list[TensorType]) -> None:
    """TensorFlow takes the batch of these ops from a constant, and notices a misfit only when they run."""
    if node.op == "Slice" or node.op in _TRANSPOSED_CONVOLUTIONS:
        data, misfits = (operands[0], operator.gt) if node.op == "Slice" else (operands[2], operator.ne)
        made, given = ((kind.shape or (None,))[0] for kind in (kinds[0], data))
        if made is not None and given is not None and misfits(made, given):
            raise kernels.ShapeError(node, f"it is built for a batch of {made}")


def _values(node: Node, graph: Graph, types: dict[str, TensorType], kinds: list[TensorType]) -> list[np.ndarray] | None:
    if not node.inputs or node.op.startswith(_UNFOLDED) or not all(is_numeric(kind.dtype) for kind in kinds):
        return None
    if node.op in ops.SHAPE_READERS:
        return _from_shapes(node, [types[tensor] for tensor in node.inputs], kinds[0].dtype)
    operands = [graph[tensor] for tensor in node.inputs]
    if any(operand.op != "Const" for operand in operands) or ops.is_random(node.op):
        return None
    given = sum(byte_size(static(types[tensor].shape) or (), types[tensor].dtype) for tensor in node.inputs)
    shapes = [static(kind.shape) for kind in kinds]
    if None in shapes and (node.op not in _BOUNDED or given > limits.FOLD_BYTES):
        return None
    made = sum(byte_size(shape or (), kind.dtype) for shape, kind in zip(shapes, kinds, strict=True))
    # Weights stored in 8 or 16 bits grow when they are unpacked.
    allowed = max(limits.FOLD_BYTES, given * (4 if node.op in ("Cast", "Dequantize") else 1))
    return kernels.evaluate(node, operands, len(kinds)) if made <= allowed else None


def _from_shapes(node: Node, operands: list[TensorType], dtype: str) -> list[np.ndarray] | None:
    if node.op == "Rank":
        return None if operands[0].shape is None else [np.array(len(operands[0].shape), dtype)]
    shapes = [shape for operand in operands if (shape := static(operand.shape)) is not None]
    if len(shapes) < len(operands):
        return None
    if node.op.endswith("Like"):
        fits = byte_size(shapes[0], dtype) <= limits.FOLD_BYTES
        return [np.full(shapes[0], node.op == "OnesLike", dtype)] if fits else None
    return [np.array(np.prod(shape) if node.op == "Size" else shape, dtype) for shape in shapes]


def _check_size(node: Node, kinds: list[TensorType]) -> None:
    for kind in kinds:
        if (shape := static(kind.shape)) and byte_size(shape, kind.dtype) > limits.TENSOR_BYTES:
            cause = f"{node.name!r} would make a tensor of shape {list(shape)}, past the limit of 2 GB."
            raise SizeError(cause, "Give --input a smaller size.")
