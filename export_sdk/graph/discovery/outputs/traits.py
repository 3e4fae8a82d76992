"""What each tensor of the forward pass inherits from those before it. Each trait costs one sweep, when first used."""

import heapq
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from export_sdk.graph import ops
from export_sdk.graph.discovery.flow import Flow, data_inputs
from export_sdk.graph.discovery.outputs.marks import Mark, mark_of
from export_sdk.graph.ir import Graph, Node, node_of, split_port
from export_sdk.graph.loops import find_nesting
from export_sdk.graph.shapes.sketch import sketch_shapes
from export_sdk.records import Shape

REDUCTIONS = frozenset({"Mean", "Sum", "Max", "Min", "Prod", "All", "Any", "L2Loss"})
_SETTINGS = ("strides", "padding", "ksize", "dilations", "alpha", "is_training", "begin_mask", "end_mask", "DstT")
_LARGEST_COMPARED_CONSTANT = 4096


class Traits:
    """The traits of a flow's nodes, by name. `collected` are the tensors that the author put into collections.

    Where the flow's graph is a rewritten one, marks come from the graph `as_written`.
    """

    def __init__(self, flow: Flow, collected: Collection[str] = (), as_written: Graph | None = None) -> None:
        self.flow, self.graph = flow, flow.graph
        self.as_written = as_written or flow.graph
        self.collected = [tensor for tensor in collected if tensor in flow.graph]
        self.forward = [node for node in flow.order if node.name in flow.sources]

    def mark(self, tensor: str) -> Mark:
        return Mark.OUTPUT if tensor in self.collected else mark_of(self.as_written, self.as_written[tensor])

    def shape(self, tensor: str) -> Shape | None:
        return self._shapes.get(tensor)

    @cached_property
    def _shapes(self) -> dict[str, Shape | None]:
        tensors = {tensor for node in self.forward for tensor in (node.name, *node.inputs)}
        return sketch_shapes(self.graph, list(tensors))

    @cached_property
    def position(self) -> dict[str, int]:
        return {node.name: index for index, node in enumerate(self.flow.order)}

    @cached_property
    def before_layers(self) -> set[str]:
        """The nodes that some layer reads, at any distance."""
        operands = (tensor for layer in self.flow.layers for tensor in self.graph[layer].inputs)
        return self.graph.upstream(operands, controls=False)

    @cached_property
    def last_layer(self) -> dict[str, str]:
        """The deepest layer before each node."""
        found: dict[str, str] = {}
        for node in self.forward * self.flow.sweeps:
            earlier = [found[name] for name in map(node_of, self.flow.activations(node)) if name in found]
            if node.name in self.flow.layers:
                found[node.name] = node.name
            elif earlier:
                found[node.name] = max(earlier, key=self.flow.depth.__getitem__)
        return found

    @cached_property
    def own_weights(self) -> dict[str, int]:
        """For each layer, a bit that stands for its weights."""
        bits: dict[str, int] = {}
        layers = [node.name for node in self.forward if node.name in self.flow.layers]
        return {layer: bits.setdefault(self.flow.weights(layer), 1 << len(bits)) for layer in layers}

    @cached_property
    def _weights(self) -> dict[str, int]:
        found = dict(self.own_weights)
        for node in self.forward * self.flow.sweeps:
            for tensor in self.flow.activations(node):
                found[node.name] = found.get(node.name, 0) | found.get(node_of(tensor), 0)
        return found

    def weights(self, tensors: Iterable[str]) -> int:
        """The bits of all the weights that these tensors use."""
        bits = 0
        for tensor in tensors:
            bits |= self._weights.get(node_of(tensor), 0)
        return bits

    @cached_property
    def noisy(self) -> set[str]:
        """The nodes that follow random numbers or a batch's statistics, as those of a training tower do."""
        return self.following(lambda node: ops.is_random(node.op) or self._uses_batch_statistics(node))

    def _uses_batch_statistics(self, node: Node) -> bool:
        return ops.is_training_batch_norm(node) or (node.name in self.before_layers and self._pools_batch(node))

    def following(self, starts: Callable[[Node], bool]) -> set[str]:
        """The nodes of this kind and those whose values depend on one, but for what lies before an input."""
        found: set[str] = set()
        for node in self.flow.order * self.flow.sweeps:
            is_input = node.name not in self.flow.sources and self.flow.of(node.name)
            if is_input or node.op in ops.SHAPE_READERS:
                continue
            operands = [node_of(tensor) for tensor in data_inputs(node) if tensor not in self.flow.given]
            if starts(node) or not found.isdisjoint(operands):
                found.add(node.name)
        return found

    @cached_property
    def pooled(self) -> set[str]:
        """The nodes that have one value for the whole batch: losses, metrics and statistics."""
        found: set[str] = set()
        for node in self.forward:
            operands = [tensor for tensor in data_inputs(node) if self.flow.of(tensor)]
            is_statistic = [node_of(tensor) in found or self._is_batch_moment(tensor) for tensor in operands]
            if self._pools_batch(node) or (all(is_statistic) and node.name not in self.flow.layers):
                found.add(node.name)
        return found

    def _is_batch_moment(self, tensor: str) -> bool:
        return self.graph[tensor].op in ops.FUSED_BATCH_NORMS and split_port(tensor)[1] > 0

    def _pools_batch(self, node: Node) -> bool:
        if node.op not in REDUCTIONS or not node.inputs or self.graph[node.inputs[0]].op == "Pack":
            return False
        axes = self.graph.value(node.inputs[1]) if len(node.inputs) == 2 else None
        return axes is None or axes.size == 0 or 0 in axes

    @cached_property
    def in_branch(self) -> set[str]:
        """The nodes inside a conditional or a loop, which cannot be fetched."""
        return {name for name, place in find_nesting(self.graph).items() if place.frames or place.branches}

    def fingerprint(self, tensor: str) -> int:
        """Equal for tensors that are computed in the same way from the same weights, whichever inputs they read."""
        return self._fingerprint_in(self._fingerprints, tensor)

    def _fingerprint_in(self, known: dict[str, int], tensor: str) -> int:
        if self.flow.of(tensor) == {tensor}:
            return 0
        name, port = split_port(tensor)
        return known.get(name, 0) + port

    @cached_property
    def _fingerprints(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for node in self.flow.order * self.flow.sweeps:
            operands = tuple(self._fingerprint_in(found, tensor) for tensor in node.inputs)
            if node.op in ops.COPIES and operands:
                found[node.name] = operands[0]
            elif node.op in ops.SHAPE_READERS:
                found[node.name] = hash(node.op)
            elif node.value is not None and node.value.size <= _LARGEST_COMPARED_CONSTANT:
                found[node.name] = hash((node.value.shape, node.value.tobytes()))
            elif not operands:
                found[node.name] = hash(node.name)
            elif node.name not in self.flow.excluded:
                settings = tuple(str(node.attr(key)) for key in _SETTINGS if key in node.attrs)
                found[node.name] = hash((node.op, settings, operands))
        return found

    def common_origin(self, tensors: Iterable[str]) -> tuple[str, frozenset[str]] | None:
        """The latest tensor that all of these are computed from without a layer, and the ops on the way."""
        seen = set(tensors)
        latest_first = sorted((-self.position[node_of(tensor)], tensor) for tensor in seen)
        passed = set()
        while len(latest_first) > 1:
            node = self.graph[heapq.heappop(latest_first)[1]]
            if node.name in self.flow.layers or node.op in ops.EXITS:
                return None
            passed.add(node.op)
            for tensor in set(self.flow.activations(node)) - seen:
                seen.add(tensor)
                heapq.heappush(latest_first, (-self.position[node_of(tensor)], tensor))
        return (latest_first[0][1], frozenset(passed)) if latest_first else None
