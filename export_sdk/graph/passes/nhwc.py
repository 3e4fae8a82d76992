"""Convolutions, pools and batch norms in NCHW become NHWC; the model's inputs and outputs stay as they are.

    x -> Conv2D(NCHW) -> Relu -> y   becomes   x -> Transpose -> Conv2D(NHWC) -> Relu -> Transpose -> y

Each rewritten node gets a channels-last twin, and itself becomes a Transpose of that. Ops that do not care about
the layout follow their operands, so those Transposes are read, and stay, only where the layout matters again.
"""

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, make_node
from export_sdk.graph.passes.base import Context, Readers, Rewrite

_CHANNELS_LAST = {"NCHW": "NHWC", "NCDHW": "NDHWC"}
_DATA_OPERAND = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative", "BiasAdd", "DepthToSpace", "SpaceToDepth"], 0),
    **dict.fromkeys(["MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", *ops.FUSED_BATCH_NORMS], 0),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv3DBackpropInputV2"], 2),
}


def to_nhwc(graph: Graph, context: Context) -> Rewrite:
    if not any(map(ops.is_channels_first, graph)):
        return Rewrite(graph, [])
    return _Converter(graph, context).run()


class _Converter:
    def __init__(self, graph: Graph, context: Context) -> None:
        self._source, self._graph, self._context = graph, graph.copy(), context
        self._twins: dict[str, str] = {}
        self._converted: set[str] = set()

    def run(self) -> Rewrite:
        readers = Readers(self._source, self._context.outputs)
        changed = []
        for node in self._source.ordered():
            rank = len(self._context.shape(node.name) or ())
            if rank < 3 or readers.side_outputs_used(node):
                continue
            order = [0, *range(2, rank), 1]
            if node.op in _DATA_OPERAND and node.attr("data_format") in _CHANNELS_LAST:
                changed.append(node.name)
                self._finish(node, self._layout_op(node, order), order)
            elif not self._converted.isdisjoint(node.inputs) and (twin := self._follower(node, order)):
                self._finish(node, twin, order)
        return Rewrite(self._graph, changed)

    def _constant(self, node: Node, label: str, value: object, dtype: object = np.int32) -> str:
        return self._graph.add_constant(f"{node.name}/{label}", np.asarray(value).astype(dtype))  # type: ignore[call-overload]

    def _finish(self, node: Node, twin: Node, order: list[int]) -> None:
        name = self._twins[node.name] = self._graph.put(twin.but(name=self._graph.free_name(f"{node.name}/nhwc")))
        self._converted.add(node.name)
        back = self._constant(node, "to_nchw", np.argsort(order))
        dtype = np.dtype(self._context.types[node.name].dtype)
        self._graph.put(make_node(node.name, "Transpose", [name, back], T=dtype))

    def _twin(self, tensor: str, order: list[int]) -> str:
        node, kind = self._source[tensor], np.dtype(self._context.types[tensor].dtype)
        if node.value is not None:
            full = node.value.reshape((1,) * (len(order) - node.value.ndim) + node.value.shape).transpose(order)
            per_channel = full.size == full.shape[-1]
            value = full.ravel() if per_channel else full
            return self._constant(node, "nhwc", value, kind) if node.value.ndim else tensor
        if tensor not in self._twins:
            permutation = self._constant(node, "to_nhwc", order)
            self._twins[tensor] = self._graph.add(f"{node.name}/nhwc", "Transpose", [tensor, permutation], T=kind)
        return self._twins[tensor]

    def _layout_op(self, node: Node, order: list[int]) -> Node:
        inputs, data = list(node.inputs), _DATA_OPERAND[node.op]
        inputs[data] = self._twin(inputs[data], order)
        if data:
            inputs[0] = self._constant(node, "sizes", np.take(self._context.shape(node.name) or (), order))
        attrs: dict[str, object] = {"data_format": _CHANNELS_LAST[node.attr("data_format")]}
        for key in ("strides", "ksize", "dilations", "explicit_paddings"):
            if values := node.attr(key):
                attrs[key] = np.reshape(values, (len(order), -1))[order].ravel().tolist()
        return node.but(inputs=tuple(inputs)).with_attrs(**attrs)

    def _follower(self, node: Node, order: list[int]) -> Node | None:
        """The channels-last form of an op that works in any layout."""
        setting = self._source.value(node.inputs[-1])
        keeps_rank = node.op in ("Mean", "Max", "Sum") and node.attr("keep_dims")
        if node.op in ("Pad", "MirrorPad") and setting is not None:
            data, extra = node.inputs[:1], [self._constant(node, "paddings", setting[order], setting.dtype)]
        elif setting is not None and (node.op == "ConcatV2" or keeps_rank):
            data, extra = node.inputs[:-1], [self._constant(node, "axes", np.argsort(order)[setting], setting.dtype)]
        elif node.op in ops.UNARY | ops.BINARY | {"AddN", "Identity"}:
            data, extra = node.inputs, []
        else:
            return None
        computed = [tensor for tensor in data if self._source[tensor].value is None]
        if len(computed) < len(data) and node.op not in ops.BINARY:
            return None
        if any(len(self._context.shape(tensor) or ()) != len(order) for tensor in computed):
            return None
        return node.but(inputs=(*(self._twin(tensor, order) for tensor in data), *extra))
