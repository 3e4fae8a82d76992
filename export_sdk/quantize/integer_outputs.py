"""Has a model that rounds its results to 8-bit integers give those of its last layer.

    Div(step) -> Round -> Add(zero) -> Cast(int8)   becomes   QuantizeLinear(step, zero)

The HTP casts no float to 8 bits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.onnx_graph import (
    add_constant,
    array_of,
    constant_for,
    insert,
    is_float,
    name_of,
    number_of,
    operand,
    producer,
    shape_of,
)
from export_sdk.quantize.native import encoding_of
from export_sdk.quantize.rewrites import clip_bounds

_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)


@dataclass(frozen=True)
class IntegerOutput:
    """An output that is round(real / step) + zero. `zero` has the output's type."""

    step: np.ndarray
    zero: np.ndarray


def absorb_output_scaling(graph: ir.Graph) -> dict[str, IntegerOutput]:
    """Makes each such output the real value on its grid, until `restore_outputs`."""
    found = {}
    for position, value in enumerate(graph.outputs):
        if value.dtype in _BYTES and not value.uses() and (scaling := _scaling(value)):
            real, output = scaling
            name = name_of(value)
            found[name], value.name = output, f"{name}/cast"
            graph.outputs[position] = _on_grid(graph, real, output, name)
    return found


def _on_grid(graph: ir.Graph, real: ir.Value, output: IntegerOutput, name: str) -> ir.Value:
    result = ir.Value(name=name, type=real.type, shape=real.shape)
    rounded = encoding_of(real.producer(), "DequantizeLinear", name)
    zero = int(output.zero) - int(np.iinfo(output.zero.dtype).min)
    if rounded and rounded.zero_point == zero and np.isclose(rounded.scale or 0, output.step, rtol=1e-6, atol=0):
        result.meta.update(real.meta)
        graph.append(ir.node("Identity", [real], outputs=[result], name=f"{name}/real"))
        return result
    numbers = (
        add_constant(graph, f"{name}/grid/step", output.step),
        add_constant(graph, f"{name}/grid/zero", output.zero),
    )
    last = ir.node("DequantizeLinear", [None, *numbers], outputs=[result], name=f"{name}/real")
    graph.append(last)
    last.replace_input_with(0, insert(last, "whole", "QuantizeLinear", [real, *numbers]))
    return result


def _scaling(output: ir.Value) -> tuple[ir.Value, IntegerOutput] | None:
    """Walks back from the output, which is `factor * value + offset` at each step."""
    assert output.dtype is not None
    limits = np.iinfo(output.dtype.numpy())
    value, factor, offset, is_rounded = output, 1.0, 0.0, False
    while factor == 1 and (node := value.producer()) and (source := operand(node, 0)):
        number, passed = number_of(operand(node, 1)), ("Reshape",) if is_rounded else ("Reshape", "Cast")
        if (shape := shape_of(source)) is not None and math.prod(shape) != math.prod(shape_of(output) or ()):
            break
        if node.op_type == "Round":
            is_rounded = True
        elif node.op_type in ("Add", "Sub") and number is not None and float(number).is_integer():
            offset += number if node.op_type == "Add" else -number
        elif node.op_type in ("Mul", "Div") and is_rounded and number is not None and number > 0:
            factor = number if node.op_type == "Mul" else 1 / number
        elif not (node.op_type in passed or _only_saturates(node, limits, offset)):
            break
        value = source
    # Past rank 4, each step has its axes merged.
    while shape_of(value) != shape_of(output) and (unmerged := _reshaped_from(value)):
        value = unmerged
    if shape_of(value) not in (None, shape_of(output)):
        return None
    if not is_rounded or not is_float(value) or not limits.min <= offset <= limits.max:
        return None
    return value, IntegerOutput(np.array(1 / factor, np.float32), np.array(offset, limits.dtype))


def _reshaped_from(value: ir.Value) -> ir.Value | None:
    node = producer(value, "Reshape")
    return node.inputs[0] if node else None


def _only_saturates(node: ir.Node, limits: np.iinfo, offset: float) -> bool:
    """Whether the node cuts off nothing that the output's type can hold."""
    bounds = clip_bounds(node)
    if node.op_type in ("Max", "Min") and (number := number_of(operand(node, 1))) is not None:
        bounds = (number, np.inf) if node.op_type == "Max" else (-np.inf, number)
    return bounds is not None and bounds[0] + offset <= limits.min and bounds[1] + offset >= limits.max


def restore_outputs(graph: ir.Graph, outputs: Mapping[str, IntegerOutput]) -> None:
    """This waits for ONNX Runtime's optimiser, which would move a QuantizeLinear about."""
    for position, real in enumerate(graph.outputs):
        if output := outputs.get(name := name_of(real)):
            real.name = f"{name}/real"
            kind = ir.TensorType(ir.DataType.from_numpy(output.zero.dtype))
            integers = ir.Value(name=name, type=kind, shape=real.shape)
            numbers = add_constant(graph, f"{name}/step", output.step), add_constant(graph, f"{name}/zero", output.zero)
            graph.append(ir.node("QuantizeLinear", [real, *numbers], outputs=[integers], name=f"{name}/integers"))
            graph.outputs[position] = integers


def give_integers(graph: ir.Graph) -> None:
    """In a written graph. The backend refuses a bare conversion at an output, so an Add of 0 follows it."""
    for position, value in enumerate(graph.outputs):
        last = producer(value, "QuantizeLinear")
        if last is None:
            continue
        real, step, zero = last.inputs
        before = producer(real, "DequantizeLinear")
        held, wanted = encoding_of(before, "DequantizeLinear", ""), encoding_of(last, "QuantizeLinear", "")
        integers = before and before.inputs[0]
        if held == wanted and integers and integers.producer() and not integers.is_graph_output():
            integers.name, value.name = value.name, f"{value.name}/again"
            integers.type, integers.shape = value.type, value.shape
            graph.outputs[position] = integers
            continue
        converted = insert(last, "converted", "QuantizeLinear", last.inputs)
        nothing = constant_for(last, "nothing", array_of(zero))
        terms = {"term": converted, "no_term": nothing}
        addends = [insert(last, role, "DequantizeLinear", [term, step, zero]) for role, term in terms.items()]
        last.replace_input_with(0, insert(last, "sum", "Add", addends))
