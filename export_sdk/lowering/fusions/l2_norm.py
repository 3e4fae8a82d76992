"""The L2 normalisation of values that lie on a grid. In 8 bits, its steps would each need a range of their own.

    x * (1 / Sqrt(Max(ReduceSum(x * x), epsilon)))    ->    LpNormalization(x)

One step of the grid is larger than the root of epsilon, which therefore only keeps zeros from being divided.
"""

import onnx_ir as ir

from export_sdk.lowering.links import FUSED
from export_sdk.lowering.onnx_graph import Operand, array_of, attribute, become, number_of, producer, shape_of


def fuse_l2_norm(graph: ir.Graph) -> None:
    for node in graph:
        if node.op_type == "Mul" and _is_inverse_length(*node.inputs):
            become(node, "LpNormalization", node.inputs[:1], axis=-1, p=2)
            node.meta[FUSED] = node.op_type


def _is_inverse_length(source: Operand, factor: Operand) -> bool:
    steps = []
    for op, position in (("Div", 1), ("Sqrt", 0), ("Max", 0), ("ReduceSum", 0), ("Mul", 0)):
        if (step := producer(factor, op)) is None:
            return False
        steps.append(step)
        factor = step.inputs[position]
    inverse, _, floor, total, square = steps
    grid, axes, epsilon = producer(source, "DequantizeLinear"), array_of(total.inputs[1]), number_of(floor.inputs[1])
    if grid is None or axes is None or epsilon is None or not 0 < epsilon < (number_of(grid.inputs[1]) or 0) ** 2:
        return False
    is_last_axis = axes.tolist() == [len(shape_of(source) or ()) - 1] and attribute(total, "keepdims")
    return bool(is_last_axis) and number_of(inverse.inputs[0]) == 1 and tuple(square.inputs) == (source, source)
