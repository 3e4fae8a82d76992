"""Ops get the plain, long-standing spelling that the converter and its older TensorFlow know.

    AddV2, FusedBatchNormV3, BatchMatMulV3, SelectV2, Conv   become   Add, FusedBatchNorm, BatchMatMul, Select, Conv2D
    Conv2D(padding=EXPLICIT)                                 becomes  Pad -> Conv2D(VALID)
    x[..., 0]                                                becomes  x[:, :, :, 0]
    BatchNormWithGlobalNormalization, retired in 2016        becomes  FusedBatchNorm

An op keeps its newer spelling where the older one would not mean the same.
"""

from collections.abc import Callable

import numpy as np

from export_sdk.graph.ir import Graph, Node, make_node
from export_sdk.graph.passes.base import Context, Readers, Rewrite

_MASKS = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")


def respell(graph: Graph, context: Context) -> Rewrite:
    result, readers = graph.copy(), Readers(graph, context.outputs)
    changed = []
    for node in graph:
        rule = _RULES.get(node.op)
        if rule and not readers.side_outputs_used(node) and (plain := rule(result, context, node)):
            changed.append(result.put(plain))
    return Rewrite(result, changed)


def _add(graph: Graph, context: Context, node: Node) -> Node | None:
    return None if node.attr("T") in ("uint16", "uint32", "uint64") else node.but(op="Add")


def _batch_norm(graph: Graph, context: Context, node: Node) -> Node | None:
    if node.attr("T") != "float32" or len(node.attr("data_format", "NHWC")) != 4:
        return None
    return node.but(op="FusedBatchNorm").with_attrs(U=None, exponential_avg_factor=None)


def _global_batch_norm(graph: Graph, context: Context, node: Node) -> Node | None:
    x, mean, variance, offset, scale = node.inputs
    if not node.attr("scale_after_normalization"):
        scale = graph.add(f"{node.name}/scale", "OnesLike", [scale], T=node.attrs["T"])
    attrs = {"T": node.attrs["T"], "epsilon": node.attrs["variance_epsilon"], "is_training": False}
    return make_node(node.name, "FusedBatchNorm", [x, scale, offset, mean, variance], **attrs)


def _batch_matmul(graph: Graph, context: Context, node: Node) -> Node | None:
    left, right = (context.shape(tensor) for tensor in node.inputs)
    op = "BatchMatMul" if left and right and left[:-2] == right[:-2] else "BatchMatMulV2"
    if op == node.op or len({context.types[tensor].dtype for tensor in (*node.inputs, node.name)}) > 1:
        return None
    dtype = np.dtype(context.types[node.name].dtype)
    return node.but(op=op).with_attrs(T=dtype, Ta=None, Tb=None, Tout=None, grad_x=None, grad_y=None)


def _select(graph: Graph, context: Context, node: Node) -> Node | None:
    shapes = {context.shape(tensor) for tensor in node.inputs}
    return node.but(op="Select") if len(shapes) == 1 and None not in shapes else None


def _conv(graph: Graph, context: Context, node: Node) -> Node | None:
    rank = len(node.attr("strides"))
    if rank not in (4, 5) or node.attr("batch_dims", 1) != 1 or (rank == 5 and node.attr("padding") == "EXPLICIT"):
        return None
    space = "DHW"[5 - rank :]
    layout = f"NC{space}" if node.attr("data_format") == "CHANNELS_FIRST" else f"N{space}C"
    attrs = {key: node.attrs[key] for key in ("T", "strides", "padding")} | {"data_format": layout}
    attrs |= {key: node.attr(key) or None for key in ("dilations", "explicit_paddings")}
    plain = make_node(node.name, f"Conv{rank - 2}D", node.inputs, node.controls, **attrs)
    return _explicit_padding(graph, context, plain) or plain


def _explicit_padding(graph: Graph, context: Context, node: Node) -> Node | None:
    if node.attr("padding") != "EXPLICIT" or context.shape(node.name) is None:
        return None
    paddings = np.array(node.attr("explicit_paddings"), np.int32).reshape(-1, 2)
    amounts = graph.add_constant(f"{node.name}/paddings", paddings)
    padded = graph.add(f"{node.name}/padded", "Pad", [node.inputs[0], amounts], T=node.attrs["T"])
    return node.but(inputs=(padded, *node.inputs[1:])).with_attrs(padding="VALID", explicit_paddings=None)


def _ellipsis(graph: Graph, context: Context, node: Node) -> Node | None:
    mask, shape = node.attr("ellipsis_mask", 0), context.shape(node.inputs[0])
    bounds = [graph[tensor] for tensor in node.inputs[1:]]
    arrays = [bound.value for bound in bounds if bound.value is not None and not bound.controls]
    if not mask or shape is None or len(arrays) < 3:
        return None
    at, new_axes = mask.bit_length() - 1, (node.attr("new_axis_mask", 0) & ~mask).bit_count()
    width = len(shape) - (len(arrays[0]) - 1 - new_axes)
    inputs = [node.inputs[0]]
    for label, array, fill in zip(("begin", "end", "strides"), arrays, (0, 0, 1), strict=True):
        spelt_out = np.concatenate([array[:at], np.full(width, fill, array.dtype), array[at + 1 :]])
        inputs.append(graph.add_constant(f"{node.name}/{label}", spelt_out))
    masks = {}
    for key in _MASKS:
        old = node.attr(key, 0)
        whole_axes = 2**width - 1 if key in ("begin_mask", "end_mask") else 0
        masks[key] = (old & (mask - 1)) | (whole_axes << at) | (old >> (at + 1) << (at + width))
    return node.but(inputs=tuple(inputs)).with_attrs(ellipsis_mask=0, **masks)


_RULES: dict[str, Callable[[Graph, Context, Node], Node | None]] = {
    "AddV2": _add,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": _batch_norm,
    "BatchNormWithGlobalNormalization": _global_batch_norm,
    "BatchMatMulV2": _batch_matmul,
    "BatchMatMulV3": _batch_matmul,
    "SelectV2": _select,
    "Conv": _conv,
    "Conv2D": _explicit_padding,
    "DepthwiseConv2dNative": _explicit_padding,
    "StridedSlice": _ellipsis,
}
