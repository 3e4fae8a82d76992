"""Writes TensorFlow nodes and functions without TensorFlow, and fills in their type attributes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.graph_pb2 import GraphDef

from export_sdk.graph import protos
from export_sdk.graph.ir import Graph, split_port, tensor_name, type_attr, types_attr
from export_sdk.graph.tensors import dtype_code

# The attributes that hold an operand's type, by its position. Any other op has T, for its first.
_TYPE_ATTRS: dict[str, dict[str, int]] = {
    **{op: {"T": 0, "Tidx": 1} for op in ("Mean", "Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin", "Cumsum")},
    **{op: {"T": 0, "Tidx": 1} for op in ("ReverseV2", "BroadcastTo")},
    **{op: {"T": 0, "Tpaddings": 1} for op in ("Pad", "PadV2", "MirrorPad")},
    **{op: {"T": 0, "Index": 1} for op in ("Slice", "StridedSlice")},
    **{op: {"T": 1} for op in ("Select", "SelectV2", "Split", "Conv2DBackpropInput", "Conv3DBackpropInputV2")},
    **{op: {"Tparams": 0, "Tindices": 1} for op in ("GatherV2", "GatherNd")},
    **{f"UnsortedSegment{kind}": {"T": 0, "Tindices": 1} for kind in ("Sum", "Prod", "Max", "Min")},
    **{op: {"T": 0, "Tlen": 1} for op in ("SplitV", "ReverseSequence")},
    **{op: {"Tidx": 1} for op in ("All", "Any")},
    **{op: {} for op in ("LogicalAnd", "LogicalOr", "LogicalNot", "RFFT", "RFFT2D", "While", "If", "PartitionedCall")},
    **{f"FakeQuantWithMinMax{kind}": {} for kind in ("Args", "Vars", "VarsPerChannel")},
    **{op: {} for op in ("TensorListGetItem", "TensorListStack")},
    "TensorListFromTensor": {"element_dtype": 0, "shape_type": 1},
    "TensorListReserve": {"shape_type": 0},
    "TensorListSetItem": {"element_dtype": 2},
    "Cast": {"SrcT": 0},
    "ExpandDims": {"T": 0, "Tdim": 1},
    "Fill": {"T": 1, "index_type": 0},
    "OneHot": {"T": 2, "TI": 0},
    "Range": {"Tidx": 0},
    "Reshape": {"T": 0, "Tshape": 1},
    "ScatterNd": {"T": 1, "Tindices": 0},
    "SegmentSum": {"T": 0, "Tindices": 1},
    "SparseToDense": {"T": 2, "Tindices": 0},
    "Tile": {"T": 0, "Tmultiples": 1},
    "Transpose": {"T": 0, "Tperm": 1},
}


class Tensor(NamedTuple):
    """A tensor of the graph that is being written."""

    name: str
    dtype: str

    def port(self, port: int, dtype: str = "") -> "Tensor":
        """Another result of the same node."""
        return Tensor(tensor_name(self.name, port), dtype or self.dtype)


Operand = Tensor | np.ndarray | np.generic | int | float | Sequence[int]


class Function(NamedTuple):
    """A FunctionDef's name, and the types of its results."""

    name: str
    dtypes: tuple[str, ...]

    @property
    def attr(self) -> Any:
        return AttrValue(func={"name": self.name})


