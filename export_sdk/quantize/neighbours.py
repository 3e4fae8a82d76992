"""What the grids that training gave some tensors say of the tensors between them."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.onnx_graph import array_of, attribute, name_of, names
from export_sdk.quantize.encodings import Encoding, Range
from export_sdk.quantize.network import FIXED_RANGES, INTERPOLATING, Layer, Network

# Each result is one of their operands' values, so it makes no difference on which side of them values are rounded.
_CHOOSING = frozenset({"Relu", "Clip", "Concat", "Max", "Min", "GlobalMaxPool", "ReduceMax", "ReduceMin"})
_AVERAGING = frozenset({"GlobalAveragePool", "ReduceMean"})
# At their extremes where each operand is at one of its own, or at 0.
_AT_CORNERS: dict[str, Callable[..., np.ndarray]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Mul": np.multiply,
    "Neg": np.negative,
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "Sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "Sub": np.subtract,
}
# They dip this far below 0, and never exceed their input above it.
_DIPS = {"HardSwish": -0.375, "Gelu": -0.17}


def share_grids(network: Network) -> None:
    """Hands each trained grid to the tensors before and after it that lose nothing on it."""
    for layer in reversed(network.layers):
        for name in layer.outputs:
            if name not in network.trained and name not in network.pixels and (grid := _grid_ahead(network, name)):
                _take_from_reader(network, name, grid)
    for layer in network.layers:
        grids = [network.given_grid(name) for name in layer.inputs]
        if layer.op in _CHOOSING and layer.outputs and not layer.fused and not layer.operands and grids and grids[0]:
            is_shared = all(grid and grid.range == grids[0].range for grid in grids)
            if is_shared and grids[0].range[0] <= layer.bounds[1] and layer.bounds[0] <= grids[0].range[1]:
                network.inherited.setdefault(layer.outputs[0], grids[0])


def _grid_ahead(network: Network, tensor: str) -> Encoding | None:
    """The grid to which the tensor's values are rounded before anything computes with them."""
    layer, readers = network.producer[tensor], network.readers[tensor]
    is_averaged = any(node.op_type in INTERPOLATING for node in layer.movers)
    if len(readers) != 1 or is_averaged or set(network.results(layer)) & set(network.outputs):
        return None
    (reader,) = readers
    return network.trained.get(reader.outputs[0]) if reader.op in _CHOOSING and reader.outputs else None


def _take_from_reader(network: Network, tensor: str, grid: Encoding) -> None:
    """The ends of the tensor's range must still do the work of the activations that are fused into its layer."""
    layer = network.producer[tensor]
    low, high = max(layer.bounds[0], grid.range[0]), min(layer.bounds[1], grid.range[1])
    if not layer.fused or (low, high) == grid.range:
        network.trained[tensor] = grid
    elif layer.bounds == (0, math.inf):
        network.inherited[tensor] = Encoding(grid.step)
    else:
        network.inherited[tensor] = Encoding.covering(low, high)


def implied_ranges(network: Network) -> dict[str, Range]:
    """The range of each layer output whose values cannot leave one, whatever the model is fed."""
    ranges: dict[str, Range] = {}
    for layer in network.layers:
        for name in layer.outputs:
            grid = network.given_grid(name)
            ends = network.bounded.get(name) or (grid.range if grid else _range_of(network, layer, ranges))
            if ends and np.isfinite(ends).all():
                ranges[name] = ends
    return ranges


def _range_of(network: Network, layer: Layer, ranges: Mapping[str, Range]) -> Range | None:
    if layer.op in FIXED_RANGES:
        return layer.bounds
    if layer.node is None:
        return None
    # Of these, all but the first operand are settings.
    has_settings = layer.op in ("Clip", "ReduceMean", "ReduceMax", "ReduceMin")
    operands = []
    for value in layer.node.inputs[: 1 if has_settings else None]:
        if (constant := array_of(value)) is not None and constant.size:
            operands.append((float(constant.min()), float(constant.max())))
        elif (owner := network.owner.get(name_of(value), "")) in ranges:
            operands.append((min(ranges[owner][0], 0), max(ranges[owner][1], 0)))
        else:
            return None
    ends = _after(layer.node, operands)
    return ends and (float(np.clip(ends[0], *layer.bounds)), float(np.clip(ends[1], *layer.bounds)))


def _after(node: ir.Node, operands: list[Range]) -> Range | None:
    op, (low, high) = node.op_type, operands[0]
    if op in _CHOOSING or op in _AVERAGING:
        values = np.array(operands)
    elif op in _DIPS:
        values = np.array([_DIPS[op], high])
    elif op == "LeakyRelu":
        values = np.array([low * attribute(node, "alpha", 0.01), high])
    elif op == "Div" and operands[1][0] * operands[1][1] > 0:
        values = np.divide.outer(*operands)
    elif op == "Mul" and len(set(names(node.inputs))) == 1:
        values = np.square([low, high, 0])
    elif op in _AT_CORNERS:
        values = _AT_CORNERS[op](*np.meshgrid(*operands))
    else:
        return None
    return float(values.min(initial=0)), float(values.max(initial=0))
