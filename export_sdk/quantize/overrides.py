"""The encodings for Qualcomm's own converter, which starts from model.pb.

model.pb is neither equalised nor re-rounded, so its ranges come from a recipe without those methods, and those of its
weights from its own constants.
"""

from pathlib import Path
from typing import Any

import numpy as np

from export_sdk.graph.ir import Graph, Node, node_of, with_port
from export_sdk.lowering.builder import source_node
from export_sdk.quantize.encodings import Encoding, Plan, Recipe
from export_sdk.quantize.network import Network
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.trained import FAKE_QUANT, trained_grid, weights_node
from export_sdk.records import Arrays
from export_sdk.runners.onnx import OnnxRunner, tensor_names

_TOLERANCE = 2e-3
_FP16 = {"bitwidth": 16, "dtype": "float"}


def tensorflow_names(simulation: Simulation, float_onnx: Path, graph: Graph, feed: Arrays) -> dict[str, str]:
    """For each layer output, the tensor of model.pb that has the same values, where there is one.

    Fusing moves a result a few nodes on from the node that it is named after, so the values decide among those.
    """
    network = simulation.network
    readers = graph.consumers()
    known: dict[str, list[str]] = {}
    for name in tensor_names(float_onnx):
        known.setdefault(node_of(name), []).append(name)
    candidates: dict[str, list[str]] = {}
    for tensor, layer in network.maker.items():
        chain = [source_node(layer.fused[-1].name if layer.fused else layer.name)]
        while len(chain) < 6 and len({reader.name for reader in readers[chain[-1]]}) == 1:
            chain.append(readers[chain[-1]][0].name)
        candidates[tensor] = [name for node in chain for name in known.get(node, [])]
    ours = simulation.run(simulation.exact(network.graph.constants), feed, list(candidates))
    wanted = list(dict.fromkeys(name for names in candidates.values() for name in names))
    with OnnxRunner(float_onnx) as runner:
        theirs = runner.run(feed, wanted)
    matches = {
        tensor: next((name for name in names if _same_values(ours[tensor], theirs[name])), None)
        for tensor, names in candidates.items()
    }
    matches |= {layer.name: source_node(layer.name) for layer in network.layers if layer.node is None}
    return {tensor: name for tensor, name in matches.items() if name}


def _same_values(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """In any order, since the layouts differ."""
    if ours.size != theirs.size or theirs.dtype.kind != "f":
        return False
    difference = np.sort(ours, None) - np.sort(theirs, None)
    return bool(np.linalg.norm(difference) <= _TOLERANCE * np.linalg.norm(theirs))


def build_overrides(
    network: Network, recipe: Recipe, plan: Plan, graph: Graph, names: dict[str, str]
) -> dict[str, Any]:
    activations, parameters = {}, {}
    for tensor, name in names.items():
        level = network.level(network.maker[tensor], plan)
        activations[with_port(name)] = [_FP16] if level == "fp16" else _entries(network.encoding(tensor, recipe, level))
    for layer in network.layers:
        if (node := weights_node(graph, layer)) is None:
            continue
        constant = graph[graph.origin(node.name, ("Identity", *FAKE_QUANT))]
        if constant.value is None:
            continue
        if plan[layer.name] == "fp16":
            parameters[constant.name] = [_FP16]
        else:
            rows = _by_output_channel(graph[source_node(layer.name)], constant.value)
            parameters[constant.name] = _entries(trained_grid(graph, node, layer) or Encoding.per_channel(rows, 0))
    return {"activation_encodings": activations, "param_encodings": parameters}


def _by_output_channel(reader: Node, weights: np.ndarray) -> np.ndarray:
    if reader.op == "DepthwiseConv2dNative":
        weights = weights.reshape(*weights.shape[:2], -1)
    swapped = "BackpropInput" in reader.op or reader.attr("transpose_b") or reader.attr("adj_y")
    return np.moveaxis(weights, -2 if swapped else -1, 0)


def _entries(grid: Encoding) -> list[dict[str, Any]]:
    low, high = grid.limits
    common = {"bitwidth": grid.bits, "is_symmetric": str(grid.axis is not None)}
    return [{**common, "min": low * step, "max": high * step} for step in grid.step.reshape(-1).tolist()]
