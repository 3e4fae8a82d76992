"""The three ops that TensorFlow 1 writes for a dilated convolution become one.

    SpaceToBatchND -> Conv2D(VALID) -> BatchToSpaceND   becomes   Conv2D(dilations)

A 1-D convolution, with its ExpandDims and Squeeze, is taken too. Of TensorFlow's CPU kernels for depthwise
convolutions only oneDNN's has `dilations`, and the other refuses them. So those get a kernel with zeros between its
taps; past 9 taps they stay as they are.
"""

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.passes.base import Context, Readers, Rewrite

_MAX_SPREAD_TAPS = 9


def merge_dilated(graph: Graph, context: Context) -> Rewrite:
    result, readers = graph.copy(), Readers(graph, context.outputs)
    starts = [node for node in graph if node.op in ("SpaceToBatchND", "SpaceToBatch")]
    chains = [chain for node in starts if (chain := _chain(node, readers))]
    return Rewrite(result, [chain[-1].name for chain in chains if _merge(result, chain)])


def _chain(start: Node, readers: Readers) -> list[Node]:
    chain = [start]
    while (node := readers.only(chain[-1].name)) and node.inputs[0] == chain[-1].name:
        chain.append(node)
        if node.op.startswith("BatchToSpace"):
            return chain
        pointwise = node.op == "BiasAdd" or (node.op in ops.FUSED_BATCH_NORMS and not ops.is_training_batch_norm(node))
        if node.op not in ("Conv2D", "DepthwiseConv2dNative", "ExpandDims", "Squeeze") and not pointwise:
            break
    return []


def _setting(graph: Graph, node: Node) -> tuple[np.ndarray | None, np.ndarray | None]:
    blocks = graph.value(node.inputs[1]) if node.op.endswith("ND") else np.array([node.attr("block_size")] * 2)
    return blocks, graph.value(node.inputs[-1])


def _merge(graph: Graph, chain: list[Node]) -> bool:
    start, *middle, end = chain
    convolutions = [node for node in middle if node.op in ops.LINEAR]
    (rates, paddings), (end_rates, crops) = _setting(graph, start), _setting(graph, end)
    if rates is None or end_rates is None or paddings is None or crops is None:
        return False
    if len(convolutions) != 1 or not np.array_equal(rates, end_rates):
        return False
    conv = convolutions[0]
    kernel, net = graph.value(conv.inputs[1]), paddings - crops
    plain = set(conv.attr("strides")) == {1} and set(conv.attr("dilations", [1])) == {1}
    if kernel is None or not plain or conv.attr("padding") != "VALID" or conv.attr("data_format", "NHWC") != "NHWC":
        return False
    if len(rates) == 1 and middle[0].op == "ExpandDims" and (axis := graph.value(middle[0].inputs[1])) is not None:
        at = int(axis.item()) % 4 - 1
        if at not in (0, 1):
            return False
        rates, padding = np.insert(rates, at, 1), np.insert(net, at, 0, axis=0)
    elif len(rates) == 2 and middle[0] is conv:
        padding = net
    else:
        return False
    reach = (np.array(kernel.shape[:2]) - 1) * rates
    depthwise = conv.op != "Conv2D"
    if (net < 0).any() or (depthwise and reach.max() >= _MAX_SPREAD_TAPS):
        return False

    is_same = np.array_equal(padding, np.stack([reach // 2, reach - reach // 2], 1))
    tensor = start.inputs[0]
    if net.any() and not is_same:
        whole = np.pad(net, [(1, 1), (0, 0)]).astype(np.int32)
        amounts = graph.add_constant(f"{start.name}/amounts", whole)
        tensor = graph.add(f"{start.name}/padded", "Pad", [tensor, amounts], T=start.attrs["T"])
    for node in middle:
        if node is conv and depthwise:
            spread = np.zeros((*(reach + 1), *kernel.shape[2:]), kernel.dtype)
            spread[:: rates[0], :: rates[1]] = kernel
            node = node.but(inputs=(tensor, graph.add_constant(f"{conv.name}/spread_kernel", spread)))
        elif node is conv:
            node = node.with_attrs(dilations=[1, *rates, 1])
        if node.name == conv.name:
            node = node.with_attrs(padding="SAME" if is_same else "VALID")
        tensor = graph.put(node.but(name=graph.free_name(f"{node.name}/dilated"), inputs=(tensor, *node.inputs[1:])))
    graph.put(graph[tensor].but(name=end.name))
    return True
