"""Scales quiet channels up, so that they use more of the range that they share with loud ones.

    Conv(w, b) -> Relu -> Conv(v)    becomes    Conv(g w, g b) -> Relu -> Conv(v / g)

A channel keeps its scale if it reaches a graph output, a trained grid or an op that would notice. Gains never
exceed what fills the tensor's range, so a Relu6 cuts no value that calibration saw below 6.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.onnx_graph import array_of, attribute, name_of, names, operand
from export_sdk.quantize.network import Layer, Network
from export_sdk.quantize.rewrites import clip_bounds
from export_sdk.records import Arrays

# Each name's power and headroom: gain = (the tensor's peak / the channel's peak / headroom) ** power.
STRENGTHS = {"full": (1.0, 1.0), "half": (0.5, 1.0), "outliers": (1.0, 3.0)}
_GROWTH_QUANTILE = 0.95
_MAX_GROWTH = 8.0
_MAX_GAIN = 2.0**20
# f(g x) = g f(x) for g > 0, with x as the first input.
_ELEMENTWISE = frozenset({"Relu", "LeakyRelu", "PRelu", "Abs", "Neg", "Identity", "Mul", "Div", "Clip"})
_ALONG_OTHER_AXES = frozenset(
    {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Resize", "Pad", "ReduceMean", "Slice"}
)
_RESHAPING = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"})
_JOINING = frozenset({"Add", "Sub", "Max", "Min", "Sum"})
_UNBOUNDED = 1e30
_FIXED = 0


@dataclass(frozen=True)
class _Channels:
    """The channel that each position along one axis of a tensor belongs to."""

    axis: int
    ids: np.ndarray

    def along_axis(self, values: np.ndarray, rank: int) -> np.ndarray:
        return values.reshape([-1 if axis == self.axis else 1 for axis in range(rank)])


class Equalizer:
    """The paths of each kernel's output channels to the kernels that read them. Added channels share one gain."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._shapes = network.shapes
        self._parents = [_FIXED]
        self._channels: dict[str, _Channels] = {}
        self._kernels = {layer.name: layer for layer in network.layers if network.is_tunable(layer)}
        for node in network.model.graph:
            self._follow(node)
        self._fix([*network.outputs, *network.trained, *network.inherited])
        self._roots = np.array([self._root(channel) for channel in range(len(self._parents))])

    @property
    def observed(self) -> list[str]:
        """The tensors whose values `peaks` needs."""
        producers = self._network.producer
        layers = [producers[name] for name in self._channels if name in producers]
        ends = [name for layer in layers if layer.node for name in (layer.outputs[0], name_of(layer.node.outputs[0]))]
        return [name for name in dict.fromkeys(ends) if self._roots[self._channels[name].ids].any()]

    def peaks(self, runs: Iterable[Arrays]) -> Arrays:
        """For each channel of each layer's output, a magnitude that other samples are unlikely to exceed."""
        lows: Arrays = {}
        highs: Arrays = {}
        top_two: Arrays = {}
        for run in runs:
            for name, values in run.items():
                others = tuple(axis for axis in range(values.ndim) if axis != self._channels[name].axis)
                low, high = values.min(others), values.max(others)
                lows[name], highs[name] = np.minimum(lows.get(name, low), low), np.maximum(highs.get(name, high), high)
                earlier = top_two.get(name, np.zeros((2, len(low))))
                top_two[name] = np.sort([*earlier, np.maximum(high, -low)], 0)[1:]
        peaks = {}
        for name in filter(self._network.producer.__contains__, top_two):
            layer, (second, peak) = self._network.producer[name], top_two[name]
            largest, live = peak.max(), peak > 0
            if not live.any() or not np.isfinite(largest):
                peaks[name] = np.ones(len(peak))
                continue
            # Where single samples lift many channels' peaks, the next sample will too.
            growth = np.quantile(peak[live] / np.maximum(second[live], peak[live] / _MAX_GROWTH), _GROWTH_QUANTILE)
            if layer.fused and layer.node:
                # A channel that a Relu held at 0 in these samples may be active in others.
                unclipped = name_of(layer.node.outputs[0])
                peak = np.maximum(peak, (highs[unclipped] - lows[unclipped]) / 4)
            peaks[name] = np.fmin(peak * growth, largest)
        return peaks

    def apply(self, peaks: Arrays, strength: str) -> tuple[Arrays, Arrays]:
        """The network's constants after equalising, and the gains of each layer output that changed."""
        power, headroom = STRENGTHS[strength]
        room = np.full(len(self._roots), np.inf)
        for name, peak in peaks.items():
            live = peak > 0
            roots = self._roots[self._channels[name].ids[live]]
            np.minimum.at(room, roots, float(peak.max()) / peak[live].astype(float))
        room[np.isinf(room)] = room[_FIXED] = 1
        gains = np.clip((room / headroom) ** power, 1, _MAX_GAIN).astype(np.float32)[self._roots]
        constants = dict(self._network.constants)
        for layer in self._kernels.values():
            self._scale(layer, gains, constants)
        changed = {name: self._channels[name] for name in peaks if (gains[self._channels[name].ids] > 1).any()}
        return constants, {name: c.along_axis(gains[c.ids], len(self._shapes[name])) for name, c in changed.items()}

    def _scale(self, layer: Layer, gains: np.ndarray, constants: Arrays) -> None:
        assert layer.node is not None
        kernel = constants[layer.kernel]
        if (read := self._channels.get(name_of(layer.node.inputs[0]))) and read.axis == 1:
            groups = attribute(layer.node, "group", 1)
            grouped = kernel.reshape(groups, len(kernel) // groups, kernel.shape[1], -1)
            kernel = (grouped / gains[read.ids].reshape(groups, 1, -1, 1)).reshape(kernel.shape)
        if written := self._channels.get(name_of(layer.node.outputs[0])):
            kernel = kernel * gains[written.ids].reshape(-1, *[1] * (kernel.ndim - 1))
            constants[layer.bias] = constants[layer.bias] * gains[written.ids]
        constants[layer.kernel] = kernel

    def _follow(self, node: ir.Node) -> None:
        inputs, outputs = names(node.inputs), names(node.outputs)
        known = all(name in self._shapes for name in (*inputs, *outputs) if name)
        result = None
        if known and node.name in self._kernels:
            if inputs[0] in self._channels and self._channels[inputs[0]].axis != 1:
                self._fix(inputs[:1])
            first = len(self._parents)
            self._parents += range(first, first + self._shapes[outputs[0]][1])
            result = _Channels(1, np.arange(first, len(self._parents)))
        elif known and len(outputs) == 1 and any(name in self._channels for name in inputs):
            result = self._through(node)
        if result is None:
            self._fix(inputs)
        else:
            self._channels[outputs[0]] = result

    def _through(self, node: ir.Node) -> _Channels | None:
        """The output's channels, if the op passes a gain on."""
        if node.op_type in _JOINING or node.op_type == "Concat":
            return self._joined(node)
        inputs = names(node.inputs)
        if node.op_type == "Mul" and inputs[0] not in self._channels:
            inputs.reverse()
        self._fix(inputs[1:])
        channels = self._channels.get(inputs[0])
        if channels is None:
            return None
        before, after = self._shapes[inputs[0]], self._shapes[name_of(node.outputs[0])]
        if node.op_type in _RESHAPING:
            return _reshaped(node, channels, before, after)
        if node.op_type == "Clip":
            bounds = clip_bounds(node)
            return channels if bounds is not None and (bounds[0] == 0 or bounds[0] < -_UNBOUNDED) else None
        if node.op_type in _ELEMENTWISE:
            return channels if before == after else None
        if node.op_type in _ALONG_OTHER_AXES and channels.axis == 1 and before[:2] == after[:2]:
            return channels if self._keeps_channels_apart(node, len(before)) else None
        return None

    def _keeps_channels_apart(self, node: ir.Node, rank: int) -> bool:
        if node.op_type == "ReduceMean":
            return all(axis % rank > 1 for axis in attribute(node, "axes", [0]))
        if node.op_type == "Pad":
            pads = array_of(node.inputs[1])
            with_zeros = name_of(node.outputs[0]) not in self._network.producer
            return with_zeros and pads is not None and len(pads) == 2 * rank and not pads[1::rank].any()
        if node.op_type == "Slice":
            steps = array_of(node.inputs[4]) if operand(node, 4) else np.ones(1)
            return steps is not None and bool(np.all(steps > 0))
        return True

    def _joined(self, node: ir.Node) -> _Channels | None:
        inputs, shape = names(node.inputs), self._shapes[name_of(node.outputs[0])]
        parts = [self._channels.get(name) for name in inputs]
        axes = {part.axis for part in parts if part}
        if len(axes) > 1 or any(len(self._shapes[name]) != len(shape) for name in inputs):
            return None
        axis = axes.pop()
        ids = [
            part.ids if part else np.full(self._shapes[name][axis], _FIXED)
            for part, name in zip(parts, inputs, strict=True)
        ]
        if node.op_type == "Concat" and attribute(node, "axis") % len(shape) == axis:
            return _Channels(axis, np.concatenate(ids))
        if any(len(other) != shape[axis] for other in ids):
            return None
        for other in ids[1:]:
            for pair in zip(ids[0], other, strict=True):
                self._unite(*pair)
        return _Channels(axis, ids[0])

    def _fix(self, tensors: Iterable[str]) -> None:
        for name in filter(self._channels.__contains__, tensors):
            for channel in np.unique(self._channels[name].ids):
                self._unite(channel, _FIXED)

    def _unite(self, first: int, second: int) -> None:
        low, high = sorted((self._root(first), self._root(second)))
        self._parents[high] = low

    def _root(self, channel: int) -> int:
        while self._parents[channel] != channel:
            channel = self._parents[channel]
        return channel


def _reshaped(node: ir.Node, channels: _Channels, before: tuple[int, ...], after: tuple[int, ...]) -> _Channels | None:
    if node.op_type == "Transpose":
        return _Channels(attribute(node, "perm", list(range(len(before)))[::-1]).index(channels.axis), channels.ids)
    if not math.prod(after):
        return None
    everywhere = np.broadcast_to(channels.along_axis(channels.ids, len(before)), before).reshape(after)
    for axis in sorted(range(len(after)), key=lambda axis: axis != 1):
        result = _Channels(axis, np.moveaxis(everywhere, axis, 0).reshape(after[axis], -1)[:, 0])
        if (everywhere == result.along_axis(result.ids, len(after))).all():
            return result
    return None
