"""TensorArrays and TensorLists as the tensors that they hold, so that no op of theirs is left.

    scatter(x), read(2)          become   Unpack(x):2
    write(0, a), write(1, b), gather   become   Pack(a, b)

A TensorArray is followed through its flow, which changes with each write as a TensorList does.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from export_sdk import limits
from export_sdk.graph.ir import Node
from export_sdk.graph.passes.loops.schedule import NotUnrollable
from export_sdk.graph.passes.loops.writer import Writer
from export_sdk.graph.tensors import byte_size, is_numeric, static


@dataclass(frozen=True)
class Elements:
    """A list's tensors. One that was never written is None, and reads as zeros of the `shape`."""

    items: tuple[str | None, ...]
    dtype: str
    shape: tuple[int, ...] | None


Value = str | Elements


def is_list_op(op: str) -> bool:
    return op.startswith(("TensorArray", "TensorList", "EmptyTensorList"))


def zeros(writer: Writer, name: str, elements: Elements) -> str:
    shape, dtype = elements.shape, elements.dtype
    if shape is None or not is_numeric(dtype) or byte_size(shape, dtype) > limits.FOLD_BYTES:
        raise NotUnrollable(f"{name!r} reads an element that was never written")
    return writer.constant(f"{name}/zeros", np.zeros(shape, dtype))


class ListOp:
    """One op on lists. What it writes to the graph is named after `name`."""

    def __init__(self, writer: Writer, node: Node, name: str, operands: Sequence[Value]) -> None:
        self._writer, self._node, self._name = writer, node, name
        self._lists = [operand for operand in operands if isinstance(operand, Elements)]
        self._tensors = [operand for operand in operands if isinstance(operand, str)]

    def results(self) -> list[Value]:
        tensors = self._tensors
        match re.sub(r"V\d$", "", self._node.op):
            case "TensorArray":
                return [self._new(self._number(tensors[0]), static(self._node.attr("element_shape")))] * 2
            case "TensorListReserve":
                return [self._new(self._number(tensors[1]), self._sizes(tensors[0]))]
            case "EmptyTensorList":
                return [self._new(0, self._sizes(tensors[0]))]
            case "TensorListFromTensor":
                rows = self._unpacked(tensors[0])
                return [self._written(self._new(0, None), range(len(rows)), rows)]
            case "TensorListScatter":
                empty = self._new(self._number(tensors[3]) if len(tensors) > 3 else 0, None)
                return [self._written(empty, self._numbers(tensors[1]), self._unpacked(tensors[0]))]
            case "TensorListScatterIntoExistingList":
                return [self._written(self._list, self._numbers(tensors[1]), self._unpacked(tensors[0]))]
            case "TensorArrayScatter":
                return [self._written(self._list, self._numbers(tensors[0]), self._unpacked(tensors[1]))]
            case "TensorArrayWrite" | "TensorListSetItem":
                return [self._written(self._list, self._numbers(tensors[0]), [tensors[1]])]
            case "TensorListPushBack":
                return [self._written(self._list, [len(self._list.items)], [tensors[0]])]
            case "TensorArrayRead" | "TensorListGetItem":
                return [*self._read(self._numbers(tensors[0]))]
            case "TensorArrayGather" | "TensorListGather":
                return [self._packed(self._read(self._numbers(tensors[0])))]
            case "TensorListStack":
                return [self._packed(self._read(range(len(self._list.items))))]
            case "TensorArrayConcat" | "TensorListConcat":
                return [*self._joined(self._read(range(len(self._list.items))))]
            case "TensorArraySize" | "TensorListLength":
                return [self._writer.constant(self._name, np.array(len(self._list.items), np.int32))]
        raise NotUnrollable(f"{self._node.name!r} ({self._node.op}) has no form without its list")

    @property
    def _list(self) -> Elements:
        """Of a TensorArray's handle and flow, the flow. In TensorFlow 1.0 the first flow is a plain number."""
        if not self._lists:
            raise NotUnrollable(f"the list of {self._node.name!r} is not made in the graph")
        return self._lists[-1]

    def _numbers(self, tensor: str) -> list[int]:
        numbers = self._writer.value(tensor).ravel().tolist()
        if max(numbers, default=0) > limits.NODES:
            raise NotUnrollable(f"the list of {self._node.name!r} has more than {limits.NODES:,} elements")
        return numbers

    def _number(self, tensor: str) -> int:
        return self._numbers(tensor)[0]

    def _sizes(self, tensor: str) -> tuple[int, ...] | None:
        sizes = self._writer.graph.value(tensor)
        return None if sizes is None or sizes.ndim != 1 or (sizes < 0).any() else tuple(sizes.tolist())

    def _new(self, size: int, shape: tuple[int, ...] | None) -> Elements:
        return Elements((None,) * size, self._node.attr("dtype") or self._node.attr("element_dtype"), shape)

    def _written(self, old: Elements, indices: Sequence[int], tensors: Sequence[str]) -> Elements:
        if min(indices, default=0) < 0 or len(indices) != len(tensors):
            raise NotUnrollable(f"{self._node.name!r} writes outside its list")
        items = [*old.items, *[None] * (max(indices, default=-1) + 1 - len(old.items))]
        for index, tensor in zip(indices, tensors, strict=True):
            items[index] = tensor
        shape = static(self._writer.types[tensors[0]].shape) if tensors else old.shape
        return replace(old, items=tuple(items), shape=shape)

    def _read(self, indices: Sequence[int]) -> list[str]:
        items = self._list.items
        if not indices or not all(0 <= index < len(items) for index in indices):
            raise NotUnrollable(f"{self._node.name!r} reads outside its list")
        return [items[index] or zeros(self._writer, self._name, self._list) for index in indices]

    def _unpacked(self, tensor: str) -> list[str]:
        count = (self._writer.types[tensor].shape or (None,))[0]
        if not count or count > limits.LOOP_STEPS:
            raise NotUnrollable(too_long() if count else f"the length of {tensor!r} depends on the data")
        kind = self._writer.type_of(tensor)
        return self._writer.add(f"{self._name}/steps", "Unpack", [tensor], T=kind, num=count, axis=0)

    def _packed(self, tensors: Sequence[str]) -> str:
        kind = self._writer.type_of(tensors[0])
        return self._writer.add(f"{self._name}/steps", "Pack", tensors, T=kind, N=len(tensors), axis=0)[0]

    def _joined(self, tensors: Sequence[str]) -> tuple[str, str]:
        writer, name = self._writer, f"{self._name}/steps"
        lengths = writer.constant(f"{name}/lengths", np.array([writer.shape(one)[0] for one in tensors], np.int64))
        if len(tensors) == 1:
            return tensors[0], lengths
        operands = [*tensors, writer.constant(f"{name}/axis", np.array(0, np.int32))]
        kinds = {"T": writer.type_of(tensors[0]), "Tidx": np.dtype("int32")}
        return writer.add(name, "ConcatV2", operands, N=len(tensors), **kinds)[0], lengths


def too_long() -> str:
    return f"the loops take more than {limits.LOOP_STEPS:,} steps in all"
