"""Keeps the pixels of a folded input exact in integers.

The quantiser sees such an input as floats on a grid whose integers are the pixels. A scale, and a mean that is a whole
pixel, become that grid's step and zero, and stay in 8 bits. Any other mean or std has no 8-bit grid: that arithmetic
and the layers that read it get 16 bits, over the range of all pixels.

The 8-bit input of a model with FakeQuant nodes is treated alike.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.links import TENSOR
from export_sdk.lowering.onnx_graph import (
    array_of,
    attribute,
    constant_for,
    has_one_reader,
    insert,
    is_float,
    name_of,
    number_of,
    shape_of,
)
from export_sdk.quantize.encodings import Encoding, Range
from export_sdk.quantize.native import encoding_of

_WHITE = 255
_SIGNED_OFFSET = 128
_WHOLE_WITHIN = 1e-4
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@dataclass(frozen=True)
class PixelInput:
    """The `grid` from the pixels to what the input stands for, and that of each model.pb tensor that it took in.

    `own_type` is set where the integers are the source's own input. They are then stored with the grid as encoding.
    """

    grid: Encoding
    absorbed: Mapping[str, Encoding]
    own_type: ir.DataType | None = None

    @property
    def zero(self) -> int:
        """The input's integer that stands for 0."""
        return self.grid.zero - _SIGNED_OFFSET * (self.own_type == ir.DataType.INT8)

    def real(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.astype(np.float32) - np.float32(self.zero)) * self.grid.step


def absorb_preprocessing(graph: ir.Graph, inputs: Collection[str]) -> dict[str, PixelInput]:
    """Makes these uint8 inputs floats, in place of the casts and the arithmetic that their grids can do."""
    return {name_of(value): _absorb(graph, value) for value in graph.inputs if value.name in inputs}


def absorb_input_scaling(graph: ir.Graph) -> dict[str, PixelInput]:
    """The same for each input of 8 bits that the model itself only casts to a float."""
    inputs = [value for value in graph.inputs if value.dtype in (ir.DataType.INT8, ir.DataType.UINT8)]
    return {name_of(value): _absorb(graph, value, value.dtype) for value in inputs if _is_only_cast(value)}


def _is_only_cast(value: ir.Value) -> bool:
    while not is_float(value) and has_one_reader(value) and value.consumers()[0].op_type == "Cast":
        cast = value.consumers()[0]
        if attribute(cast, "to") not in (ir.DataType.INT32, ir.DataType.FLOAT):
            return False
        value = cast.outputs[0]
    return is_float(value) and not value.is_graph_output()


def _absorb(graph: ir.Graph, value: ir.Value, own_type: ir.DataType | None = None) -> PixelInput:
    grid, absorbed = Encoding(np.array(1, np.float32), _SIGNED_OFFSET * (own_type == ir.DataType.INT8)), {}
    while len(value.uses()) == 1 and (after := _grid_after(node := value.consumers()[0], value, grid)):
        grid, result = after, node.outputs[0]
        value.type = result.type
        if TENSOR in result.meta:
            absorbed[result.meta[TENSOR]] = grid
        result.replace_all_uses_with(value)
        graph.remove(node, safe=True)
    value.meta.pop(TENSOR, None)
    return PixelInput(grid, absorbed, own_type)


def _grid_after(node: ir.Node, value: ir.Value, grid: Encoding) -> Encoding | None:
    """The grid on which the same pixels give the node's result, if there is one."""
    if node.inputs[0] is not value or node.outputs[0].is_graph_output():
        return None
    if node.op_type == "Cast":
        # The lowering takes uint8 to a float by way of int32.
        return None if value.dtype == ir.DataType.FLOAT else grid
    number = number_of(node.inputs[1]) if node.op_type in _ARITHMETIC else None
    if number is None or shape_of(node.outputs[0]) != shape_of(value):
        return None
    if node.op_type in ("Mul", "Div"):
        return (
            Encoding(np.array(_ARITHMETIC[node.op_type](grid.step, number), np.float32), grid.zero)
            if number > 0
            else None
        )
    zero = grid.zero - _ARITHMETIC[node.op_type](0, number) / float(grid.step)
    is_whole = abs(zero - np.rint(zero)) < _WHOLE_WITHIN and 0 <= np.rint(zero) <= _WHITE
    return Encoding(grid.step, round(zero)) if is_whole else None


