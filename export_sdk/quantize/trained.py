"""The grids that training gave the weights: those of their FakeQuant nodes, or those that their values lie on."""

import numpy as np

from export_sdk.graph.ir import Graph, Node
from export_sdk.lowering.links import FAKE_QUANT
from export_sdk.quantize.encodings import Encoding
from export_sdk.quantize.network import Layer, Network

# In steps: how far float32 leaves a weight from its grid.
_ON_GRID = 1e-3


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


def grid_under(values: np.ndarray, axis: int | None = None) -> Encoding | None:
    """An 8-bit grid on which the values lie already: one for all, or else a symmetric one for each channel."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if step := _step_under(values, high - low, 255):
        return Encoding(np.array(step, np.float32), round(-low / step))
    if axis is None:
        return None
    steps = Encoding.per_channel(values, axis).step
    rows = np.moveaxis(values, axis, 0).reshape(len(steps), -1)
    for channel in np.flatnonzero(~_are_whole(rows / steps[:, None])):
        steps[channel] = _step_under(rows[channel], float(np.abs(rows[channel]).max()), 127)
        if not steps[channel]:
            return None
    return Encoding(steps, axis=axis)


def _step_under(values: np.ndarray, span: float, most: int) -> float:
    """The finest step that divides the span into at most so many parts, and every value too. 0 if there is none."""
    distinct = np.unique(values)
    if len(distinct) > 256 or not 0 < span < np.inf:
        return 0.0
    steps = span / np.arange(most, 0, -1)
    return float(next(iter(steps[_are_whole(distinct / steps[:, None])]), 0))


def _are_whole(rows: np.ndarray) -> np.ndarray:
    return np.all(np.abs(rows - np.rint(rows)) < _ON_GRID, axis=1)


def pin_trained_kernels(network: Network, graph: Graph) -> list[str]:
    """Give each kernel its trained grid, if it lies on it. Returns the FakeQuant nodes whose grid cannot be kept."""
    lost = []
    for layer in network.layers:
        if network.trained:
            grids = {name: grid_under(network.constants[name]) for name in layer.operands}
            layer.trained_operands = {name: grid for name, grid in grids.items() if grid}
        node = graph[graph.origin(layer.source.tensor)] if layer.source else None
        node = node if node and node.op in FAKE_QUANT else None
        if not layer.kernel or not (node or network.trained):
            continue
        kernel, grid = network.constants[layer.kernel], node and trained_grid(graph, node, layer)
        fits = grid and (grid.axis is None or grid.step.size == kernel.shape[grid.axis])
        if not (grid and fits and np.allclose(grid.snap(kernel), kernel, rtol=1e-4, atol=0)):
            # A batch norm that was folded in afterwards scales each channel's step.
            grid = grid_under(kernel, layer.channel_axis)
        if grid:
            network.trained_kernels[layer.kernel] = grid
        elif node:
            lost.append(node.name)
    return lost
