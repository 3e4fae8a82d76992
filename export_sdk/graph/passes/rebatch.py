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
from export_sdk.graph.passes.base import Context
from export_sdk.graph.shapes.kernels import ShapeError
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
    """The Repair for `fold_constants` that makes each node's constants follow the new batch."""

    def __init__(self, old: Context, baked: int, wanted: int) -> None:
        self._old, self._baked, self._wanted = old, baked, wanted
        self.nodes: list[str] = []
        # For an axis that merges steps and batch, by its size: how many steps come before the batch.
        self._rows_before: dict[int, int] = {}

    def axis(self, tensor: str, types: Mapping[str, TensorType]) -> int | None:
        old, new = self._old.shape(tensor), static(types[tensor].shape) if tensor in types else None
        if old is None or new is None or len(old) != len(new):
            return None
        return next((axis for axis, sizes in enumerate(zip(old, new, strict=True)) if sizes[0] != sizes[1]), None)

    def _scaled(self, size: int) -> int:
        return size * self._wanted // self._baked

    def __call__(self, node: Node, graph: Graph, types: dict[str, TensorType]) -> Node:
        if node.op.startswith("TensorArray") and (node.attr("element_shape") or [0])[0] == self._baked:
            return node.with_attrs(element_shape=None)
        moved = next(((t, axis) for t in node.inputs if (axis := self.axis(t, types)) is not None), None)
        tensor, axis = moved or ("", 0)
        shape, result = self._old.shape(tensor) or (), self._old.shape(node.name)
        if axis and node.op.startswith(_SPATIAL):
            raise ShapeError(node, "the first axis of the input is no batch, but a size of the picture")
        if moved and node.op == "Squeeze" and not node.attr("squeeze_dims"):
            return node.with_attrs(squeeze_dims=[at for at, size in enumerate(shape) if size == 1])
        if moved and node.op in _SIZE_OPERANDS and result:
            values = self._sizes(node, graph, shape, axis, result)
        elif moved and node.op in _ALIGNED:
            values = self._rows(node, graph, axis - len(shape), shape[axis])
        else:
            values = self._around_loop(node, graph, types)
        inputs = list(node.inputs)
        for position, value in values.items():
            name = graph.free_name(f"{node.name}/rebatched_{position}")
            inputs[position] = graph.put(graph[inputs[position]].but(name=name, value=value))
            types[name] = TensorType(str(value.dtype), value.shape)
        if values:
            self.nodes.append(node.name)
        return node.but(inputs=tuple(inputs)) if values else node

    def _around_loop(self, node: Node, graph: Graph, types: Mapping[str, TensorType]) -> dict[int, np.ndarray]:
        """In and after a loop no shape is known, so a first size that the old batch divides is taken to hold it."""
        if node.op == "Enter":
            shape = self._old.shape(node.inputs[0]) or ()
            return self._rows(node, graph, -len(shape), self._baked) if len(shape) > 1 else {}
        reshapes_unknown = node.op == "Reshape" and static(types[node.inputs[0]].shape) is None
        if not reshapes_unknown and not node.op.startswith("TensorList"):
            return {}
        values = {}
        for position, tensor in enumerate(node.inputs):
            sizes = graph[tensor].value if tensor in graph else None
            if sizes is None or sizes.dtype.kind != "i" or sizes.ndim != 1 or sizes.size < 2:
                continue
            if sizes[0] > 0 and sizes[0] % self._baked == 0:
                values[position] = np.array([self._scaled(sizes[0]), *sizes[1:]], sizes.dtype)
        return values

    def _sizes(
        self, node: Node, graph: Graph, shape: tuple[int, ...], axis: int, result: tuple[int, ...]
    ) -> dict[int, np.ndarray]:
        position = _SIZE_OPERANDS[node.op]
        sizes = graph[node.inputs[position]].value
        if sizes is None or sizes.shape != (len(result),):
            return {}
        if node.op == "Reshape":
            target = self._reshaped_axis(shape, axis, result)
        else:
            target = axis + (len(result) - len(shape) if node.op == "BroadcastTo" else 0)
            target = target if result[target] == shape[axis] else None
        # A size that is open, or was computed from the input's shape, has followed it already.
        has_followed = any(size not in (-1, old) for size, old in zip(sizes, result, strict=True))
        if target is None or sizes[target] == -1 or has_followed:
            return {}
        sizes = sizes.copy()
        sizes[target] = self._scaled(result[target])
        return {position: sizes}

    def _reshaped_axis(self, shape: tuple[int, ...], axis: int, result: tuple[int, ...]) -> int | None:
        """The axis of the result that takes the batch: the first with more rows before its end than the batch has."""
        before = math.prod(shape[:axis]) * (self._rows_before.get(shape[axis], 1) if shape[axis] != self._baked else 1)
        for at, size in enumerate(result):
            if math.prod(result[: at + 1]) >= before * self._baked and size % self._baked == 0:
                self._rows_before[size] = max(1, before // math.prod(result[:at]))
                return at
        return None

    def _rows(self, node: Node, graph: Graph, axis: int, size: int) -> dict[int, np.ndarray]:
        """Constants that repeat one row for every sample, such as a zero state. `axis` counts from the end."""
        values = {}
        for position, tensor in enumerate(node.inputs):
            value = graph[tensor].value
            if value is None or self._old.shape(tensor) != value.shape:
                continue
            if value.ndim < -axis or value.shape[axis] != size:
                continue
            row = value.take([0], axis)
            is_weight = node.op == "Enter" and node.attr("is_constant") and value.any()
            if (value == row).all() and not is_weight:
                values[position] = row.repeat(self._scaled(size), axis)
        return values