def range_after(node: ir.Node, before: Range) -> Range | None:
    """The range of arithmetic with a constant, given that of the node's first input. Padding may add zeros to that."""
    if node.op_type not in _ARITHMETIC or (constant := array_of(node.inputs[1])) is None:
        return None
    with np.errstate(all="ignore"):
        ends = _ARITHMETIC[node.op_type].outer([*before, 0], constant)
    return (float(ends.min()), float(ends.max())) if np.isfinite(ends).all() else None


def take_pixels(graph: ir.Graph, inputs: Mapping[str, PixelInput]) -> None:
    """Gives a written graph its integer inputs back."""
    for value in graph.inputs:
        if given := inputs.get(name_of(value)):
            if given.own_type is None:
                _take_pixels(graph, value, given.grid)
            else:
                _take_own_integers(value, given, given.own_type)


def _take_own_integers(value: ir.Value, given: PixelInput, dtype: ir.DataType) -> None:
    """Signed integers are converted first, since not every chip's layers take them."""
    readers = value.consumers()
    value.type = ir.TensorType(dtype)
    for reader in readers:
        encoding = encoding_of(reader, "QuantizeLinear", name_of(value))
        if encoding and encoding.dtype == dtype.numpy():
            reader.outputs[0].replace_all_uses_with(value)
        else:
            step = constant_for(reader, "own/step", given.grid.step)
            zero = constant_for(reader, "own/zero", np.array(given.zero, dtype.numpy()))
            reader.replace_input_with(0, insert(reader, "own", "DequantizeLinear", [value, step, zero]))


def _take_pixels(graph: ir.Graph, value: ir.Value, grid: Encoding) -> None:
    """The input's own encoding is always that of pixels, which is what the vendor's tools read in a DLC.

    The same integers then get the grid's zero and step from a Sub and a Mul, neither of which has to round.
    """
    name, readers = name_of(value), value.consumers()
    first = next(node for node in graph if node in readers)
    value.type = ir.TensorType(ir.DataType.UINT8)

    def convert(op: str, role: str, source: ir.Value, step: Any, zero: int = 0) -> ir.Value:
        role = f"pixels/{role}/{op}"
        numbers = (
            constant_for(first, f"{role}/step", np.float32(step)),
            constant_for(first, f"{role}/zero", np.uint8(zero)),
        )
        return insert(first, role, op, [source, *numbers])

    def apply(op: str, source: ir.Value, operand: tuple[int, Any], zero: int) -> ir.Value:
        integer, step = operand
        constant = convert(
            "DequantizeLinear", f"{op}/by", constant_for(first, f"pixels/{op}/by", np.uint8(integer)), step
        )
        result = insert(first, f"pixels/{op}", op, [convert("DequantizeLinear", op, source, 1, zero), constant])
        return convert("QuantizeLinear", op, result, step, grid.zero)

    integers = apply("Sub", value, (grid.zero, 1), 0) if grid.zero else value
    if grid.step != 1:
        integers = apply("Mul", integers, (1, grid.step), grid.zero)
    for reader in readers:
        encoding = encoding_of(reader, "QuantizeLinear", name)
        if encoding and encoding.dtype == "uint8":
            reader.outputs[0].replace_all_uses_with(integers)
        else:
            # 16 bits hold every pixel exactly.
            reader.replace_input_with(0, convert("DequantizeLinear", name_of(reader), integers, grid.step, grid.zero))
