"""Equivalent forms of single ops, for those that the HTP refuses, gets wrong or runs coarsely in integers.

A rewrite changes its node in place, so the result keeps its name, its readers and its link.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.links import WEIGHTS
from export_sdk.lowering.onnx_graph import (
    Operand,
    array_of,
    attribute,
    become,
    constant_for,
    has_one_reader,
    insert,
    is_float,
    number_of,
    operand,
    producer,
    shape_of,
)
from export_sdk.lowering.pools import padding_factors
from export_sdk.quantize import fused
from export_sdk.quantize.encodings import Encoding, Range

# In a Clip's `meta`: the Encoding of the FakeQuant that it stands for.
TRAINED = "trained_grid"
_LARGEST = float(np.finfo(np.float32).max)
_ORDER_KEEPING = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "DepthToSpace", "MaxPool")


def replace_fake_quantization(graph: ir.Graph) -> None:
    """QuantizeLinear -> DequantizeLinear becomes a Clip that knows its grid."""
    for node in graph:
        first = producer(node.inputs[0], "QuantizeLinear") if node.op_type == "DequantizeLinear" else None
        if first is None:
            continue
        source, step, zero = (array_of(operand(first, position)) for position in range(3))
        if step is None or zero is None or step.size != 1 or zero.dtype.itemsize != 1:
            continue
        grid = Encoding(step.reshape(()), int(zero.item()) - int(np.iinfo(zero.dtype).min))
        if source is None:
            _become_clip(node, first.inputs[0], grid.range)
            node.meta[TRAINED] = grid
        else:
            become(node, "Identity", [constant_for(node, "value", grid.snap(source))])


def clip_bounds(node: ir.Node) -> Range | None:
    """The bounds of a Relu, or of a Clip between constants."""
    if node.op_type == "Relu":
        return (0.0, math.inf)
    if node.op_type != "Clip":
        return None
    low = number_of(operand(node, 1)) if operand(node, 1) else -math.inf
    high = number_of(operand(node, 2)) if operand(node, 2) else math.inf
    return None if low is None or high is None else (low, high)


def merge_into_trained_clips(graph: ir.Graph) -> None:
    """Relu6 -> FakeQuant becomes one Clip, so that no tensor between them needs a range."""
    for node in graph:
        while TRAINED in node.meta and has_one_reader(source := node.inputs[0]) and source:
            before = source.producer()
            inner, outer = clip_bounds(before) if before else None, clip_bounds(node)
            if before is None or inner is None or outer is None or TRAINED in before.meta:
                break
            for position, bound in enumerate(np.clip(inner, *outer), 1):
                node.replace_input_with(position, constant_for(before, f"merged{position}", np.float32(bound)))
            node.replace_input_with(0, before.inputs[0])
            graph.remove(before, safe=True)


def rewrite_nodes(graph: ir.Graph) -> None:
    for node in graph:
        if node.op_type in _REWRITES and is_float(node.outputs[0]) and (shape := shape_of(node.inputs[0])) is not None:
            _REWRITES[node.op_type](node, shape)


def _become_clip(node: ir.Node, source: Operand, bounds: Range) -> None:
    low, high = np.array(bounds, np.float32)
    become(node, "Clip", [source, constant_for(node, "low", low), constant_for(node, "high", high)])


def _with_bias(node: ir.Node, _: tuple[int, ...]) -> None:
    """Bias correction needs a bias."""
    weights = array_of(node.inputs[1])
    if weights is not None and operand(node, 2) is None:
        outputs = len(weights) if node.op_type == "Conv" else weights.shape[1] * attribute(node, "group", 1)
        node.resize_inputs(3)
        node.replace_input_with(2, constant_for(node, "bias", np.zeros(outputs, np.float32)))


def _as_gemm(node: ir.Node, shape: tuple[int, ...]) -> None:
    """Only a Gemm has its weights quantised by channel."""
    source, old_kernel, old_bias = (operand(node, position) for position in range(3))
    weights = array_of(old_kernel)
    offsets = array_of(old_bias) if old_bias else np.zeros(1, np.float32)
    if weights is None or weights.ndim != 2 or attribute(node, "transA"):
        return
    if offsets is None or (offsets.ndim == 2 and len(offsets) > 1):
        return
    weights = (weights if attribute(node, "transB") else weights.T) * np.float32(attribute(node, "alpha", 1))
    offsets = np.broadcast_to(offsets.reshape(-1), len(weights)) * np.float32(attribute(node, "beta", 1))
    kernel, bias = constant_for(node, "weights", np.ascontiguousarray(weights)), constant_for(node, "bias", offsets)
    if old_kernel and WEIGHTS in old_kernel.meta:
        # The link is the lowering's, whose weights are always [inputs, outputs].
        kernel.meta[WEIGHTS] = old_kernel.meta[WEIGHTS].then(np.transpose)
    bias.meta.update(old_bias.meta if old_bias else {})
    if len(shape) == 2:
        become(node, "Gemm", [source, kernel, bias], transB=1)
        return
    rows = insert(node, "rows", "Reshape", [source, constant_for(node, "flat", np.array([-1, shape[-1]]))])
    product = insert(node, "product", "Gemm", [rows, kernel, bias], transB=1)
    become(node, "Reshape", [product, constant_for(node, "full", np.array([*shape[:-1], len(weights)]))])


def _average_pool(node: ir.Node, shape: tuple[int, ...]) -> None:
    sizes, window = shape[2:], attribute(node, "kernel_shape")
    pads = attribute(node, "pads", [0] * 2 * len(sizes))
    if attribute(node, "auto_pad", "NOTSET") != "NOTSET" or attribute(node, "ceil_mode"):
        return
    if sizes == tuple(window) and not any(pads):
        # An AveragePool would have to share the wide range of its input.
        become(node, "GlobalAveragePool", node.inputs)
    elif any(pads) and not attribute(node, "count_include_pad"):
        # In integers the emulator counts the padding whatever it is told, so the borders are scaled up afterwards.
        strides = attribute(node, "strides", [1] * len(sizes))
        how = {"kernel_shape": list(window), "pads": list(pads), "strides": list(strides)}
        factors = padding_factors(how, sizes)[None, None].astype(np.float32)
        padded = insert(node, "padded", "AveragePool", node.inputs, count_include_pad=1, **how)
        become(node, "Mul", [padded, constant_for(node, "borders", factors)])


def _pad(node: ir.Node, shape: tuple[int, ...]) -> None:
    """In integers the emulator pads rightly only with zeros, so another value is added afterwards."""
    pads, fill = array_of(node.inputs[1]), number_of(operand(node, 2))
    if pads is None or not fill or attribute(node, "mode", "constant") != "constant":
        return
    widths = pads.reshape(2, -1).T
    if len(node.inputs) > 3 or (widths < 0).any() or not math.isfinite(fill):
        return
    inside = np.zeros(np.where(widths.any(1), shape, 1), np.float32)
    border = constant_for(node, "border", np.pad(inside, widths, constant_values=fill))
    become(node, "Add", [insert(node, "zeros", "Pad", node.inputs[:2]), border])


def _split(node: ir.Node, _: tuple[int, ...]) -> None:
    """A Split is refused if one of its parts goes unread."""
    axis, start = attribute(node, "axis", 0), 0
    for port, old in enumerate(node.outputs):
        stop = start + (shape_of(old) or ())[axis]
        ends = {"start": start, "stop": stop, "axis": axis}
        bounds = [constant_for(node, f"{port}/{role}", np.array([end])) for role, end in ends.items()]
        part = insert(node, str(port), "Slice", [node.inputs[0], *bounds])
        part.name, part.type, part.shape = old.name, old.type, old.shape
        part.meta.update(old.meta)
        old.replace_all_uses_with(part, replace_graph_outputs=True)
        start = stop


def _as_clip(node: ir.Node, _: tuple[int, ...]) -> None:
    """Max or Min with a number. A Clip can be fused into the layer before it, whose range then has no waste."""
    for source, other in (node.inputs, node.inputs[::-1]) if len(node.inputs) == 2 else ():
        bound = number_of(other)
        if bound is not None and shape_of(source) == shape_of(node.outputs[0]):
            _become_clip(node, source, (bound, _LARGEST) if node.op_type == "Max" else (-_LARGEST, bound))
            return


def hoist_activations(graph: ir.Graph) -> None:
    """Transpose -> Relu becomes Relu -> Transpose, and so on, so that the layer before can take the Relu in."""
    for node in list(graph):
        if node.op_type not in ("Relu", "Clip") or any(array_of(bound) is None for bound in node.inputs[1:]):
            continue
        result = node.outputs[0]
        while (moved := node.inputs[0]) and (mover := moved.producer()) and mover.op_type in _ORDER_KEEPING:
            if len(moved.uses()) > 1 or moved.is_graph_output() or len(mover.outputs) > 1:
                break
            # The mover now makes what the activation made, so its result takes over the name and the link.
            result.replace_all_uses_with(moved, replace_graph_outputs=True)
            moved.name, result.name = result.name, f"{node.name}/before/{mover.name}"
            moved.meta.clear()
            moved.meta.update(result.meta)
            result.meta.clear()
            result.shape = None
            node.replace_input_with(0, mover.inputs[0])
            mover.replace_input_with(0, result)
            graph.remove(node)
            mover.prepend(node)


# Each gets the node and the shape of its first input.
_REWRITES: dict[str, Callable[[ir.Node, tuple[int, ...]], None]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _with_bias),
    **dict.fromkeys(("Gemm", "MatMul"), _as_gemm),
    **dict.fromkeys(("Max", "Min"), _as_clip),
    "AveragePool": _average_pool,
    "Pad": _pad,
    "Split": _split,
    **fused.REWRITES,
}
