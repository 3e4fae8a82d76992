"""The range beyond which no reader can tell a tensor's values apart, so that no step of its grid is spent there.

A gate's product may reach 700, though its sigmoid stops at 7 and all that is added to it stays under 12.
"""

import math
from collections.abc import Mapping

import numpy as np

from export_sdk.lowering.onnx_graph import attribute, names
from export_sdk.quantize.encodings import Range
from export_sdk.quantize.network import INTERPOLATING, Layer, Network

# Beyond these inputs, the result is within a quarter of an 8-bit step of its limit.
_SATURATION = {"Sigmoid": 7.0, "Tanh": 3.5}
_ALL = (-math.inf, math.inf)


def useful_ranges(network: Network, ranges: Mapping[str, Range]) -> dict[str, Range]:
    """For each layer's outputs. `ranges` are those of the values."""
    useful: dict[str, Range] = {}
    for layer in reversed(network.layers):
        mixes = any(mover.op_type in (*INTERPOLATING, "TopK") for mover in layer.movers)
        is_given = not set(network.results(layer)).isdisjoint(network.outputs)
        for tensor in layer.outputs:
            needs = [_needed_by(network, reader, tensor, ranges, useful) for reader in network.readers[tensor]]
            lows, highs = zip(*([_ALL] if mixes or is_given or not needs else needs), strict=True)
            useful[tensor] = min(lows), max(highs)
    return useful


def within_use(network: Network, ranges: Mapping[str, Range]) -> dict[str, Range]:
    useful = useful_ranges(network, ranges)
    clipped = {name: np.clip(ends, *useful[name]).tolist() for name, ends in ranges.items()}
    return {name: (low, high) for name, (low, high) in clipped.items()}


def _needed_by(
    network: Network, reader: Layer, tensor: str, ranges: Mapping[str, Range], useful: Mapping[str, Range]
) -> Range:
    assert reader.node is not None
    if reader.op in _SATURATION:
        return -_SATURATION[reader.op], _SATURATION[reader.op]
    if reader.op == "HardSigmoid" and (slope := attribute(reader.node, "alpha", 0.2)) > 0:
        offset = attribute(reader.node, "beta", 0.5)
        return -offset / slope, (1 - offset) / slope
    others = [name for name in names(reader.node.inputs) if network.owner.get(name) != tensor]
    if reader.op != "Add" or len(others) != 1:
        return _ALL
    constant = network.constants.get(others[0])
    least, most = ranges.get(network.owner.get(others[0], ""), _ALL) if constant is None else _ends(constant)
    low, high = np.clip(useful[reader.outputs[0]], *reader.bounds).tolist()
    return (low - most, high - least) if math.isfinite(most - least) else _ALL


def _ends(values: np.ndarray) -> Range:
    return float(values.min(initial=0)), float(values.max(initial=0))
