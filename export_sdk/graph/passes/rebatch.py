"""A batch size that training baked into constants becomes the requested one.

    x[16, 6, 6, 8] -> Reshape([16, 288])   becomes   x[1, 6, 6, 8] -> Reshape([1, 288])

The graph is typed once at the old batch. Wherever an operand's shape now differs from that, the axis that differs
is the batch, and the constants beside it follow. Parity then proves the result against the source at its own batch.
"""

import math
from collections.abc import Mapping

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.inference import TensorType
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.kernels import ShapeError
from export_sdk.graph.tensors import static

_SIZE_OPERANDS = {"Reshape": 1, "Conv2DBackpropInput": 0, "Conv3DBackpropInputV2": 0, "Slice": 2, "BroadcastTo": 1}
_ALIGNED = ops.BINARY | ops.SELECTS | {"ConcatV2", "Concat", "Pack", "AddN", "BatchMatMul", "BatchMatMulV2"}
_SPATIAL = ("Conv", "Depthwise", "MaxPool", "AvgPool", "Resize")
_MAX_GUESSES = 4


def batch_guesses(graph: Graph) -> list[int]:
    """Batch sizes that constants may have baked in, though the inputs leave the batch open."""
    sizes = [graph.value(node.inputs[_SIZE_OPERANDS[node.op]]) for node in graph if node.op in _SIZE_OPERANDS]
    firsts = [int(size.flat[0]) for size in sizes if size is not None and size.size > 1]
    return list(dict.fromkeys(first for first in firsts if first > 0))[:_MAX_GUESSES]


class Rebatcher:
    """A Repair for `fold_constants`."""

    def __init__(self, old_types: Mapping[str, TensorType], baked: int, wanted: int) -> None:
        self._old, self._baked, self._wanted = old_types, baked, wanted
        self.nodes: list[str] = []

    def _old_shape(self, tensor: str) -> tuple[int, ...] | None:
        return static(self._old[tensor].shape) if tensor in self._old else None

    def axis(self, tensor: str, types: Mapping[str, TensorType]) -> int | None:
        old, new = self._old_shape(tensor), static(types[tensor].shape) if tensor in types else None
        if old is None or new is None or len(old) != len(new):
            return None
        return next((axis for axis, sizes in enumerate(zip(old, new, strict=True)) if sizes[0] != sizes[1]), None)

    def _scaled(self, size: int) -> int:
        return size * self._wanted // self._baked

    def __call__(self, node: Node, graph: Graph, types: dict[str, TensorType]) -> Node:
        if node.op == "TensorArrayV3" and (node.attr("element_shape") or [0])[0] == self._baked:
            return node.with_attrs(element_shape=None)
        moved = next(((t, axis) for t in node.inputs if (axis := self.axis(t, types)) is not None), None)
        if moved is None and node.op != "Enter":
            return node
        tensor, axis = moved or (node.inputs[0], 0)
        shape, result = self._old_shape(tensor) or (), self._old_shape(node.name)
        if axis and node.op.startswith(_SPATIAL):
            raise ShapeError(node, "the first axis of the input is no batch, but a size of the picture")
        if node.op == "Squeeze" and not node.attr("squeeze_dims"):
            return node.with_attrs(squeeze_dims=[at for at, size in enumerate(shape) if size == 1])
        values = {}
        if node.op in _SIZE_OPERANDS and result:
            values = self._sizes(node, graph, shape, axis, result)
        elif node.op in _ALIGNED or (node.op == "Enter" and len(shape) > 1 and shape[0] == self._baked):
            values = self._rows(node, graph, axis - len(shape), shape[axis])
        inputs = list(node.inputs)
        for position, value in values.items():
            inputs[position] = name = graph.add_constant(f"{node.name}/rebatched_{position}", value)
            types[name] = TensorType(str(value.dtype), value.shape)
        self.nodes += [node.name] * bool(values)
        return node.but(inputs=tuple(inputs))

    def _sizes(
        self, node: Node, graph: Graph, shape: tuple[int, ...], axis: int, result: tuple[int, ...]
    ) -> dict[int, np.ndarray]:
        position = _SIZE_OPERANDS[node.op]
        sizes = graph[node.inputs[position]].value
        if sizes is None or sizes.shape != (len(result),):
            return {}
        # Sizes that were computed from the input's shape have followed it already.
        if any(size not in (-1, old) for size, old in zip(sizes, result, strict=True)):
            return {}
        if node.op == "Reshape":
            target = self._reshaped_axis(shape, axis, result, sizes)
        else:
            target = axis + (len(result) - len(shape) if node.op == "BroadcastTo" else 0)
            target = target if result[target] == shape[axis] else None
        if target is None or sizes[target] == -1:
            return {}
        sizes = sizes.copy()
        sizes[target] = self._scaled(result[target])
        return {position: sizes}

    def _reshaped_axis(
        self, shape: tuple[int, ...], axis: int, result: tuple[int, ...], sizes: np.ndarray
    ) -> int | None:
        """The axis of the result that takes the batch: of those that overlap the batch's own, the best fit."""
        start, stop = math.prod(shape[:axis]), math.prod(shape[: axis + 1])
        overlapping = [
            at
            for at, size in enumerate(result)
            if size % self._baked == 0
            and math.prod(result[:at]) < max(stop, start + 1)
            and math.prod(result[: at + 1]) >= start
        ]
        overlapping = [at for at in overlapping if math.prod(result[: at + 1]) > start or self._baked == 1]
        return min(overlapping, key=lambda at: (result[at] != self._baked, sizes[at] != -1), default=None)

    def _rows(self, node: Node, graph: Graph, axis: int, size: int) -> dict[int, np.ndarray]:
        """Constants that repeat one row for every sample, such as a zero state. `axis` counts from the end."""
        values = {}
        for position, tensor in enumerate(node.inputs):
            value = graph[tensor].value
            if (
                value is None
                or value.ndim < -axis
                or value.shape[axis] != size
                or self._old_shape(tensor) != value.shape
            ):
                continue
            row = value.take([0], axis)
            is_weight = node.op == "Enter" and node.attr("is_constant") and value.any()
            if (value == row).all() and not is_weight:
                values[position] = row.repeat(self._scaled(size), axis)
        return values
