"""Finds a model's inputs and outputs from its structure, without TensorFlow.

A feature is a source of data that reaches a layer with weights; any other source is a label. The outputs of a
training graph are what meets a label on the way to the loss. Those of an inference graph are where it ends.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.declared import declared_shape
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.switches import switch_candidates
from export_sdk.graph.tensors import static

_LAYERS = ops.LINEAR | {"Gather", "GatherV2", "ResourceGather", "BlockLSTM", "LSTMBlockCell", "GRUBlockCell"}
_LOSSES = ("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "CTCLoss", "CTCLossV2")
_METRICS = ("ArgMax", "InTopK", "InTopKV2", "TopKV2", "Round", "Equal", "Greater", "GreaterEqual", "Less")
_GRADIENTS = ("BroadcastGradientArgs", "Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter")
_BOOKKEEPING = ("Summary", "Save", "Restore", "Enqueue", "Assert", "NoOp", "Dataset", "Stage")


@dataclass(frozen=True)
class Candidate:
    tensor: str
    reason: str


@dataclass(frozen=True)
class Discovery:
    """`chosen` is empty where the graph does not decide; `ranked` has every likely output, best first."""

    chosen: tuple[Candidate, ...]
    ranked: tuple[Candidate, ...]


def _is_source(graph: Graph, node: Node) -> bool:
    if node.op == "PlaceholderWithDefault":
        return bool(node.inputs) and len(declared_shape(graph, node.name) or ()) >= 2
    return node.op in ops.PLACEHOLDERS or ops.is_reader(node.op)


def find_inputs(graph: Graph, outputs: Sequence[str], given: Collection[str] = ()) -> list[Candidate]:
    """The placeholders and readers that the outputs need besides `given`. Training switches are among them."""
    found: set[str] = set()
    seen: set[str] = set()
    pending = list(outputs)
    while pending:
        tensor = pending.pop()
        node = graph[tensor]
        if tensor in given:
            continue
        if _is_source(graph, node) and not (ops.calls_python(node.op) and _follows_layer(graph, node)):
            found.add(tensor)
        elif node.name not in seen:
            seen.add(node.name)
            pending += node.inputs
    position = {name: index for index, name in enumerate(graph.nodes)}
    return [
        Candidate(tensor, "a placeholder" if graph[tensor].op in ops.PLACEHOLDERS else "where the input pipeline ends")
        for tensor in sorted(found, key=lambda tensor: (position[node_of(tensor)], tensor))
    ]


def _follows_layer(graph: Graph, node: Node) -> bool:
    return any(graph[name].op in _LAYERS for name in graph.upstream(node.inputs, controls=False))


def _is_training_only(node: Node, trains: bool) -> bool:
    if ops.writes_variable(node.op) or (any(word in node.op for word in _BOOKKEEPING) and not ops.is_reader(node.op)):
        return True
    # TensorFlow itself puts the gradient of `x` under the scope `x_grad`.
    in_gradient_scope = "_grad/" in node.name or node.name.startswith("gradient_tape/")
    return node.op in _GRADIENTS or node.op.endswith("Grad") or (trains and in_gradient_scope)


class _Flow:
    """Which sources each node of the forward pass depends on, and whether a layer lies between."""

    def __init__(self, graph: Graph, given: Collection[str]) -> None:
        self.graph = graph
        self.trains = any(ops.is_optimizer_step(n.op) or n.op in _GRADIENTS or n.op.endswith("Grad") for n in graph)
        self.sources: dict[str, frozenset[str]] = {}
        self.depth: dict[str, int] = {}
        self.features: set[str] = set(given)
        self.excluded: set[str] = set()
        self.layers: set[str] = set()
        self._given = given
        self._switches = {node.name for node in switch_candidates(graph) if _is_scalar_like(graph, node)}
        self._origins: set[str] = set()
        self.order = graph.ordered()
        # A second sweep carries what a loop's body learnt back to its head.
        for _ in range(2 if ops.has_loop(graph) else 1):
            for node in self.order:
                self._visit(node)

    def of(self, tensor: str) -> frozenset[str]:
        if tensor in self._given or node_of(tensor) in self._origins:
            return frozenset([tensor])
        return self.sources.get(node_of(tensor), frozenset())

    def layers_before(self, tensor: str) -> int:
        return 0 if tensor in self._given else self.depth.get(node_of(tensor), 0)

    def _visit(self, node: Node) -> None:
        inputs = node.inputs[:1] if node.op in ops.SWITCHES | ops.RESHAPES else node.inputs
        depth = max(map(self.layers_before, inputs), default=0)
        if _is_source(self.graph, node) and not depth:
            self._origins.update({node.name} - self._switches)
        elif _is_training_only(node, self.trains) or any(
            node_of(t) in self.excluded and t not in self._given for t in node.inputs
        ):
            self.excluded.add(node.name)
        elif node.op not in ops.SHAPE_READERS and (sources := frozenset().union(*map(self.of, inputs))):
            is_layer = node.op in _LAYERS and self._has_weights(node)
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


def find_outputs(graph: Graph, inputs: Collection[str] = ()) -> Discovery:
    """`inputs` are tensors that the user has already named."""
    flow = _Flow(graph, inputs)
    readers = graph.consumers()
    predictions = _predictions(flow, readers)
    ends = [
        node.name
        for node in flow.order
        if node.name in flow.sources
        and flow.sources[node.name] <= flow.features | (set() if predictions else flow.sources[node.name])
        and all("Summary" in reader.op for reader in readers[node.name])
        and not (node.op == "Identity" and graph[node.inputs[0]].op in ops.SWITCHES)
        and node.op not in ops.SWITCHES | {"Exit", "NextIteration"}
        and node.attr("T") != "string"
    ]
    if any(flow.depth[name] for name in ends):
        ends = [name for name in ends if flow.depth[name]]
    if inputs:
        predictions = [c for c in predictions if not flow.of(c.tensor).isdisjoint(inputs)]
        ends = [name for name in ends if not flow.of(name).isdisjoint(inputs)]
    others = [Candidate(name, "nothing reads it") for name in sorted(ends, key=lambda name: -flow.depth[name])]
    likely = predictions or ([] if flow.trains else others)
    # Copies of a network with inputs of their own, such as towers, are a choice that only the user can make.
    shared = frozenset.intersection(*(flow.of(candidate.tensor) for candidate in likely)) if likely else None
    ranked = [*predictions, *(other for other in others if all(other.tensor != c.tensor for c in predictions))]
    return Discovery(tuple(likely) if shared else (), tuple(ranked))


def _predictions(flow: _Flow, readers: dict[str, list[Node]]) -> list[Candidate]:
    graph = flow.graph
    before_layers = graph.upstream(flow.layers, controls=False)
    from_loss: dict[str, None] = {}
    from_metric: dict[str, None] = {}
    side_inputs: set[str] = set()
    for node in flow.order:
        if node.name not in flow.sources or node.name in before_layers:
            continue
        known = flow.features | side_inputs
        predicted = [tensor for tensor in node.inputs if flow.layers_before(tensor) and flow.of(tensor) <= known]
        targets = [tensor for tensor in node.inputs if flow.of(tensor) and not flow.layers_before(tensor)]
        if not predicted or not (targets or node.op in _LOSSES):
            continue
        labelled = any(not flow.of(tensor) <= known for tensor in targets)
        if labelled and node.op in ops.ADDS | {"ConcatV2"} and declared_shape(graph, node.name) != ():
            side_inputs.update(*map(flow.of, targets))
        elif node.op in _LOSSES or ((labelled or _is_error(node, readers, flow.trains)) and _is_reduced(node, readers)):
            tensor, is_metric = _before_loss(flow, predicted[0])
            (from_metric if is_metric or node.op in _METRICS else from_loss)[tensor] = None
    flow.features |= side_inputs
    found = list(from_loss or from_metric)
    # A loss on the logits and another on their softmax are one prediction.
    same = ("Softmax", "Sigmoid", "Identity")
    found = [t for t in found if graph[t].op not in same or graph[t].inputs[0] not in found]
    return [Candidate(tensor, "it feeds the loss, and is no label") for tensor in found]


def _is_error(node: Node, readers: dict[str, list[Node]], trains: bool) -> bool:
    """Whether this measures a prediction against the model's own input, as an autoencoder's loss does."""
    measured = any(reader.op in ("Square", "Abs", "Pow", "L2Loss") for reader in readers[node.name])
    return trains and (node.op == "SquaredDifference" or (node.op == "Sub" and measured))


def _is_reduced(node: Node, readers: dict[str, list[Node]]) -> bool:
    seen: set[str] = set()
    pending = [node]
    while pending:
        current = pending.pop()
        if current.op in ("Mean", "Sum", "L2Loss"):
            return True
        pending += [reader for reader in readers[current.name] if reader.name not in seen]
        seen.update(reader.name for reader in readers[current.name])
    return False


def _flattens_for_loss(graph: Graph, reshape: Node) -> bool:
    """Whether the Reshape is one that TensorFlow's losses add, or one that merges the batch with other axes."""
    before, after = declared_shape(graph, reshape.inputs[0]), declared_shape(graph, reshape.name)
    if graph[reshape.inputs[1]].op in ("ConcatV2", "Concat") and (after is None or len(after) == 2):
        return True
    if not before or not after or len(after) > 2:
        return False
    sizes = [static(shape[1:]) for shape in (before, after)]
    return sizes[1] is not None and (sizes[0] is None or math.prod(sizes[0]) != math.prod(sizes[1]))


def _before_loss(flow: _Flow, tensor: str) -> tuple[str, bool]:
    """Step back over what belongs to the loss: logarithms with their clipping, flattening, and a metric's argmax."""
    graph, in_logarithm, is_metric = flow.graph, False, False
    while True:
        node = graph[tensor]
        operands = [operand for operand in node.inputs if flow.layers_before(operand) and flow.of(operand)]
        guards = in_logarithm and node.op in ops.ADDS | {"Sub", "Maximum", "Minimum", "ClipByValue"}
        if in_logarithm and node.op in ops.DIVISIONS and graph[node.inputs[1]].op == "Sum":
            guards, operands = True, operands[:1]
        guards = guards and not any(ops.variable_behind(graph, operand) for operand in node.inputs)
        flattens = node.op == "Reshape" and _flattens_for_loss(graph, node)
        if len(operands) != 1 or not (guards or flattens or node.op in ("Log", "Log1p", "Neg", "Cast", *_METRICS)):
            return tensor, is_metric
        in_logarithm = in_logarithm or node.op.startswith("Log")
        is_metric = is_metric or node.op in _METRICS
        tensor = operands[0]
