"""The tensors of one subgraph, as far as its ops have been translated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from export_sdk.graph.cut import valid_name
from export_sdk.graph.ir import split_port
from export_sdk.graph.tensors import is_numeric
from export_sdk.sources.tflite.constants import PACKED_BITS, Constant, stored_values
from export_sdk.sources.tflite.file import stored_dtype, stored_shape, text, variable_names
from export_sdk.sources.tflite.grids import COMPUTED, Grid, grid_of, rounded
from export_sdk.sources.tflite.variables import Variables
from export_sdk.sources.tflite.writer import Tensor, Writer

_LONGEST_NAME = 160


class Unsupported(Exception):
    """An op, or a use of one, that has no TensorFlow form here. Its text goes on from the op's name."""


@dataclass
class Shared:
    """What all subgraphs of a call share.

    `starts` are the resource variables' first values, and `written` those that a call writes: None for one that is
    not known. `arithmetic` collects the ways in which the interpreter rounds: see `TfliteOrigin`.
    """

    model: Any
    written: set[str | None]
    translate: Callable[["Scope"], None]
    starts: dict[str, Constant] = field(default_factory=dict)
    arithmetic: set[str] = field(default_factory=set)
    functions: dict[tuple[int, bool], Any] = field(default_factory=dict)


def node_name(tensor: Any) -> str:
    """The converter joins the names of the ops that it fused with semicolons."""
    name, port = split_port(text(tensor.name).partition(";")[0][-_LONGEST_NAME:])
    return valid_name(f"{name}_{port}" if port else name or "tensor")


class Scope:
    """`values` and `constants` go by a tensor's index. Only the subgraph that is called first has `variables`."""

    def __init__(self, shared: Shared, index: int, writer: Writer, variables: Variables | None = None) -> None:
        self.shared, self.writer, self.variables = shared, writer, variables
        self.subgraph = shared.model.subgraphs[index]
        self.handles = variable_names(shared.model, self.subgraph)
        self.values: dict[int, Tensor] = {}
        self.constants: dict[int, Constant] = {}
        self.names: dict[int, str] = {}
        self._written: dict[tuple[Any, ...], Tensor] = {}

    def shape(self, index: int) -> tuple[int, ...]:
        return stored_shape(self.subgraph.tensors[index])

    def stored_dtype(self, index: int) -> str:
        return stored_dtype(self.subgraph.tensors[index])

    def dtype(self, index: int) -> str:
        """The type of its values in the graph."""
        dtype = "float32" if self.grid(index) else self.stored_dtype(index)
        return dtype if is_numeric(dtype) else "variant"

    def grid(self, index: int) -> Grid | None:
        """Wider integers have a grid only as a bias."""
        grid = self._any_grid(index)
        return grid if grid and grid.dtype in (*COMPUTED, *PACKED_BITS) else None

    def _any_grid(self, index: int) -> Grid | None:
        return grid_of(self.subgraph.tensors[index].quantization, self.stored_dtype(index), len(self.shape(index)))

    def constant(self, index: int) -> Constant | None:
        if index in self.constants or index in self.values or index in self.names:
            return self.constants.get(index)
        tensor, dtype = self.subgraph.tensors[index], self.stored_dtype(index)
        data = self.shared.model.buffers[tensor.buffer].data
        if tensor.isVariable or ((data is None or not len(data)) and 0 not in self.shape(index)):
            return None
        if not (is_numeric(dtype) or dtype in PACKED_BITS):
            raise Unsupported(f"on {dtype} values")
        if tensor.quantization and tensor.quantization.details:
            raise Unsupported("on weights that are quantised in blocks")
        values = stored_values(tensor, b"" if data is None else data)
        self.constants[index] = Constant(node_name(tensor), values, self._any_grid(index))
        return self.constants[index]

    def tensor(self, index: int) -> Tensor:
        if index in self.values:
            return self.values[index]
        if (constant := self.constant(index)) is None:
            raise ValueError("an op reads a tensor that nothing makes")
        return self.weights(index, keeps_grid=True) if self.grid(index) else self._plain(index, constant)

    def _plain(self, index: int, constant: Constant) -> Tensor:
        if (index,) not in self._written:
            self._written[index,] = self.writer.constant(constant.values, constant.name)
        return self._written[index,]

    def weights(self, index: int, keeps_grid: bool, order: Sequence[int] = (), shape: Sequence[int] = ()) -> Tensor:
        """Real values, with their axes put in this order and then reshaped. Ops that share them share the node."""
        key, w = (index, keeps_grid, *order, None, *shape), self.writer
        if key not in self._written:
            if constant := self.constant(index):
                result = self._arranged(constant, keeps_grid, order, shape)
            else:
                result = w.op("Transpose", self.tensor(index), order) if order else self.tensor(index)
                result = w.op("Reshape", result, shape) if shape else result
            self._written[key] = w.kept(result)
        return self._written[key]

    def _arranged(self, constant: Constant, keeps_grid: bool, order: Sequence[int], shape: Sequence[int]) -> Tensor:
        values, grid = constant.real, constant.grid
        order = order or range(values.ndim)
        values = values.transpose(order).copy()
        result = self.writer.constant(values.reshape(shape or values.shape), constant.name)
        if not (keeps_grid and grid and grid.fits_fake_quant):
            return result
        # FakeQuant has channels only on the last axis. Other weights lie on their grid without it.
        if grid.axis is not None and (shape or order[-1] != grid.axis or values.ndim not in (1, 2, 4)):
            return result
        is_symmetric = not grid.zero_point.any() and int(constant.values.min(initial=0)) > np.iinfo(grid.dtype).min
        return rounded(self.writer, result, replace(grid, axis=None if grid.axis is None else -1), is_symmetric)
