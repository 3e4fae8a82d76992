"""Equivalent forms of single ops, for those that the HTP refuses, gets wrong or runs coarsely in integers."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from onnx import NodeProto, helper

from export_sdk.quantize.float_graph import FloatGraph, attribute, integers

CONTRIB = "com.microsoft"
_LARGEST = float(np.finfo(np.float32).max)
_ORDER_KEEPING = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "DepthToSpace", "MaxPool")
# Gives the nodes that replace this one, or None to keep it.
Rewrite = Callable[[FloatGraph, NodeProto], list[NodeProto] | None]


def rewrite_nodes(graph: FloatGraph) -> None:
    nodes = []
    for node in graph.nodes:
        applies = node.op_type in _REWRITES and node.output[0] in graph.floats and node.input[0] in graph.shapes
        nodes += (_REWRITES[node.op_type](graph, node) if applies else None) or [node]
    graph.nodes = nodes


def _with_bias(graph: FloatGraph, node: NodeProto) -> None:
    """Bias correction needs a bias."""
    weights = graph.constants.get(node.input[1])
    if weights is not None and not any(node.input[2:]):
        outputs = len(weights) if node.op_type == "Conv" else weights.shape[1] * integers(node, "group", [1])[0]
        node.input[2:] = [graph.add_constant(f"{node.name}/bias", np.zeros(outputs, np.float32))]


def _as_gemm(graph: FloatGraph, node: NodeProto) -> list[NodeProto] | None:
    """Only a Gemm has its weights quantised by channel."""
    weights = graph.constants.get(node.input[1])
    if weights is None or weights.ndim != 2:
        return None
    weights = (weights if attribute(node, "transB") else weights.T) * np.array(attribute(node, "alpha", 1), np.float32)
    bias = graph.constants.get(node.input[2]) if any(node.input[2:]) else np.zeros(1, np.float32)
    shape = graph.shapes[node.input[0]]
    if bias is None or attribute(node, "transA") or (bias.ndim == 2 and len(bias) > 1):
        return None
    bias = np.broadcast_to(bias.reshape(-1), len(weights)) * np.array(attribute(node, "beta", 1), np.float32)
    constants = [
        graph.add_constant(f"{node.name}/weights", np.ascontiguousarray(weights)),
        graph.add_constant(f"{node.name}/bias", bias),
    ]
    if len(shape) == 2:
        return [helper.make_node("Gemm", [node.input[0], *constants], node.output, node.name, transB=1)]
    rows, product = f"{node.name}/rows", f"{node.name}/product"
    flat = graph.add_constant(f"{rows}/shape", np.array([-1, shape[-1]], np.int64))
    full = graph.add_constant(f"{product}/shape", np.array([*shape[:-1], len(weights)], np.int64))
    return [
        helper.make_node("Reshape", [node.input[0], flat], [rows], rows),
        helper.make_node("Gemm", [rows, *constants], [product], node.name, transB=1),
        helper.make_node("Reshape", [product, full], node.output, product),
    ]


def _average_pool(graph: FloatGraph, node: NodeProto) -> list[NodeProto] | None:
    sizes, window = graph.shapes[node.input[0]][2:], integers(node, "kernel_shape", [])
    pads = integers(node, "pads", [0] * 2 * len(sizes))
    if attribute(node, "auto_pad", b"NOTSET") != b"NOTSET" or attribute(node, "ceil_mode"):
        return None
    if list(sizes) == window and not any(pads):
        # An AveragePool would have to share the wide range of its input.
        return [helper.make_node("GlobalAveragePool", node.input, node.output, node.name)]
    if not any(pads) or attribute(node, "count_include_pad"):
        return None
    # In integers the emulator counts the padding whatever it is told, so the borders are scaled up afterwards.
    strides = integers(node, "strides", [1] * len(sizes))
    factors = np.ones((1, 1))
    for axis, count in enumerate(graph.shapes[node.output[0]][2:]):
        starts = np.arange(count) * strides[axis] - pads[axis]
        inside = np.minimum(starts + window[axis], sizes[axis]) - np.maximum(starts, 0)
        factors = np.multiply.outer(factors, window[axis] / inside)
    padded, borders = f"{node.name}/padded", graph.add_constant(f"{node.name}/borders", factors.astype(np.float32))
    how = {"kernel_shape": window, "pads": pads, "strides": strides, "count_include_pad": 1}
    return [
        helper.make_node("AveragePool", node.input, [padded], padded, **how),  # type: ignore[arg-type]
        helper.make_node("Mul", [padded, borders], node.output, node.name),
    ]


def _pad(graph: FloatGraph, node: NodeProto) -> list[NodeProto] | None:
    """In integers the emulator pads rightly only with zeros, so another value is added afterwards."""
    pads, value = (graph.constants.get(name) for name in (*node.input, "")[1:3])
    if pads is None or value is None or not value.any() or attribute(node, "mode", b"constant") != b"constant":
        return None
    widths = pads.reshape(2, -1).T
    if len(node.input) > 3 or (widths < 0).any() or not np.isfinite(value).all():
        return None
    inside = np.zeros(np.where(widths.any(1), graph.shapes[node.input[0]], 1), np.float32)
    border = graph.add_constant(f"{node.name}/border", np.pad(inside, widths, constant_values=value.item()))
    zeros = f"{node.name}/zeros"
    return [
        helper.make_node("Pad", node.input[:2], [zeros], zeros),
        helper.make_node("Add", [zeros, border], node.output, node.name),
    ]


def _split(graph: FloatGraph, node: NodeProto) -> list[NodeProto]:
    """A Split is refused if one of its parts goes unread."""
    axis = integers(node, "axis", [0])[0]
    ends = np.cumsum([0, *(graph.shapes[name][axis] for name in node.output)])
    nodes = []
    for part, name in enumerate(node.output):
        bounds = [graph.add_constant(f"{name}/bound", np.array([n], np.int64)) for n in (*ends[part : part + 2], axis)]
        nodes.append(helper.make_node("Slice", [node.input[0], *bounds], [name], f"{node.name}/{part}"))
    return nodes


def _gelu(graph: FloatGraph, node: NodeProto) -> list[NodeProto] | None:
    """0.5 * x * (1 + Erf(x / sqrt(2))), in any order. The HTP has Erf only as a part of Gelu."""
    makers = {other.output[0]: other for other in graph.nodes}

    def beside(tensor: str, op: str, number: float) -> str | None:
        """The other operand, if this op makes the tensor from that number."""
        operands = makers[tensor].input if tensor in makers and makers[tensor].op_type == op else []
        for constant, other in zip(operands[::-1], operands[: 1 if op == "Div" else 2], strict=False):
            value = graph.constants.get(constant)
            if value is not None and value.size == 1 and math.isclose(value.item(), number, rel_tol=1e-5):
                return other
        return None

    factors = list(node.input)
    if (whole := beside(node.output[0], "Mul", 0.5)) in makers and makers[whole].op_type == "Mul":
        spellings = [list(makers[whole].input)]
    else:
        spellings = [[half, factors[1 - i]] for i in (0, 1) if (half := beside(factors[i], "Mul", 0.5))]
    for source, gate in (order for pair in spellings for order in (pair, pair[::-1])):
        erf = makers.get(beside(gate, "Add", 1) or "")
        if erf is None or erf.op_type != "Erf":
            continue
        if source in (beside(erf.input[0], "Div", math.sqrt(2)), beside(erf.input[0], "Mul", math.sqrt(0.5))):
            if all(opset.domain != CONTRIB for opset in graph.frame.opset_import):
                graph.frame.opset_import.append(helper.make_opsetid(CONTRIB, 1))
            return [helper.make_node("Gelu", [source], node.output, node.name, domain=CONTRIB)]
    return None


def _as_clip(graph: FloatGraph, node: NodeProto) -> list[NodeProto] | None:
    """Max or Min with a number. A Clip can be fused into the layer before it, whose range then has no waste."""
    for source, bound in (node.input, node.input[::-1]) if len(node.input) == 2 else ():
        value = graph.constants.get(bound)
        if value is not None and value.size == 1 and graph.shapes.get(source) == graph.shapes.get(node.output[0]):
            ends = (value.item(), _LARGEST) if node.op_type == "Max" else (-_LARGEST, value.item())
            bounds = [graph.add_constant(f"{node.name}/bound", np.array(end, np.float32)) for end in ends]
            return [helper.make_node("Clip", [source, *bounds], node.output, node.name)]
    return None


def hoist_activations(graph: FloatGraph) -> None:
    """Transpose -> Relu becomes Relu -> Transpose, and so on, so that the layer before can take the Relu in."""
    readers = Counter(name for node in graph.nodes for name in node.input)
    readers.update(item.name for item in graph.frame.graph.output)
    positions = {node.output[0]: position for position, node in enumerate(graph.nodes)}
    for position, node in enumerate(graph.nodes):
        if node.op_type not in ("Relu", "Clip") or not set(node.input[1:]) <= set(graph.constants):
            continue
        while (earlier := positions.get(node.input[0])) is not None and readers[node.input[0]] == 1:
            mover = graph.nodes[earlier]
            if mover.op_type not in _ORDER_KEEPING or len(mover.output) > 1:
                break
            between = f"{node.name}/before_{earlier}"
            node.input[0], mover.input[0] = mover.input[0], between
            mover.output[0], node.output[0] = node.output[0], between
            graph.nodes[earlier], graph.nodes[position] = node, mover
            positions |= {between: earlier, mover.output[0]: position}
            readers[between], position = 1, earlier


_REWRITES: dict[str, Rewrite] = {
    "Conv": _with_bias,
    "ConvTranspose": _with_bias,
    "Gemm": _as_gemm,
    "MatMul": _as_gemm,
    "AveragePool": _average_pool,
    "Pad": _pad,
    "Split": _split,
    "Mul": _gelu,
    "Max": _as_clip,
    "Min": _as_clip,
}
