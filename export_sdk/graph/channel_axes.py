"""Where a convolution or a product has its output channels: in its kernel (the second input) and its result."""

from export_sdk.graph import ops
from export_sdk.graph.ir import Node


def kernel_axes(layer: Node, rank: int) -> list[int]:
    """The channels count through these axes, the last one fastest."""
    if layer.op == "Einsum":
        kernel, result = _terms(layer)
        return [kernel.index(axis) for axis in result if axis in kernel]
    if layer.op == "DepthwiseConv2dNative":
        return [rank - 2, rank - 1]
    is_swapped = "Backprop" in layer.op or layer.attr("transpose_b") or layer.attr("adj_y")
    return [rank - 2 if is_swapped else rank - 1]


def result_axes(layer: Node, rank: int) -> list[int]:
    if layer.op == "Einsum":
        kernel, result = _terms(layer)
        result = result.replace("*", "." * (rank - len(result) + 1))
        return [position for position, axis in enumerate(result) if axis in kernel]
    return [1 if ops.is_channels_first(layer) else rank - 1]


def _terms(einsum: Node) -> tuple[str, str]:
    operands, _, result = einsum.attr("equation").partition("->")
    return operands.rpartition(",")[2], result.replace("...", "*")
