"""Gives input features of very unlike size a scale each, since one grid would leave the small ones a step or two.

    MatMul(x, w)   becomes   MatMul(x * g, w / g)

The weights of the large features gain as much. The input and that product have at least 16 bits: see `Network.wide`.
"""

from collections import defaultdict

import numpy as np

from export_sdk.errors import listed
from export_sdk.feeds.samples import Samples
from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.ir import Graph, Node, node_of, reachable
from export_sdk.quantize.network import UNLIKE_FACTORS
from export_sdk.records import Change
from export_sdk.runners.tensorflow import TensorFlowRunner

_MOVING = ops.RESHAPES | {"Identity", "Transpose", "Pad", "StridedSlice", "Slice", "Unpack", "Split", "SplitV"}
_LAYERS = ("MatMul", "BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative")
# The peak of fewer values says too little about a feature.
_LEAST_ROWS = 8
_HEADROOM = 2
# What an input of 16 bits has over one of 8.
_MOST_GAIN = 256
# The rewrite costs an op and wider inputs, so it must remove this many times the noise.
_WORTH = 30.0


def first_layers(model: InferenceGraph) -> dict[str, list[Node]]:
    """The layers that read an input's own values, by their weights. A layer's features are its data's last axis."""
    graph, readers = model.graph, model.graph.consumers()
    inputs = [node_of(end.name) for end in model.own_inputs if end.dtype == "float32" and not end.folded]
    plain = reachable(inputs, lambda name: [reader.name for reader in readers[name] if reader.op in _MOVING])
    layers = defaultdict(list)
    for node in graph:
        if node.op in _LAYERS and node_of(node.inputs[0]) in plain and _has_plain_form(graph, node):
            layers[node.inputs[1]].append(node)
    return layers


def with_scaled_features(model: InferenceGraph, samples: Samples) -> tuple[InferenceGraph, Change] | None:
    """None if one grid serves the features of every such layer well enough."""
    layers = first_layers(model)
    graph, types, changed = model.graph.copy(), dict(model.types), []
    for kernel, peaks in _peaks(model, samples, layers).items():
        weights = np.asarray(graph.value(kernel))
        if (gains := _gains(peaks, weights)) is None:
            continue
        factors = graph.add_constant(f"{kernel}/feature_gains", gains)
        scaled = graph.add_constant(f"{kernel}/for_scaled_features", weights / gains[:, None])
        types |= {factors: TensorType("float32", gains.shape), scaled: types[kernel]}
        for layer in layers[kernel]:
            data = graph.add(f"{layer.name}/scaled_features", "Mul", [layer.inputs[0], factors], T=np.dtype("float32"))
            types[data] = types[layer.inputs[0]]
            graph.put(layer.but(inputs=(data, scaled)))
            changed.append(layer.name)
    if not changed:
        return None
    description = (
        f"In model.onnx, model.quant.pb and the DLC, the small input features of {listed(changed, 4)} are scaled up, "
        "and their weights down."
    )
    return model.rewritten(graph, types), Change("scale_features", description, tuple(changed))


def _has_plain_form(graph: Graph, layer: Node) -> bool:
    """Constant weights whose last axis but one is that of the features."""
    is_transposed = any(map(layer.attr, ("transpose_a", "transpose_b", "adj_x", "adj_y")))
    is_channels_last = layer.attr("data_format", "NHWC") == "NHWC"
    return is_channels_last and not is_transposed and graph.value(layer.inputs[1]) is not None


def _peaks(model: InferenceGraph, samples: Samples, layers: dict[str, list[Node]]) -> dict[str, np.ndarray]:
    tensors = list(dict.fromkeys(layer.inputs[0] for nodes in layers.values() for layer in nodes))
    peaks, rows = dict.fromkeys(layers, np.zeros(1)), dict.fromkeys(layers, 0)
    with TensorFlowRunner(model.graph.pruned([*tensors, *(end.name for end in model.inputs)])) as runner:
        for feed in samples if tensors else ():
            run = runner.run(feed, tensors)
            for kernel, nodes in layers.items():
                for data in (run[node.inputs[0]] for node in nodes):
                    values = np.abs(data).reshape(-1, data.shape[-1])
                    peaks[kernel] = np.maximum(peaks[kernel], values.max(0))
                    rows[kernel] += len(values)
    return {kernel: found for kernel, found in peaks.items() if rows[kernel] >= _LEAST_ROWS}


def _gains(peaks: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Powers of two, under which float32 gives the very same products. A feature that stayed 0 keeps its scale."""
    if not np.isfinite(peaks).all() or not peaks.any() or weights.shape[-2] != len(peaks):
        return None
    room = peaks.max() / (_HEADROOM * np.where(peaks > 0, peaks, peaks.max()))
    gains = np.clip(2 ** np.floor(np.log2(room)), 1, _MOST_GAIN).astype(np.float32)
    noise = np.square(np.moveaxis(weights, -2, 0).reshape(len(peaks), -1), dtype=float).sum(1) * (peaks > 0)
    is_worth_it = noise.sum() > _WORTH * (noise / gains**2).sum() and gains.max() >= UNLIKE_FACTORS
    return gains if is_worth_it else None
