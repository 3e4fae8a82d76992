"""Which sources of data reach each node of the forward pass, and through how many layers."""

from collections.abc import Collection
from copy import copy
from functools import cached_property

from export_sdk.graph import ops
from export_sdk.graph.discovery.gradients import feeding_the_loss, is_gradient, trained_variables
from export_sdk.graph.discovery.switches import switch_candidates
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.loops import has_loop
from export_sdk.graph.shapes.declared import declared_shape

LAYERS = ops.LINEAR | {"Gather", "GatherV2", "ResourceGather", "BlockLSTM", "LSTMBlockCell", "GRUBlockCell"}
_FIRST_IS_DATA = ops.SWITCHES | ops.RESHAPES
_BOOKKEEPING = ("Summary", "Save", "Restore", "Enqueue", "Assert", "NoOp", "Dataset", "Stage")


def is_source(graph: Graph, node: Node) -> bool:
    if node.op == "PlaceholderWithDefault":
        return bool(node.inputs) and len(declared_shape(graph, node.name) or ()) >= 2
    return node.op in ops.PLACEHOLDERS or ops.is_reader(node.op)


def data_inputs(node: Node) -> tuple[str, ...]:
    """Without a Switch's condition, a Reshape's shape and a FakeQuant's range."""
    only_first = node.op in _FIRST_IS_DATA or node.op.startswith("FakeQuant")
    return node.inputs[:1] if only_first else node.inputs


def _is_training_only(node: Node, trains: bool) -> bool:
    if ops.writes_variable(node.op) or (any(word in node.op for word in _BOOKKEEPING) and not ops.is_reader(node.op)):
        return True
    return is_gradient(node, trains)


