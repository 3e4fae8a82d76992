"""Writes a recipe's kernels, biases and other constants back into the graph of model.pb.

A constant of the network is carried only where the graph's own numbers give it, so a link alone is never trusted.
Layers that shared a constant get one each, unless they still agree.
"""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from export_sdk import limits
from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.passes.base import Readers
from export_sdk.lowering.links import WeightSource, source_node
from export_sdk.quantize.biases import Stretch, bias_shape, replace_stretch, stretches
from export_sdk.quantize.encodings import Encoding, Level, Plan, Recipe
from export_sdk.quantize.network import Layer, Network
from export_sdk.records import Arrays
from export_sdk.runners.tensorflow import TensorFlowRunner

# Their float constants are data, where those of other ops are settings.
_WITH_OPERANDS = ops.BINARY | ops.LINEAR | {"BiasAdd", "ConcatV2", "Gather", "GatherV2", "Pack"}
_SAME_WITHIN = 1e-4
# Past this, the copies of shared kernels would leave the file too little room.
_MOST_COPIED_BYTES = limits.GRAPH_BYTES // 4


@dataclass(frozen=True)
class Carried:
    """The graph, with the grid of each constant that was written: None stands for fp16."""

    graph: Graph
    grids: dict[str, Encoding | None]


@dataclass(frozen=True)
class _Site:
    """A layer's node in model.pb, the shape of its kernel there, and the nodes that the layer has taken in."""

    node: Node
    source: WeightSource
    shape: tuple[int, ...]
    stretch: Stretch

    def from_onnx(self, kernel: np.ndarray) -> np.ndarray:
        positions = self.source.to_onnx(np.arange(1, np.prod(self.shape) + 1, dtype=np.int32).reshape(self.shape))
        # Position 0 takes the zeros between the taps of a dilated kernel.
        flat = np.zeros(np.prod(self.shape) + 1, kernel.dtype)
        flat[positions] = kernel
        return flat[1:].reshape(self.shape)


