"""Which sources of data reach each node of the forward pass, and through how many layers."""

from collections.abc import Collection

from export_sdk.graph import ops
from export_sdk.graph.discovery.switches import switch_candidates
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.loops import has_loop
from export_sdk.graph.shapes.declared import declared_shape

LAYERS = ops.LINEAR | {"Gather", "GatherV2", "ResourceGather", "BlockLSTM", "LSTMBlockCell", "GRUBlockCell"}
_GRADIENTS = ("BroadcastGradientArgs", "Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter")
_BOOKKEEPING = ("Summary", "Save", "Restore", "Enqueue", "Assert", "NoOp", "Dataset", "Stage")


def is_source(graph: Graph, node: Node) -> bool:
    if node.op == "PlaceholderWithDefault":
        return bool(node.inputs) and len(declared_shape(graph, node.name) or ()) >= 2
    return node.op in ops.PLACEHOLDERS or ops.is_reader(node.op)


def _is_training_only(node: Node, trains: bool) -> bool:
    if ops.writes_variable(node.op) or (any(word in node.op for word in _BOOKKEEPING) and not ops.is_reader(node.op)):
        return True
    # TensorFlow itself puts the gradient of `x` under the scope `x_grad`.
    in_gradient_scope = "_grad/" in node.name or node.name.startswith("gradient_tape/")
    return node.op in _GRADIENTS or node.op.endswith("Grad") or (trains and in_gradient_scope)


class Flow:
    """The sources and the depth in layers of each node of the forward pass. `lookups` are gathers but no layers."""

    def __init__(self, graph: Graph, given: Collection[str], lookups: Collection[str] = ()) -> None:
        self.graph = graph
        self.trains = any(ops.is_optimizer_step(n.op) or n.op in _GRADIENTS or n.op.endswith("Grad") for n in graph)
        self.sources: dict[str, frozenset[str]] = {}
        self.depth: dict[str, int] = {}
        self.features: set[str] = set(given)
        self.excluded: set[str] = set()
        self.layers: set[str] = set()
        self._given, self._lookups = given, lookups
        self._switches = {node.name for node in switch_candidates(graph) if _is_scalar_like(graph, node)}
        self._origins: set[str] = set()
        self.order = graph.ordered()
        # A second sweep carries what a loop's body learnt back to its head.
        for _ in range(2 if has_loop(graph) else 1):
            for node in self.order:
                self._visit(node)

    def of(self, tensor: str) -> frozenset[str]:
        if tensor in self._given or node_of(tensor) in self._origins:
            return frozenset([tensor])
        return self.sources.get(node_of(tensor), frozenset())

    def layers_before(self, tensor: str) -> int:
        return 0 if tensor in self._given else self.depth.get(node_of(tensor), 0)

    def _visit(self, node: Node) -> None:
        only_data = node.op in ops.SWITCHES | ops.RESHAPES or node.op.startswith("FakeQuant")
        inputs = node.inputs[:1] if only_data else node.inputs
        depth = max(map(self.layers_before, inputs), default=0)
        follows_given = any(not self.of(tensor).isdisjoint(self._given) for tensor in inputs)
        operands = inputs if node.op.startswith("FakeQuant") else node.inputs
        follows_excluded = any(node_of(tensor) in self.excluded and tensor not in self._given for tensor in operands)
        if is_source(self.graph, node) and not depth and not follows_given:
            self._origins.update({node.name} - self._switches)
        elif follows_excluded or _is_training_only(node, self.trains):
            self.excluded.add(node.name)
        elif node.op not in ops.SHAPE_READERS and (sources := frozenset().union(*map(self.of, inputs))):
            is_layer = node.op in LAYERS and self._has_weights(node)
            self.sources[node.name], self.depth[node.name] = sources, depth + is_layer
            if is_layer:
                self.layers.add(node.name)
                self.features |= sources

    def _has_weights(self, node: Node) -> bool:
        if "Gather" in node.op:
            return not self.of(node.inputs[0]) and node.name not in self._lookups
        return not all(self.of(tensor) for tensor in node.inputs[-2:])


def _is_scalar_like(graph: Graph, node: Node) -> bool:
    return node.op != "Placeholder" or declared_shape(graph, node.name) in ((), None)


def flow_of(graph: Graph, given: Collection[str]) -> Flow:
    """A table that is read after the last layer, as a CRF's loss reads one by label, is no embedding."""
    flow = Flow(graph, given)
    gathers = {name for name in flow.layers if "Gather" in graph[name].op}
    late = gathers - graph.upstream(flow.layers - gathers, controls=False)
    return Flow(graph, given, late) if late and flow.layers - gathers and flow.trains else flow