class Flow:
    """The sources and the depth in layers of each node of the forward pass. `not_layers` do not count as layers."""

    def __init__(self, graph: Graph, given: Collection[str], not_layers: Collection[str] = ()) -> None:
        self.graph = graph
        self.trains = any(ops.is_optimizer_step(node.op) or is_gradient(node, by_scope=False) for node in graph)
        self.sources: dict[str, frozenset[str]] = {}
        self.depth: dict[str, int] = {}
        self.features: set[str] = set(given)
        self.excluded: set[str] = set()
        self.layers: set[str] = set()
        self.given, self.not_layers = given, not_layers
        self._switches = {node.name for node in switch_candidates(graph) if _is_scalar_like(graph, node)}
        self._origins: set[str] = set()
        self.order = graph.ordered()
        # A second sweep carries what a loop's body learnt back to its head.
        self.sweeps = 2 if has_loop(graph) else 1
        for node in self.order * self.sweeps:
            self._visit(node)
        # A loop after another loop is reached a sweep later.
        while any(map(self._is_unreached_head, self.order)):
            self.sweeps += 1
            for node in self.order:
                self._visit(node)

    def _is_unreached_head(self, node: Node) -> bool:
        if node.op not in ops.MERGES or node.name in self.sources or node.name in self.excluded:
            return False
        return any(map(self.of, node.inputs))

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        return self.graph.consumers()

    @cached_property
    def trained(self) -> set[str]:
        """The variables that the optimiser changes."""
        return trained_variables(self.graph)

    @cached_property
    def in_loss(self) -> Collection[str]:
        """The nodes that the trained loss needs; all, where the graph does not show which those are."""
        return feeding_the_loss(self.graph) or self.graph.nodes

    @cached_property
    def stored(self) -> dict[str, str]:
        """For each node that is computed from variables and no data, one of them: a trained one where there is one."""
        found: dict[str, str] = {}
        for node in self.order:
            if node.op in ops.VARIABLES:
                found[node.name] = node.name
            elif not self.of(node.name) and node.name not in self.excluded and node.op not in ops.SHAPE_READERS:
                inputs = node.inputs[:1] if node.op in ops.SWITCHES else node.inputs
                if behind := [found[name] for name in map(node_of, inputs) if name in found]:
                    found[node.name] = max(behind, key=self.trained.__contains__)
        return found

    def with_labels(self, labels: Collection[str]) -> "Flow":
        """The same flow, in which these sources are no features although layers read them."""
        flow = copy(self)
        flow.features = self.features.difference(labels)
        return flow

    def weights(self, layer: str) -> str:
        """The variable or constant that this layer applies."""
        operands = [node_of(tensor) for tensor in self.graph[layer].inputs if not self.of(tensor)]
        variables = [self.stored[name] for name in operands if name in self.stored]
        if variables:
            return max(variables, key=self.trained.__contains__)
        return self.graph.origin(operands[-1], ops.READS) if operands else layer

    def activations(self, node: Node) -> list[str]:
        """The operands whose values come from a layer."""
        return [tensor for tensor in data_inputs(node) if self.layers_before(tensor)]

    def of(self, tensor: str) -> frozenset[str]:
        if tensor in self.given or node_of(tensor) in self._origins:
            return frozenset([tensor])
        return self.sources.get(node_of(tensor), frozenset())

    def layers_before(self, tensor: str) -> int:
        return 0 if tensor in self.given else self.depth.get(node_of(tensor), 0)

    def _visit(self, node: Node) -> None:
        inputs = data_inputs(node)
        depth = max(map(self.layers_before, inputs), default=0)
        follows_given = any(not self.of(tensor).isdisjoint(self.given) for tensor in inputs)
        operands = node.inputs if node.op in ops.RESHAPES else inputs
        follows_excluded = any(node_of(tensor) in self.excluded and tensor not in self.given for tensor in operands)
        if is_source(self.graph, node) and not depth and not follows_given:
            self._origins.update({node.name} - self._switches)
        elif follows_excluded or _is_training_only(node, self.trains):
            self.excluded.add(node.name)
        elif node.op not in ops.SHAPE_READERS and (sources := frozenset().union(*map(self.of, inputs))):
            is_layer = node.op in LAYERS and node.name not in self.not_layers and self._has_weights(node)
            self.sources[node.name], self.depth[node.name] = sources, depth + is_layer
            if is_layer:
                self.layers.add(node.name)
                self.features |= sources

    def _has_weights(self, node: Node) -> bool:
        if "Gather" in node.op:
            return not self.of(node.inputs[0])
        return not all(self.of(tensor) for tensor in node.inputs[-2:])


def _is_scalar_like(graph: Graph, node: Node) -> bool:
    return node.op != "Placeholder" or declared_shape(graph, node.name) in ((), None)


def flow_of(graph: Graph, given: Collection[str]) -> Flow:
    """The flow in which the tables and the fixed networks that a loss uses are no layers."""
    flow = Flow(graph, given)
    if not flow.trains:
        return flow
    fixed = _fixed_layers(flow)
    not_layers = fixed | _late_lookups(flow, fixed)
    return Flow(graph, given, not_layers) if not_layers and flow.layers - not_layers else flow


def _late_lookups(flow: Flow, fixed: set[str]) -> set[str]:
    """A table that is read after the last layer, as a CRF's loss reads one by label, is no embedding."""
    gathers = {name for name in flow.layers if "Gather" in flow.graph[name].op}
    others = flow.layers - gathers - fixed
    return gathers - flow.graph.upstream(others, controls=False) if others else set()


def _fixed_layers(flow: Flow) -> set[str]:
    """Layers after which nothing learns, and which serve a loss or a metric: a teacher, a perceptual loss, SSIM."""
    learners = [
        name
        for name in flow.sources
        if any(flow.stored.get(node_of(tensor)) in flow.trained for tensor in flow.graph[name].inputs)
    ]
    if not learners:
        return set()
    fixed = {name: flow.weights(name) for name in flow.layers - flow.graph.upstream(learners, controls=False)}
    of_the_loss = {weights for name, weights in fixed.items() if name in flow.in_loss}
    return {name for name, weights in fixed.items() if weights in of_the_loss or weights not in flow.stored}