class Carrier:
    """The places in a model's graph of its network's constants. The kernels of the layers `left` have none."""

    def __init__(self, network: Network, model: InferenceGraph) -> None:
        self._network, self._model = network, model
        self._readers = Readers(model.graph, [output.name for output in model.outputs])
        self._sites = {layer: site for layer in self._affordable() if (site := self._site(layer))}
        self._operands = {name: place for layer in network.layers for name, place in self._operand_places(layer)}
        self.left = [layer for layer in network.layers if layer.kernel and layer not in self._sites]

    def needed_but_left(self, recipe: Recipe) -> list[Layer]:
        """The layers without which the recipe would compute something else, as it has changed what they mean."""

        def is_lost(name: str) -> bool:
            return name not in self._operands and not np.array_equal(recipe.floats[name], self._network.constants[name])

        layers = (layer for layer in self._network.layers if layer not in self._sites or self._has_twin(layer))
        return [layer for layer in layers if any(map(is_lost, layer.constants))]

    def carry(self, recipe: Recipe, plan: Plan) -> Carried:
        constants = _Constants(self._model.graph)
        for layer, site in self._sites.items():
            is_float = plan[layer.name] == "fp16"
            kernel = (recipe.floats if is_float else recipe.rounded)[layer.kernel]
            grid = None if is_float else recipe.grids[layer.kernel]
            constants.put(site.node.name, 1, site.from_onnx(kernel), grid)
        for layer in self._network.layers:
            for name in filter(self._operands.__contains__, layer.operands):
                node, position = self._operands[name]
                values = recipe.floats[name].reshape(np.asarray(self._model.graph.value(node.inputs[position])).shape)
                constants.put(node.name, position, values, _operand_grid(layer, name, values, plan[layer.name]))
        for layer, site in self._sites.items():
            bias = (recipe.floats if plan[layer.name] == "fp16" else recipe.rounded)[layer.bias]
            bias = np.asarray(bias, np.float32).reshape(bias_shape(self._model, site.node))
            replace_stretch(constants.graph, site.node, site.stretch.nodes, bias)
        return constants.finished(self._model)

    def _has_twin(self, layer: Layer) -> bool:
        """Of two nodes that compute the same, ONNX Runtime keeps one. The other would keep its weights."""
        graph, node = self._model.graph, self._sites[layer].node
        kernel = graph.value(node.inputs[1])
        others = (graph.value(other.inputs[1]) for other in self._without_layer if other.op == node.op)
        return kernel is not None and any(other is not None and np.array_equal(other, kernel) for other in others)

    @cached_property
    def _without_layer(self) -> list[Node]:
        named = {source_node(layer.name) for layer in self._network.layers}
        named |= {site.node.name for site in self._sites.values()}
        return [node for node in self._model.graph if node.op in ops.LINEAR and node.name not in named]

    def _affordable(self) -> list[Layer]:
        sources = {layer: layer.source.tensor for layer in self._network.layers if layer.kernel and layer.source}
        uses = Counter(sources.values())
        shared = {layer for layer, tensor in sources.items() if uses[tensor] > 1}
        is_too_much = sum(self._network.constants[layer.kernel].nbytes for layer in shared) > _MOST_COPIED_BYTES
        return [layer for layer in sources if not (is_too_much and layer in shared)]

    def _site(self, layer: Layer) -> _Site | None:
        graph, source = self._model.graph, layer.source
        node = graph.nodes.get(source_node(layer.name))
        if node and node.op == "SpaceToBatchND":
            node = self._readers.only(node.name)
        if source is None or node is None or node.op not in ops.LINEAR or node.inputs[1:2] != (source.tensor,):
            return None
        stored = graph.value(source.tensor)
        stored = self._computed[source.tensor] if stored is None else stored
        own, kernel, bias = source.to_onnx(stored), *map(self._network.constants.__getitem__, layer.constants)
        if own.shape != kernel.shape:
            return None
        for stretch in stretches(self._model, self._readers, node):
            scale = stretch.scale.astype(np.float32).reshape(-1, *[1] * (own.ndim - 1 - layer.channel_axis))
            if _are_same(stretch.shift, bias) and _are_same(own * scale, kernel):
                return _Site(node, source, stored.shape, self._with_zero_bias(node, stretch))
        return None

    def _with_zero_bias(self, layer: Node, stretch: Stretch) -> Stretch:
        """A bias of zeros is the layer's own too, so that it does not end up with two."""
        reader = self._readers.only(layer.name)
        if stretch.nodes or reader is None or reader.op != "BiasAdd":
            return stretch
        bias = self._model.graph.value(reader.inputs[1])
        return stretch if bias is None or bias.any() else Stretch((reader,), stretch.scale, stretch.shift)

    @cached_property
    def _computed(self) -> Arrays:
        """The kernels that pass a FakeQuant."""
        graph = self._model.graph
        tensors = {layer.source.tensor for layer in self._network.layers if layer.kernel and layer.source}
        computed = sorted(tensor for tensor in tensors if graph.value(tensor) is None)
        with TensorFlowRunner(graph.pruned(computed)) as runner:
            return runner.run({}, computed)

    def _operand_places(self, layer: Layer) -> list[tuple[str, tuple[Node, int]]]:
        graph = self._model.graph
        node = graph.nodes.get(source_node(layer.name))
        if node is None:
            return []
        stored = {position: graph[tensor].value for position, tensor in enumerate(node.inputs)}
        floats = {place: value for place, value in stored.items() if value is not None and value.dtype == np.float32}
        return [
            (name, (node, position))
            for name in layer.operands
            for position, value in floats.items()
            if node.op in _WITH_OPERANDS and np.array_equal(value.ravel(), self._network.constants[name].ravel())
        ]


def _operand_grid(layer: Layer, name: str, values: np.ndarray, level: Level) -> Encoding | None:
    return None if level == "fp16" else layer.operand_encoding(name, values, level)


def _are_same(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape:
        return False
    return bool(np.abs(ours - theirs).max(initial=0) <= _SAME_WITHIN * np.abs(theirs).max(initial=0))


class _Constants:
    """New constants in a copy of a graph. The first in place of an old one gets its name, once nothing reads that."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph.copy()
        self._grids: dict[str, Encoding | None] = {}
        self._heirs: dict[str, dict[object, str]] = defaultdict(dict)

    def put(self, reader: str, position: int, values: np.ndarray, grid: Encoding | None) -> None:
        graph, inputs = self.graph, list(self.graph[reader].inputs)
        old = graph[graph.origin(inputs[position], {"Identity", *ops.FAKE_QUANTS})].name
        heirs = self._heirs[old]
        key = (hashlib.sha256(values.tobytes()).digest(), grid and (grid.step.tobytes(), grid.zero, grid.bits))
        if key not in heirs:
            heirs[key] = graph.add_constant(f"{old}/tuned_{len(heirs)}", np.asarray(values, np.float32))
            self._grids[heirs[key]] = grid
        inputs[position] = heirs[key]
        graph.put(graph[reader].but(inputs=tuple(inputs)))

    def finished(self, model: InferenceGraph) -> Carried:
        graph = model.rewritten(self.graph, {}).graph
        names = {next(iter(heirs.values())): old for old, heirs in self._heirs.items() if old not in graph}
        graph.rewire(names)
        grids = {names.get(name, name): grid for name, grid in self._grids.items() if name in graph}
        return Carried(graph.with_nodes(node.but(name=names.get(node.name, node.name)) for node in graph), grids)