class Writer:
    """A growing graph. New nodes are named after `scope` and their op."""

    def __init__(self, functions: dict[str, Any], scope: str = "node") -> None:
        self.graph = Graph()
        self.functions = functions
        self.scope = scope
        self._unread = ""

    def reserve(self, wanted: str) -> str:
        """A free name, for `named` to give later."""
        return self.graph.add(wanted, "NoOp")

    def constant(self, value: np.ndarray | np.generic, name: str = "") -> Tensor:
        return Tensor(self.graph.add_constant(name or f"{self.scope}/Const", value), value.dtype.name)

    def op(self, op: str, *operands: Operand, gives: str = "", **attrs: Any) -> Tensor:
        """The node's first result. A Python float takes the type of the first tensor, and an int is int32."""
        like = next((operand.dtype for operand in operands if isinstance(operand, Tensor)), "float32")
        inputs = [self._tensor(operand, like) for operand in operands]
        dtypes = {key: inputs[position].dtype for key, position in _TYPE_ATTRS.get(op, {"T": 0}).items()}
        attrs = {key: type_attr(dtype) for key, dtype in dtypes.items()} | attrs
        name = self.add(op, [tensor.name for tensor in inputs], **attrs)
        return Tensor(name, gives or dtypes.get("T") or inputs[0].dtype)

    def add(self, op: str, inputs: Sequence[str], **attrs: Any) -> str:
        self._unread = self.graph.add(f"{self.scope}/{op}", op, inputs, **attrs)
        return self._unread

    def _tensor(self, operand: Operand, like: str) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        return self.constant(np.array(operand, like if isinstance(operand, float) else "int32"))

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor if tensor.dtype == dtype else self.op("Cast", tensor, gives=dtype, DstT=type_attr(dtype))

    def concat(self, parts: Sequence[Operand], axis: int) -> Tensor:
        return self.op("ConcatV2", *parts, axis, N=len(parts)) if len(parts) > 1 else self.op("Identity", *parts)

    def shape(self, tensor: Tensor, start: int, count: int) -> Tensor:
        """Some of its sizes."""
        return self.op("Slice", self.op("Shape", tensor, gives="int32"), [start], [count])

    def split(self, tensor: Tensor, count: int, axis: Operand) -> list[Tensor]:
        first = self.op("Split", axis, tensor, num_split=count) if count > 1 else tensor
        return [first.port(port) for port in range(count)]

    def kept(self, tensor: Tensor) -> Tensor:
        """Marks a tensor as one that something else holds, so that its name must stay."""
        self._unread = ""
        return tensor

    def named(self, tensor: Tensor, name: str) -> Tensor:
        """The tensor under a reserved name, which the newest node takes itself."""
        if tensor.name != self._unread:
            self.op("Identity", tensor)
        self.graph.put(self.graph.nodes.pop(self._unread).but(name=name))
        return self.kept(Tensor(name, tensor.dtype))

    def function(self, dtypes: Sequence[str], body: Callable[["Writer", list[Tensor]], Sequence[Tensor]]) -> Function:
        """What `body` writes, given arguments of these types."""
        inner = Writer(self.functions, "step")
        arguments = [Tensor(inner.reserve(f"argument_{at}"), dtype) for at, dtype in enumerate(dtypes)]
        results = body(inner, arguments)
        given = {argument.name for argument in arguments}

        def reference(tensor: str) -> str:
            return tensor if tensor in given else "{}:output:{}".format(*split_port(tensor))

        needed = inner.graph.pruned(result.name for result in results)
        nodes = (node.but(inputs=tuple(map(reference, node.inputs))) for node in needed if node.name not in given)
        function = FunctionDef(node_def=GraphDef.FromString(protos.to_bytes(Graph(nodes))).node)
        function.signature.name = name = f"function_{len(self.functions)}"
        for argument in arguments:
            function.signature.input_arg.add(name=argument.name, type=dtype_code(argument.dtype))
        for at, result in enumerate(results):
            function.signature.output_arg.add(name=f"result_{at}", type=dtype_code(result.dtype))
            function.ret[f"result_{at}"] = reference(result.name)
        self.functions[name] = function
        return Function(name, tuple(result.dtype for result in results))

    def loop(self, condition: Function, body: Function, start: Sequence[Tensor]) -> list[Tensor]:
        dtypes = [tensor.dtype for tensor in start]
        first = self.kept(self.op("While", *start, T=types_attr(dtypes), cond=condition.attr, body=body.attr))
        return [first.port(port, dtype) for port, dtype in enumerate(dtypes)]
