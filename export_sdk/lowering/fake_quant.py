"""The FakeQuant ops of quantisation-aware training."""

import numpy as np

from export_sdk.graph.ir import Node
from export_sdk.lowering.builder import Builder, Rule, Value
from export_sdk.lowering.links import FAKE_QUANT


def _fake_quant(b: Builder, node: Node) -> Value:
    """Weights are rounded now. Eight bits on an activation become a pair of nodes, whose range the quantiser keeps."""
    bits, first = node.attr("num_bits", 8), int(node.attr("narrow_range", False))
    last = 2**bits - 1
    limits = [b.value(tensor) for tensor in node.inputs[1:]] or [node.attr("min", -6.0), node.attr("max", 6.0)]
    low, high = (np.asarray(limit, np.float32) for limit in limits)
    if not (low.any() or high.any()):
        return b.emit("Mul", b.tensor(node.inputs[0]), b.constant(0, "float32"))
    # TensorFlow shifts the range so that zero is one of its steps.
    bottom, top = np.float32(first), np.float32(last)
    step = (high - low) / (top - bottom)
    zero = np.floor(np.clip(bottom - low / step, bottom, top) + np.float32(0.5))
    low, high = (bottom - zero) * step, (top - zero) * step
    if (weights := b.graph.value(node.inputs[0])) is not None:
        steps = np.floor((np.clip(weights, low, high) - low) * np.reciprocal(step) + np.float32(0.5))
        return b.constant(steps * step + low)
    source = b.tensor(node.inputs[0])
    if bits == 8 and step.ndim == 0:
        if first:
            source = b.emit("Clip", source, b.constant(low), b.constant(high))
        encoding = b.constant(step), b.constant(zero, "uint8")
        return b.emit("DequantizeLinear", b.emit("QuantizeLinear", source, *encoding), *encoding)
    clipped = b.emit("Min", b.emit("Max", source, b.constant(low)), b.constant(high))
    scaled = b.emit("Mul", clipped, b.constant(np.reciprocal(step)))
    whole = b.emit("Floor", b.emit("Add", scaled, b.constant(0.5, "float32")))
    return b.emit("Mul", whole, b.constant(step))


RULES: dict[str, Rule] = dict.fromkeys(FAKE_QUANT, _fake_quant)
