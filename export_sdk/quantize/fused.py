"""The forms of fused layers that lose least in integers, as measured on the emulator."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.onnx_graph import (
    Operand,
    array_of,
    attribute,
    become,
    constant_for,
    insert,
    is_near,
    number_of,
    operand,
    producer,
)

_CONTRIB = "com.microsoft"


def _other_operand(value: Operand, op: str, number: float) -> Operand:
    """`x`, if the value is `op(x, number)`."""
    if node := producer(value, op):
        for other, constant in [node.inputs] if op == "Div" else [node.inputs, node.inputs[::-1]]:
            if math.isclose(number_of(constant) or 0, number, rel_tol=1e-5):
                return other
    return None


def _gelu_source(node: ir.Node) -> Operand:
    """`x`, if the node is 0.5 * x * (1 + Erf(x / sqrt(2))), in any order. The HTP has Erf only as a part of Gelu."""
    if doubled := producer(_other_operand(node.outputs[0], "Mul", 0.5), "Mul"):
        products = [doubled.inputs]
    else:
        products = [(_other_operand(half, "Mul", 0.5), other) for half, other in (node.inputs, node.inputs[::-1])]
    for source, gate in (order for pair in products for order in (pair, pair[::-1])):
        erf = producer(_other_operand(gate, "Add", 1), "Erf")
        if erf is None or source is None:
            continue
        scaled = erf.inputs[0]
        if source in (_other_operand(scaled, "Div", math.sqrt(2)), _other_operand(scaled, "Mul", math.sqrt(0.5))):
            return source
    return None


def split_hard_swish(graph: ir.Graph) -> None:
    """Into x * HardSigmoid(x), until the rewrites join it again. ONNX Runtime's optimiser would, and drop its name."""
    for node in graph:
        if node.op_type == "HardSwish":
            gate = insert(node, "gate", "HardSigmoid", node.inputs, alpha=1 / 6, beta=0.5)
            become(node, "Mul", [*node.inputs, gate])


def _hard_swish_source(node: ir.Node) -> Operand:
    """`x`, if the node is x * HardSigmoid(x)."""
    for source, other in (node.inputs, node.inputs[::-1]):
        gate = producer(other, "HardSigmoid")
        if gate and gate.inputs[0] is source and is_near(_slope(gate), 1 / 6) and _shift(gate) == 0.5:
            return source
    return None


def _slope(hard_sigmoid: ir.Node) -> float:
    return attribute(hard_sigmoid, "alpha", 0.2)


def _shift(hard_sigmoid: ir.Node) -> float:
    return attribute(hard_sigmoid, "beta", 0.5)


def _gated(node: ir.Node, _: tuple[int, ...]) -> None:
    if source := _hard_swish_source(node):
        become(node, "HardSwish", [source])
    elif (source := _gelu_source(node)) and node.graph is not None:
        become(node, "Gelu", [source])
        node.domain = _CONTRIB
        node.graph.opset_imports[_CONTRIB] = 1


def _hard_sigmoid(node: ir.Node, _: tuple[int, ...]) -> None:
    """Without a shift it is a Clip from 0, which becomes the range of the layer before, and a factor."""
    if _shift(node) == 0:
        low, high, factor = np.array([0, 1 / _slope(node), _slope(node)], np.float32)
        bounds = constant_for(node, "low", low), constant_for(node, "high", high)
        clipped = insert(node, "clipped", "Clip", [node.inputs[0], *bounds])
        become(node, "Mul", [clipped, constant_for(node, "factor", factor)])


def _layer_norm(node: ir.Node, _: tuple[int, ...]) -> None:
    """The scale and offset become ops of their own.

    Inside the norm the HTP has only 8 bits for the scale, and rounds the offset the more coarsely the wider the input.
    """
    source, scale, offset = (operand(node, position) for position in range(3))
    factors = array_of(scale)
    if factors is None or len(node.outputs) > 1:
        return
    ones = constant_for(node, "ones", np.ones_like(factors))
    how = {name: item.value for name, item in node.attributes.items()}
    has_scale, has_offset = np.any(factors != 1), offset is not None and np.any(array_of(offset) != 0)
    if not has_scale and not has_offset:
        become(node, "LayerNormalization", [source, ones], **how)
        return
    normal = insert(node, "normal", "LayerNormalization", [source, ones], **how)
    if has_offset:
        become(node, "Add", [insert(node, "scaled", "Mul", [normal, scale]) if has_scale else normal, offset])
    else:
        become(node, "Mul", [normal, scale])


REWRITES: dict[str, Callable[[ir.Node, tuple[int, ...]], None]] = {
    "Mul": _gated,
    "HardSigmoid": _hard_sigmoid,
    "LayerNormalization": _layer_norm,
}
