"""A depthwise convolution with `dilations`, in the three ops that every TensorFlow can run.

    DepthwiseConv2dNative(dilations)   becomes   SpaceToBatchND -> DepthwiseConv2dNative -> BatchToSpaceND

Only oneDNN's kernel has dilations, and only some processors get that one. So neither the reference nor model.pb may
depend on the attribute. Sizes may be open on loading, so the paddings are computed in the graph and folded later.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.loops import has_loop
from export_sdk.records import Change
from export_sdk.sources.model import Model

_TEXT = "Spelt dilated depthwise convolutions with SpaceToBatchND, which TensorFlow runs on any processor."
_INTEGER = np.dtype("int32")
_TO_NHWC, _TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
_RANK = 4


def without_depthwise_dilations(model: Model) -> Model:
    """The graph with functions goes, since those still have the attribute."""
    dilated = [node for node in model.graph.nodes.values() if _is_dilated(node)] if model.graph else []
    if not dilated:
        return model
    graph = model.require_graph().copy()
    in_loops = has_loop(graph)
    for node in dilated:
        _Spelling(graph, node, in_loops).write()
    change = Change("depthwise_dilations", _TEXT, tuple(node.name for node in dilated))
    return replace(model, graph=graph, original=None, changes=(*model.changes, change))


def _is_dilated(node: Node) -> bool:
    """A damaged node is left for TensorFlow to refuse."""
    if node.op != "DepthwiseConv2dNative" or len(node.inputs) != 2 or not {"T", "strides"} <= node.attrs.keys():
        return False
    rates, strides, pads = (_integers(node, key) for key in ("dilations", "strides", "explicit_paddings"))
    is_padded = node.attr("padding") in ("SAME", "VALID") or len(pads) == 2 * _RANK
    is_whole = len(rates) == len(strides) == _RANK and is_padded and all(0 < n < 2**15 for n in (*rates, *strides))
    return is_whole and max(rates) > 1


def _integers(node: Node, key: str) -> list[int]:
    return list(node.attrs[key].list.i) if key in node.attrs else []


class _Spelling:
    """The nodes for one convolution. The last takes its name."""

    def __init__(self, graph: Graph, node: Node, in_loops: bool) -> None:
        self._graph, self._node = graph, node
        self._anchor = (node_of(node.inputs[0]),) if in_loops else ()
        self._plane = slice(2, 4) if ops.is_channels_first(node) else slice(1, 3)
        self._rates, self._strides = (_integers(node, key)[self._plane] for key in ("dilations", "strides"))

    def write(self) -> None:
        node, (data, kernel) = self._node, self._node.inputs
        if ops.is_channels_first(node):
            data = self._on_values("Transpose", data, _TO_NHWC)
        sizes = self._two_sizes(data, 1)
        before, after = self._padding(sizes)
        padded = self._on_sizes("Add", sizes, self._on_sizes("Add", before, after))
        to_whole_blocks = self._on_sizes("FloorMod", self._on_sizes("Neg", padded), self._rates)
        paddings = self._on_sizes("Pack", before, self._on_sizes("Add", after, to_whole_blocks), N=2, axis=1)
        crops = self._on_sizes("Pack", [0, 0], to_whole_blocks, N=2, axis=1)

        blocks = self._on_values("SpaceToBatchND", data, self._rates, paddings)
        blocks = self._on_values(node.op, blocks, kernel, strides=[1] * _RANK, padding="VALID")
        result = self._on_values("BatchToSpaceND", blocks, self._rates, crops)
        if max(self._strides) > 1:
            bounds = [0] * _RANK, [0] * _RANK, [1, *self._strides, 1]
            result = self._on_values("StridedSlice", result, *bounds, Index=_INTEGER, end_mask=2**_RANK - 1)
        if ops.is_channels_first(node):
            result = self._on_values("Transpose", result, _TO_NCHW)
        self._graph.put(self._graph.nodes.pop(result).but(name=node.name, controls=node.controls))

    def _padding(self, sizes: str) -> tuple[Any, Any]:
        """That before and that after the two axes."""
        kind = self._node.attr("padding")
        if kind == "VALID":
            return [0, 0], [0, 0]
        if kind != "SAME":
            pairs = _integers(self._node, "explicit_paddings")
            return pairs[::2][self._plane], pairs[1::2][self._plane]
        gaps = self._on_sizes("Sub", self._two_sizes(self._node.inputs[1], 0), 1)
        past_last_start = self._on_sizes("FloorMod", self._on_sizes("Sub", sizes, 1), self._strides)
        missing = self._on_sizes("Sub", self._on_sizes("Mul", gaps, self._rates), past_last_start)
        total = self._on_sizes("Maximum", missing, 0)
        before = self._on_sizes("FloorDiv", total, 2)
        return before, self._on_sizes("Sub", total, before)

    def _two_sizes(self, tensor: str, first: int) -> str:
        return self._on_sizes("Slice", self._on_values("Shape", tensor), [first], [2], Index=_INTEGER)

    def _on_values(self, op: str, *operands: Any, **attrs: Any) -> str:
        return self._add(op, operands, T=self._node.attrs["T"], **attrs)

    def _on_sizes(self, op: str, *operands: Any, **attrs: Any) -> str:
        return self._add(op, operands, T=_INTEGER, **attrs)

    def _add(self, op: str, operands: tuple[Any, ...], **attrs: Any) -> str:
        """An operand is a tensor's name, or integers."""
        name = f"{self._node.name}/{op}"
        inputs = [
            operand
            if isinstance(operand, str)
            else self._graph.add_constant(f"{name}/operand", np.array(operand, _INTEGER), self._anchor)
            for operand in operands
        ]
        return self._graph.add(name, op, inputs, **attrs)
