"""Collects the ONNX nodes and weights that the rules make."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node, tensor_name, with_port
from export_sdk.graph.tensors import static

OPSET = 17
MAX_RANK = 5
_IR_VERSION = 8


class NotLowerable(Exception):
    """This node has no exactly equivalent form in ONNX; the text says why."""


def source_node(onnx_name: str) -> str:
    """The TensorFlow node that an ONNX node or tensor was made for."""
    return onnx_name.partition(":")[0]


def element_type(dtype: str | np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """A TensorFlow tensor keeps its name ("add:0"), layout and values. Steps on the way are named "add:Mul3".

    Methods that ask about a tensor take its TensorFlow name; those that add to the graph take and give ONNX names.
    """

    def __init__(self, model: InferenceGraph, guarded: Collection[str] = ()) -> None:
        self.model = model
        self.graph = model.graph
        self.guarded = guarded
        self.absorbed: set[str] = set()
        self.results: dict[str, str] = {}
        self._readers = model.graph.consumers()
        self._outputs = {output.name for output in model.outputs}
        self._nodes: list[onnx.NodeProto] = []
        self._weights: dict[str, np.ndarray] = {}
        self._too_deep: dict[str, str] = {}
        self.begin("")

    def shape(self, tensor: str) -> tuple[int, ...]:
        value, known = self.graph[tensor].value, self.model.types.get(tensor)
        shape = value.shape if value is not None else static(known.shape) if known else None
        if shape is None:
            raise NotLowerable(f"the size of {tensor!r} depends on the data")
        return shape

    def dtype(self, tensor: str) -> str:
        value = self.graph[tensor].value
        return self.model.types[tensor].dtype if value is None else str(value.dtype)

    def value(self, tensor: str) -> np.ndarray:
        value = self.graph.value(tensor)
        if value is None:
            raise NotLowerable(f"its input {tensor!r} must be a constant")
        return value

    def axes(self, tensor: str, rank: int) -> list[int]:
        """The axes that a constant lists, none of them negative."""
        return [int(axis) % max(rank, 1) for axis in self.value(tensor).reshape(-1)]

    def scalar(self, tensor: str) -> float | None:
        """The value of a constant that is one number."""
        value = self.graph.value(tensor)
        return float(value.item()) if value is not None and value.ndim == 0 else None

    def only_reader(self, node: Node) -> Node | None:
        """The one node that reads this one, if nothing else needs its value."""
        readers = self._readers[node.name]
        return readers[0] if len(readers) == 1 and node.name not in self._outputs else None

    def begin(self, name: str) -> None:
        """Start on the TensorFlow node of this name."""
        self._name = self._result_name = name
        self._count = 0
        # What this node's rule reads in place of a tensor.
        self.stand_ins: dict[str, str] = {}
        self._first = len(self._nodes)

    def absorb(self, node: Node) -> None:
        """The current rule computes this later node too, so its result takes that node's name."""
        self.absorbed.add(node.name)
        self._result_name = node.name

    def finish(self, results: Sequence[str]) -> None:
        """Give the rule's results their TensorFlow names."""
        own = self._nodes[self._first :]
        made = {name for node in own for name in node.output}
        names: dict[str, str] = {}
        for port, result in enumerate(results):
            tensor = tensor_name(self._result_name, port)
            if result not in made or result in names:
                result = self.emit("Identity", result)
            names[result] = self.results[tensor] = with_port(tensor)
            if result in self._too_deep:
                self._too_deep[names[result]] = self._too_deep[result]
        for node in self._nodes[self._first :]:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]

    def _free_name(self, kind: str) -> str:
        self._count += 1
        return f"{self._name}:{kind}{self._count}"

    def tensor(self, tensor: str) -> str:
        """The ONNX name of a TensorFlow tensor. A constant enters the graph when it is first asked for."""
        if tensor in self.stand_ins:
            return self.stand_ins[tensor]
        if (value := self.graph[tensor].value) is not None:
            self._weights[with_port(tensor)] = value
        return with_port(tensor)

    def inputs(self, node: Node) -> list[str]:
        return [self.tensor(tensor) for tensor in node.inputs]

    def constant(self, value: Any, dtype: str | None = None) -> str:
        name = self._free_name("const")
        self._weights[name] = np.asarray(value, dtype)
        return name

    def integers(self, values: Any) -> str:
        return self.constant(values, "int64")

    def emit_many(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        name = self._free_name(op)
        outputs = [f"{name}_{port}" for port in range(count)]
        self._nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.emit_many(op, inputs, 1, **attributes)[0]

    def reshape(self, source: str, shape: Sequence[int]) -> str:
        """Reads past an earlier Reshape to more axes than the backend has, which may then go unused."""
        source = self._too_deep.get(source, source)
        result = self.emit("Reshape", source, self.integers(shape))
        if len(shape) > MAX_RANK:
            self._too_deep[result] = source
        return result

    def gather(self, source: str, positions: Any, axis: int) -> str:
        return self.emit("Gather", source, self.constant(positions, "int32"), axis=axis)

    def transpose(self, source: str, order: Sequence[int]) -> str:
        return source if list(order) == sorted(order) else self.emit("Transpose", source, perm=list(order))

    def cast(self, source: str, dtype: str) -> str:
        return self.emit("Cast", source, to=element_type(dtype))

    def converted(self, tensor: str, dtype: str) -> str:
        """A TensorFlow tensor in this type. The emulator misreads uint8 when it casts that straight to a float."""
        source = self.tensor(tensor)
        if self.dtype(tensor) == dtype:
            return source
        return self.cast(self.cast(source, "int32") if self.dtype(tensor) == "uint8" else source, dtype)

    def _value_info(self, tensor: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(with_port(tensor), element_type(self.dtype(tensor)), self.shape(tensor))

    def to_model(self, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
        """The nodes that these outputs need. Weights are views until here, so each is copied once."""
        read, needed = set(map(self.tensor, outputs)), []
        for node in reversed(self._nodes):
            if not read.isdisjoint(node.output):
                read.update(node.input)
                needed.append(node)
        inner = self.results.keys() - set(outputs)
        model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="export_sdk")
        model.opset_import.append(helper.make_opsetid("", OPSET))
        graph = model.graph
        graph.name = "model"
        graph.node.extend(reversed(needed))
        graph.input.extend(map(self._value_info, inputs))
        graph.output.extend(map(self._value_info, outputs))
        graph.value_info.extend(self._value_info(t) for t, name in self.results.items() if t in inner and name in read)
        for name, value in self._weights.items():
            if name in read:
                kind = element_type(value.dtype)
                graph.initializer.add(name=name, data_type=kind, dims=value.shape, raw_data=value.tobytes())
        return model


# Gives the ONNX tensor for each port of the node, or None to leave the node to tf2onnx.
Rule = Callable[[Builder, Node], str | list[str] | None]
