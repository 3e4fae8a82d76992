"""The grids that FakeQuant nodes gave the weights of a graph that was trained with them."""

import numpy as np

from export_sdk.graph.ir import Graph, Node
from export_sdk.lowering.links import FAKE_QUANT
from export_sdk.quantize.encodings import Encoding
from export_sdk.quantize.network import Layer, Network


def trained_grid(graph: Graph, node: Node, layer: Layer) -> Encoding | None:
    """The grid of a FakeQuant on weights, if the HTP can hold it: one range, or a symmetric one for each channel."""
    if node.op not in FAKE_QUANT or node.attr("num_bits", 8) > 8:
        return None
    limits = [graph.value(tensor) for tensor in node.inputs[1:]] or [node.attr("min", -6.0), node.attr("max", 6.0)]
    if any(limit is None for limit in limits):
        return None
    low, high = (np.asarray(limit, np.float32) for limit in limits)
    first, last = int(node.attr("narrow_range", False)), 2 ** node.attr("num_bits", 8) - 1
    step = (high - low) / np.float32(last - first)
    if not np.all(step > 0):
        return None
    if step.ndim == 0:
        return Encoding(np.asarray(step), int(np.floor(np.clip(first - low / step, first, last) + 0.5)))
    return Encoding(step, axis=layer.channel_axis) if first and np.allclose(low, -high) else None


def pin_trained_kernels(network: Network, graph: Graph) -> list[str]:
    """Give each kernel its trained grid, if it lies on it. Returns the FakeQuant nodes whose grid cannot be kept."""
    lost = []
    for layer in network.layers:
        node = graph[graph.origin(layer.source.tensor)] if layer.source else None
        if node is None or node.op not in FAKE_QUANT:
            continue
        kernel, grid = network.constants[layer.kernel], trained_grid(graph, node, layer)
        # A batch norm that was folded in afterwards scales each channel's step.
        for candidate in (grid, Encoding.per_channel(kernel, layer.channel_axis)):
            fits = candidate and (candidate.axis is None or candidate.step.size == kernel.shape[candidate.axis])
            if candidate and fits and np.allclose(candidate.snap(kernel), kernel, rtol=1e-4, atol=0):
                network.trained_kernels[layer.kernel] = candidate
                break
        else:
            lost.append(node.name)
    return lost
