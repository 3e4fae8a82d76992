"""The two forms of an 8-bit FakeQuant on an activation.

    QuantizeLinear -> DequantizeLinear    and    Clip -> Mul -> Round -> Mul

A float graph has the second. With the first, the emulator rounds down from fp16, and ONNX Runtime quantises the layers
between two such pairs unasked. The quantiser takes the first back.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from export_sdk.lowering.onnx_graph import array_of, become, constant_for, insert, producer

# In the last Mul's `meta`.
_ZERO = "zero_point"
_SMALLEST_STEP = float(np.finfo(np.float16).tiny)


def spell_out_rounding(model: ir.Model) -> None:
    """A step too fine for fp16 keeps its pair."""
    for last in model.graph:
        first = producer(last.inputs[0], "QuantizeLinear") if last.op_type == "DequantizeLinear" else None
        step, zero = (array_of(value) for value in first.inputs[1:]) if first else (None, None)
        if first is None or step is None or zero is None or step < _SMALLEST_STEP:
            continue
        low, high = (np.float32(end - int(zero)) * step for end in (0, 255))
        bounds = constant_for(first, "low", low), constant_for(first, "high", high)
        clipped = insert(first, "clipped", "Clip", [first.inputs[0], *bounds])
        become(first, "Round", [insert(first, "steps", "Mul", [clipped, constant_for(first, "per_step", 1 / step)])])
        first.outputs[0].type = None
        become(last, "Mul", last.inputs[:2])
        last.meta[_ZERO] = zero
    RemoveUnusedNodesPass()(model)


def restore_quantisers(graph: ir.Graph) -> None:
    for last in graph:
        if _ZERO in last.meta:
            whole, step = last.inputs
            first = producer(whole, "Round")
            scaled = first and producer(first.inputs[0], "Mul")
            clip = scaled and producer(scaled.inputs[0], "Clip")
            assert first and scaled and clip, "nothing rewrites a lowered graph"
            zero = constant_for(last, "zero", last.meta.pop(_ZERO))
            become(first, "QuantizeLinear", [clip.inputs[0], step, zero])
            first.outputs[0].type = None
            become(last, "DequantizeLinear", [whole, step, zero])
            graph.remove([scaled, clip], safe=True)
