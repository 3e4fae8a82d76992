"""Shapes for a summary, without TensorFlow: those that the file declares, and else a walk through the common ops."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.records import Shape

_SAME_SHAPE = ops.UNARY | ops.READS | ops.FUSED_BATCH_NORMS | {"BiasAdd", "Softmax", "LogSoftmax", "LRN", "ClipByValue"}
# The rules read only sizes, axes and paddings.
_MAX_NUMBERS = 64


class _Operands:
    """A node's inputs, as a rule sees them. Asking for what is not known raises LookupError."""

    def __init__(self, graph: Graph, node: Node, shapes: dict[str, Shape]) -> None:
        self._graph, self.node, self._shapes = graph, node, shapes

    def shape(self, position: int, rank: int | None = None) -> Shape:
        """With `rank`, which the op itself demands, an unknown shape is one of unknown sizes."""
        tensor = self.node.inputs[position]
        return self._shapes[tensor] if rank is None else self._shapes.get(tensor, (None,) * rank)

    def numbers(self, position: int) -> list[int]:
        value = self._graph.value(self.node.inputs[position])
        if value is None or value.size > _MAX_NUMBERS:
            raise LookupError
        return [int(number) for number in value.flat]


def _broadcast(given: _Operands) -> Shape:
    pairs = zip_longest(given.shape(0)[::-1], given.shape(1)[::-1], fillvalue=1)
    return tuple(right if left == 1 or (left is None and right != 1) else left for left, right in pairs)[::-1]


def _matmul(given: _Operands) -> Shape:
    flipped = [int(given.node.attr(key, False)) for key in ("transpose_a", "transpose_b")]
    return given.shape(0, 2)[flipped[0]], given.shape(1, 2)[1 - flipped[1]]


def _window(given: _Operands) -> Shape:
    node, (batch, *sizes, channels) = given.node, given.shape(0, 4)
    if node.attr("data_format", "NHWC") != "NHWC" or node.attr("padding") not in ("SAME", "VALID"):
        raise LookupError
    kernel = node.attr("ksize")[1:3] if "Pool" in node.op else list(filter(None, given.shape(1)))
    if "Pool" not in node.op:
        channels = kernel[3] * (kernel[2] if "Depthwise" in node.op else 1)
    for axis, size in enumerate(sizes):
        dilation, stride = node.attr("dilations", [1] * 4)[axis + 1], node.attr("strides")[axis + 1]
        border = (kernel[axis] - 1) * dilation if node.attr("padding") == "VALID" else 0
        sizes[axis] = size and math.ceil((size - border) / stride)
    return batch, *sizes, channels


def _reshape(given: _Operands) -> Shape:
    return tuple(None if size < 0 else size for size in given.numbers(1))


def _squeeze(given: _Operands) -> Shape:
    shape = given.shape(0)
    axes = [axis % len(shape) for axis in given.node.attr("squeeze_dims", [])]
    if not axes and None in shape:
        raise LookupError
    return tuple(size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1))


def _reduce(given: _Operands) -> Shape:
    shape, keep = given.shape(0), given.node.attr("keep_dims", False)
    axes = [axis % len(shape) for axis in given.numbers(1)]
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)


def _concat(given: _Operands) -> Shape:
    shapes = [given.shape(position) for position in range(len(given.node.inputs) - 1)]
    axis = given.numbers(-1)[0] % len(shapes[0])
    sizes = [shape[axis] for shape in shapes]
    return *shapes[0][:axis], None if None in sizes else sum(filter(None, sizes)), *shapes[0][axis + 1 :]


def _pad(given: _Operands) -> Shape:
    pads = given.numbers(1)
    return tuple(size and size + sum(pads[2 * at : 2 * at + 2]) for at, size in enumerate(given.shape(0)))


def _depth_to_space(given: _Operands) -> Shape:
    (batch, *sizes, channels), block = given.shape(0, 4), given.node.attr("block_size")
    if given.node.attr("data_format", "NHWC") != "NHWC":
        raise LookupError
    return batch, *(size and size * block for size in sizes), channels and channels // block**2


_RULES: dict[str, Callable[[_Operands], Shape]] = {
    **dict.fromkeys(_SAME_SHAPE, lambda given: given.shape(0)),
    **dict.fromkeys(ops.BINARY, _broadcast),
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"), _window),
    **dict.fromkeys(("Mean", "Sum", "Max", "Min", "ArgMax", "ArgMin"), _reduce),
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "ConcatV2": _concat,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "Transpose": lambda given: tuple(given.shape(0)[axis] for axis in given.numbers(1)),
}


def sketch_shapes(graph: Graph, tensors: Sequence[str]) -> dict[str, Shape | None]:
    """None where neither the file nor the rules give the rank. The export asks TensorFlow instead."""
    declared = {tensor: declared_shape(graph, tensor) for tensor in tensors}
    shapes: dict[str, Shape] = {}
    for node in graph.pruned(tensor for tensor, shape in declared.items() if shape is None).ordered():
        for tensor in node.inputs:
            if tensor != node_of(tensor) and (shape := declared_shape(graph, tensor)) is not None:
                shapes[tensor] = shape
        try:
            shape = declared_shape(graph, node.name)
            shapes[node.name] = _RULES[node.op](_Operands(graph, node, shapes)) if shape is None else shape
        except (LookupError, TypeError, ValueError, ArithmeticError):
            # An op without a rule, an unknown operand, or a node that is not well formed.
            continue
    return {tensor: shapes.get(tensor, shape) for tensor, shape in declared.items()}
