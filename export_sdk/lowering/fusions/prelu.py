"""PReLU and leaky ReLU, in any of their spellings.

    Relu(x) + a * (x - Abs(x)) * 0.5    or    Relu(x) - a * Relu(-x)    or    Max(x, a * x)    ->    PRelu(x, a)

Every step is tracked as two slopes, for x > 0 and for x < 0. Steps that something else reads stay.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.links import FUSED
from export_sdk.lowering.onnx_graph import Operand, array_of, become, constant_for, is_float, is_near, shape_of

_STEPS: dict[str, Callable[..., np.ndarray]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "Abs": np.abs,
    "Neg": np.negative,
    "Mul": np.multiply,
    "Add": np.add,
    "Sub": np.subtract,
    "Max": np.maximum,
    "Min": np.minimum,
}
_JOINING = ("Add", "Sub", "Max", "Min")


@dataclass(frozen=True)
class _Slopes:
    """A function of `source` that is linear on each side of 0, by its values at 1 and at -1."""

    source: Operand
    at_one: np.ndarray
    at_minus_one: np.ndarray


def fuse_prelu(graph: ir.Graph) -> None:
    known: dict[Operand, _Slopes] = {}
    for node in graph:
        slopes, shape = _slopes(node, known), shape_of(node.outputs[0])
        if slopes is None or shape is None or shape != shape_of(slopes.source):
            continue
        if np.all(slopes.at_one == -slopes.at_minus_one):
            # A mere scaling that several nodes read is where a PReLU starts, not one of its steps.
            if len(node.outputs[0].uses()) == 1:
                known[node.outputs[0]] = slopes
        elif node.op_type in _JOINING and is_near(slopes.at_one, 1) and np.any(slopes.at_minus_one):
            negative = np.asarray(-slopes.at_minus_one, np.float32)
            become(node, "PRelu", [slopes.source, constant_for(node, "slopes", negative)])
            node.meta[FUSED] = node.op_type
        else:
            known[node.outputs[0]] = slopes


def _slopes(node: ir.Node, known: dict[Operand, _Slopes]) -> _Slopes | None:
    if node.op_type not in _STEPS or len(node.inputs) > 2 or not is_float(node.outputs[0]):
        return None
    operands = []
    for value in node.inputs:
        if (array := array_of(value)) is None:
            operands.append(known.get(value, _Slopes(value, np.array(1.0), np.array(-1.0))))
        elif node.op_type in _JOINING and array.any():
            return None
        else:
            operands.append(_Slopes(None, array, array))
    sources = [each.source for each in operands if each.source]
    if len(set(sources)) != 1 or (node.op_type == "Mul" and len(sources) > 1):
        return None
    step = _STEPS[node.op_type]
    at_one = step(*(each.at_one for each in operands))
    return _Slopes(sources[0], at_one, step(*(each.at_minus_one for each in operands)))
