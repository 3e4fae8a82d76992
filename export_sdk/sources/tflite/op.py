"""One op of a file, as the rule that translates it sees it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from export_sdk.sources.tflite.constants import Constant
from export_sdk.sources.tflite.file import ABSENT, op_name, options_of, schema
from export_sdk.sources.tflite.grids import Grid
from export_sdk.sources.tflite.scope import Scope, Unsupported
from export_sdk.sources.tflite.writer import Tensor, Writer

_KINDS = schema.ActivationFunctionType


def activate(w: Writer, tensor: Tensor, kind: int) -> Tensor:
    match kind:
        case _KINDS.NONE:
            return tensor
        case _KINDS.RELU:
            return w.op("Relu", tensor)
        case _KINDS.RELU6:
            return w.op("Relu6", tensor)
        case _KINDS.RELU_N1_TO_1:
            return clip(w, tensor, -1.0, 1.0)
        case _KINDS.TANH:
            return w.op("Tanh", tensor)
    raise Unsupported("with this fused activation")


def clip(w: Writer, tensor: Tensor, low: float, high: float) -> Tensor:
    return w.op("Maximum", w.op("Minimum", tensor, high), low)


class Op:
    """Operands go by their position. A quantised one is given as its real values."""

    def __init__(self, scope: Scope, operator: Any) -> None:
        self.scope, self.w = scope, scope.writer
        self.name = op_name(scope.shared.model, operator)
        self.inputs: list[int] = operator.inputs
        self.outputs: list[int] = operator.outputs
        self.custom_options = b"" if operator.customOptions is None else bytes(operator.customOptions)
        self._options = options_of(operator)

    def option(self, name: str, default: Any = 0) -> Any:
        """The interpreter takes zeros where a file has no options."""
        return getattr(self._options, name, default)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] != ABSENT

    def index(self, position: int) -> int:
        if not self.has(position):
            raise ValueError(f"{self.name} lacks an operand")
        return self.inputs[position]

    def __getitem__(self, position: int) -> Tensor:
        return self.scope.tensor(self.index(position))

    @property
    def operands(self) -> list[Tensor]:
        return [self[position] for position in range(len(self.inputs))]

    def shape(self, position: int) -> tuple[int, ...]:
        return self.scope.shape(self.index(position))

    def grid(self, position: int) -> Grid | None:
        return self.scope.grid(self.index(position))

    def result_dtype(self, port: int = 0) -> str:
        return self.scope.dtype(self.outputs[port])

    def constant(self, position: int) -> Constant | None:
        return self.scope.constant(self.index(position))

    def array(self, position: int) -> np.ndarray:
        """The real values of an operand that must be stored."""
        if (constant := self.constant(position)) is None:
            raise Unsupported("with weights that are computed")
        return constant.real

    def scalar(self, position: int) -> Tensor:
        """TFLite also takes a vector of one number."""
        if constant := self.constant(position):
            return self.w.constant(constant.real.reshape(()))
        return self.w.op("Reshape", self[position], []) if self.shape(position) else self[position]

    def kernel(self, position: int, order: Sequence[int] = (), shape: Sequence[int] = ()) -> Tensor:
        """A layer's weights. Where the layer's results are float, so are they."""
        result = self.scope.grid(self.outputs[0])
        if self.grid(position):
            integers = "int16" if result and result.dtype == "int16" else "int8"
            self.scope.shared.arithmetic.add(integers if result else "dynamic")
        return self.scope.weights(self.index(position), result is not None, order, shape)

    @property
    def only_looks_up(self) -> bool:
        """Whether it takes rows of a quantised table that are at once made floats, so that nothing is rounded."""
        if self.name != "GATHER" or not (self.grid(0) and self.constant(0)):
            return False
        scope, rows = self.scope, self.outputs[0]
        readers = {op_name(scope.shared.model, one) for one in scope.subgraph.operators if rows in one.inputs}
        return readers == {"DEQUANTIZE"} and rows not in scope.subgraph.outputs

    def biased(self, tensor: Tensor, position: int) -> Tensor:
        if not self.has(position):
            return tensor
        return self.w.op("BiasAdd", tensor, self.scope.weights(self.index(position), False, shape=[-1]))

    def activated(self, tensor: Tensor) -> Tensor:
        """Outside the recurrent ops, the interpreter only clamps."""
        kind = self.option("fusedActivationFunction")
        if kind == _KINDS.TANH:
            raise Unsupported("with this fused activation")
        return activate(self.w, tensor, kind)

    @property
    def padding(self) -> str:
        return {schema.Padding.SAME: "SAME", schema.Padding.VALID: "VALID"}[self.option("padding")]


Rule = Callable[[Op], Tensor | Constant | list[Tensor]]
