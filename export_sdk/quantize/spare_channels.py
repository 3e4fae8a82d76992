"""Fills the channels that training left dead with copies of those whose rounding costs most.

    Conv -> Relu -> [depthwise Conv -> Relu ->] Conv

The copies lie a part of a step apart, so they round differently, and the last layer takes their mean. A channel is
dead only if its weights prove it: that it stayed at 0 in the samples is not enough.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from export_sdk.lowering.onnx_graph import attribute, name_of
from export_sdk.quantize.encodings import Encoding, Range
from export_sdk.quantize.network import FIXED_RANGES, Layer, Network
from export_sdk.records import Arrays

COPIES = "copies"
# No grid reaches further than this many times the extremes.
_WIDEST = 2.0
_KEEPING_CHANNELS = ("Pad", "MaxPool")


@dataclass(frozen=True)
class Chain:
    """Layers whose channels only the next one reads. The `reader` mixes them."""

    makers: tuple[Layer, ...]
    reader: Layer

    @property
    def tensors(self) -> list[str]:
        """The input of the first layer, and the result of each maker."""
        return [self.makers[0].inputs[0], *(layer.outputs[0] for layer in self.makers)]


def find_chains(network: Network) -> Iterator[Chain]:
    for first in network.layers:
        if not _mixes(network, first) or first.bounds[0] != 0 or not first.inputs:
            continue
        second = _sole_reader(network, first)
        if second and _mixes(network, second):
            yield Chain((first,), second)
        elif second and _is_depthwise(network, second) and not second.movers:
            third = _sole_reader(network, second)
            # Behind a depthwise layer a dead channel is a constant, which padding would break at the borders.
            if third and _mixes(network, third) and _is_pointwise(network, third):
                yield Chain((first, second), third)


def dead_channels(network: Network, chain: Chain, extremes: Mapping[str, Range]) -> np.ndarray:
    """Those that no input on the first layer's grid can lift over 0."""
    first, source = chain.makers[0], chain.tensors[0]
    low, high = _reach(network, source, extremes[source])
    kernel = _by_channel(network.constants[first.kernel])
    return np.flatnonzero(np.maximum(kernel * low, kernel * high).sum(1) + network.constants[first.bias] <= 0)


def with_copies(constants: Arrays, chain: Chain, dead: np.ndarray, extremes: Mapping[str, Range]) -> Arrays:
    """The chain's new constants."""
    new = {name: constants[name].copy() for layer in (*chain.makers, chain.reader) for name in layer.constants}
    steps = [float(Encoding.covering(*extremes[name]).step) for name in chain.tensors[1:]]
    mixing, last = new[chain.reader.kernel], chain.makers[-1]
    if len(chain.makers) > 1:
        new[chain.reader.bias] += _by_channel(mixing[:, dead]) @ np.clip(new[last.bias][dead], *last.bounds)
    mixing[:, dead] = 0
    for channel, places in _share_out(_noise_by_channel(new, chain, steps, extremes), dead).items():
        mixing[:, places] = mixing[:, [channel]] / len(places)
        offsets = (np.arange(len(places)) + 0.5) / len(places) - 0.5
        arriving = 0.0
        for layer, step in zip(chain.makers, steps, strict=True):
            kernel, bias = new[layer.kernel], new[layer.bias]
            kernel[places] = kernel[channel]
            bias[places] = bias[channel] + offsets * (step - arriving * kernel[channel].sum())
            arriving = step
    return new


def _reach(network: Network, tensor: str, extremes: Range) -> Range:
    """The ends of the tensor's widest grid. That of pixels, of training or of a gate owes nothing to the samples."""
    layer, given = network.producer[tensor], network.given_grid(tensor)
    fixed = (network.bounded.get(tensor), FIXED_RANGES.get(layer.op), given.range if given else None)
    ends = np.clip([_WIDEST * np.array(extremes), *filter(None, fixed)], *layer.bounds)
    return float(ends.min()), float(ends.max())


def _noise_by_channel(constants: Arrays, chain: Chain, steps: list[float], extremes: Mapping[str, Range]) -> np.ndarray:
    """The power that each channel's roundings have behind the reader."""
    first, *others = (_by_channel(constants[layer.kernel]).astype(float) for layer in chain.makers)
    # The rounding of a constant is a shift, which a bias can take out.
    varies = np.abs(first).sum(1) * np.ptp(extremes[chain.tensors[0]]) > steps[0]
    noise = np.full(len(first), steps[0] ** 2)
    for kernel, step in zip(others, steps[1:], strict=True):
        noise = noise * np.square(kernel).sum(1) + step**2
    return np.asarray(varies * noise * np.square(_by_channel(constants[chain.reader.kernel].swapaxes(0, 1))).sum(1))


def _share_out(noise: np.ndarray, dead: np.ndarray) -> dict[int, list[int]]:
    """All places of each channel that gets copies. The mean of n has at most 1 / n of its noise."""
    counts, places = np.ones(len(noise)), dict[int, list[int]]()
    for spare in dead.tolist() if noise.any() else ():
        channel = int(np.argmax(noise / counts - noise / (counts + 1)))
        counts[channel] += 1
        places.setdefault(channel, [channel]).append(spare)
    return places


def _by_channel(kernel: np.ndarray) -> np.ndarray:
    return kernel.reshape(len(kernel), math.prod(kernel.shape[1:]))


def _sole_reader(network: Network, layer: Layer) -> Layer | None:
    """If it gets the layer's channels as they are, and nothing else does."""
    tensor, results = layer.outputs[0], network.results(layer)
    readers = network.readers[tensor]
    if len(readers) != 1 or len(results) != 1 or results[0] in network.outputs or network.given_grid(tensor):
        return None
    shapes = [network.shapes.get(name, ())[:2] for name in (tensor, *(name_of(m.outputs[0]) for m in layer.movers))]
    keeps = all(mover.op_type in _KEEPING_CHANNELS for mover in layer.movers) and len(set(shapes)) == 1
    return readers[0] if keeps else None


def _mixes(network: Network, layer: Layer) -> bool:
    return layer.node is not None and network.is_tunable(layer) and attribute(layer.node, "group", 1) == 1


def _is_depthwise(network: Network, layer: Layer) -> bool:
    if layer.node is None or not network.is_tunable(layer):
        return False
    return bool(network.constants[layer.kernel].shape[:2] == (attribute(layer.node, "group", 1), 1))


def _is_pointwise(network: Network, layer: Layer) -> bool:
    assert layer.node is not None
    window = network.constants[layer.kernel].shape[2:]
    return math.prod(window) == 1 and not any(attribute(layer.node, "pads", ()))
