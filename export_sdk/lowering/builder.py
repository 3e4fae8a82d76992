"""Collects the ONNX nodes and weights that the rules make."""

from collections.abc import Callable, Collection, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value
from onnx_ir.passes.common import RemoveUnusedNodesPass

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node, tensor_name, with_port
from export_sdk.graph.passes.base import Readers
from export_sdk.graph.tensors import static
from export_sdk.lowering.links import TENSOR, WEIGHTS, Rearrangement, WeightSource
from export_sdk.lowering.onnx_graph import Operand, add_constant, array_of

OPSET = 17
MAX_RANK = 5
IR_VERSION = 8


class NotLowerable(Exception):
    """The reason why a node has no exactly equivalent form in ONNX."""


def _element_type(dtype: str) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


class Builder:
    """An ONNX graph in the making, in which a TensorFlow tensor keeps its name ("add:0"), layout and values.

    Steps on the way are named "add:Mul3". Methods that ask about a tensor take its TensorFlow name.
    """

    def __init__(self, model: InferenceGraph, guarded: Collection[str] = ()) -> None:
        self.model = model
        self.graph = model.graph
        self.guarded = guarded
        self.absorbed: set[str] = set()
        self.results: dict[str, Value] = {}
        self.readers = Readers(model.graph, [output.name for output in model.outputs])
        self._onnx = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="model")
        self._values: dict[str, Value] = {}
        self._too_deep: dict[Value, Value] = {}
        self.begin("")

    def shape(self, tensor: str) -> tuple[int, ...]:
        value, known = self.graph[tensor].value, self.model.types.get(tensor)
        if value is not None:
            return value.shape
        if known is None or (shape := static(known.shape)) is None:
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

    def begin(self, name: str) -> None:
        """Start on the TensorFlow node of this name."""
        self._name = self._result_name = name
        self._count = 0
        # What this node's rule reads in place of a tensor.
        self.stand_ins: dict[str, Value] = {}
        self._unnamed: set[Value] = set()

    def absorb(self, node: Node) -> None:
        """The current rule computes this later node too, so its result takes that node's name."""
        self.absorbed.add(node.name)
        self._result_name = node.name

    def finish(self, results: Sequence[Value]) -> None:
        """Give the rule's results their TensorFlow names."""
        for port, result in enumerate(results):
            if result not in self._unnamed:
                result = self.emit("Identity", result)
            self._unnamed.remove(result)
            tensor = tensor_name(self._result_name, port)
            self.results[tensor] = result
            self._link(result, tensor)

    def _link(self, value: Value, tensor: str) -> None:
        value.name = with_port(tensor)
        value.meta.update({TENSOR: tensor, WEIGHTS: WeightSource(tensor)})
        self._values[tensor] = value

    def _free_name(self, kind: str) -> str:
        self._count += 1
        return f"{self._name}:{kind}{self._count}"

    def tensor(self, tensor: str) -> Value:
        """A TensorFlow tensor's value. A constant or an input enters the graph when it is first asked for."""
        if tensor not in self._values:
            array = self.graph[tensor].value
            self._link(Value() if array is None else add_constant(self._onnx, with_port(tensor), array), tensor)
        return self.stand_ins.get(tensor, self._values[tensor])

    def inputs(self, node: Node) -> list[Value]:
        return [self.tensor(tensor) for tensor in node.inputs]

    def constant(self, value: Any, dtype: str | None = None) -> Value:
        return add_constant(self._onnx, self._free_name("const"), np.asarray(value, dtype))

    def integers(self, values: Any) -> Value:
        return self.constant(values, "int64")

    def emit_many(self, op: str, inputs: Sequence[Operand], count: int, **attributes: Any) -> list[Value]:
        name = self._free_name(op)
        outputs = [Value(name=f"{name}_{port}") for port in range(count)]
        self._onnx.append(ir.node(op, inputs, attributes, outputs=outputs, name=name))
        self._unnamed.update(outputs)
        return outputs

    def emit(self, op: str, *inputs: Operand, **attributes: Any) -> Value:
        return self.emit_many(op, inputs, 1, **attributes)[0]

    def _rearranged(self, source: Value, step: Rearrangement, emit: Callable[[], Value]) -> Value:
        """The value in another layout, with its link. A constant takes the step now; `emit` serves any other."""
        array = array_of(source)
        result = emit() if array is None else self.constant(step(array))
        if WEIGHTS in source.meta:
            result.meta[WEIGHTS] = source.meta[WEIGHTS].then(step)
        return result

    def reshape(self, source: Value, shape: Sequence[int]) -> Value:
        """Reads past an earlier Reshape to more axes than the backend has, which may then go unused."""
        source = self._too_deep.get(source, source)
        step = methodcaller("reshape", shape)
        result = self._rearranged(source, step, lambda: self.emit("Reshape", source, self.integers(shape)))
        if len(shape) > MAX_RANK:
            self._too_deep[result] = source
        return result

    def transpose(self, source: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return source
        step = methodcaller("transpose", order)
        return self._rearranged(source, step, lambda: self.emit("Transpose", source, perm=list(order)))

    def gather(self, source: Value, positions: Any, axis: int) -> Value:
        return self.emit("Gather", source, self.constant(positions, "int32"), axis=axis)

    def cast(self, source: Value, dtype: str) -> Value:
        return self.emit("Cast", source, to=_element_type(dtype).value)

    def converted(self, tensor: str, dtype: str) -> Value:
        """A TensorFlow tensor in this type. The emulator misreads uint8 when it casts that straight to a float."""
        source = self.tensor(tensor)
        if self.dtype(tensor) == dtype:
            return source
        return self.cast(self.cast(source, "int32") if self.dtype(tensor) == "uint8" else source, dtype)

    def to_model(self, inputs: Sequence[str], outputs: Sequence[str]) -> ir.Model:
        """The nodes that these outputs need."""
        self._onnx.inputs.extend(map(self.tensor, inputs))
        self._onnx.outputs.extend(map(self.tensor, outputs))
        model = ir.Model(self._onnx, ir_version=IR_VERSION, producer_name="export_sdk")
        RemoveUnusedNodesPass()(model)
        inner = [tensor for tensor, value in self.results.items() if value.uses()]
        for tensor in (*inputs, *inner, *outputs):
            self._values[tensor].dtype = _element_type(self.dtype(tensor))
            value = self.graph[tensor].value
            shape = self.model.types[tensor].shape if value is None else value.shape
            self._values[tensor].shape = None if shape is None else ir.Shape(shape)
        return model


# Gives the ONNX tensor for each port of the node, or None to leave the node to tf2onnx.
Rule = Callable[[Builder, Node], Value | list[Value] | None]
