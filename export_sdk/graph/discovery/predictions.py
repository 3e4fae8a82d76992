"""Finds what a training graph predicts: the tensors that meet a label on the way to the loss."""

import math
from collections.abc import Iterable

from export_sdk.graph import ops
from export_sdk.graph.discovery.flow import Flow
from export_sdk.graph.ir import Graph, Node, node_of, reachable
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import static

_LOSSES = ("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "CTCLoss", "CTCLossV2")
_METRICS = ("ArgMax", "InTopK", "InTopKV2", "TopKV2", "Round", "Equal", "Greater", "GreaterEqual", "Less")
_SQUASHES = ("Softmax", "Sigmoid")
_ACTIVATIONS = (ops.UNARY - {"Neg", "Log", "Exp", "Abs", "Square"}) | {"Identity", "Softmax"}
_LAYER_TAILS = _ACTIVATIONS | ops.ADDS | ops.FUSED_BATCH_NORMS | {"BiasAdd"}
_POWERS_AND_LOGS = ("Log", "Log1p", "Pow", "Square")


def find_predictions(flow: Flow, readers: dict[str, list[Node]]) -> list[str]:
    graph = flow.graph
    before_layers = graph.upstream(flow.layers, controls=False)
    reduced = graph.upstream((node.name for node in graph if node.op in ("Mean", "Sum", "L2Loss")), controls=False)
    from_loss: dict[str, None] = {}
    from_metric: dict[str, None] = {}
    # What shapes the logits without being their label, such as a mask, is an input.
    losses = [node for node in flow.order if node.op in _LOSSES[:2] and node.name in flow.sources]
    side_inputs = {source for node in losses for source in flow.of(node.inputs[0])}
    side_inputs -= {source for node in losses for source in flow.of(node.inputs[-1])}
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
        elif node.op in _LOSSES or ((labelled or _is_error(node, readers, flow.trains)) and node.name in reduced):
            tensor, is_metric = _before_loss(flow, predicted[0])
            (from_metric if is_metric or node.op in _METRICS else from_loss)[tensor] = None
    flow.features |= side_inputs
    # Predictions that one layer gives, such as logits and their softmax or a detector's decoded slices, are one.
    by_layer: dict[frozenset[str], list[str]] = {}
    for tensor in from_loss or from_metric:
        by_layer.setdefault(frozenset(_head(flow, tensor) & flow.layers), []).append(tensor)
    found = [_common_origin(flow, tensors) for tensors in by_layer.values()]
    return [tensor for tensor in dict.fromkeys(found) if declared_shape(graph, tensor) != ()]


def _head(flow: Flow, tensor: str) -> set[str]:
    """The nodes from the last layers to this tensor."""

    def earlier(name: str) -> Iterable[str]:
        return map(node_of, flow.graph[name].inputs) if flow.layers_before(name) and name not in flow.layers else ()

    return set(filter(flow.layers_before, reachable([node_of(tensor)], earlier)))


def _common_origin(flow: Flow, tensors: list[str]) -> str:
    if len(tensors) == 1:
        return tensors[0]
    shared = set.intersection(*(_head(flow, tensor) for tensor in tensors))
    last = next(node for node in reversed(flow.order) if node.name in shared)
    split_operand = {"Split": -1, "SplitV": 0, "Unpack": 0}.get(last.op)
    whole = last.name if split_operand is None else last.inputs[split_operand]
    return _before_loss(flow, whole)[0]


def network_ends(flow: Flow, readers: dict[str, list[Node]]) -> list[str]:
    """Where no label shows the way: what a generator hands to a critic, then the activations of the last layers."""
    graph = flow.graph

    def weights(layer: Node) -> set[str]:
        return {graph.origin(tensor, ops.READS) for tensor in layer.inputs if not flow.of(tensor)}

    layers = [node for node in flow.order if node.name in flow.layers]
    on_raw_data = {name for layer in layers if flow.depth[layer.name] == 1 for name in weights(layer)}
    critics = [layer for layer in layers if flow.depth[layer.name] > 1 and weights(layer) & on_raw_data]
    ends = [tensor for layer in critics for tensor in layer.inputs if flow.layers_before(tensor)]
    followed = graph.upstream((tensor for layer in layers for tensor in layer.inputs), controls=False)
    for node in (layer for layer in layers if layer.name not in followed):
        while tails := [
            r for r in readers[node.name] if r.op in _LAYER_TAILS and flow.of(r.name) == flow.of(node.name)
        ]:
            node = tails[0]
        ends.append(node.name)
    return list(dict.fromkeys(ends))


def _is_error(node: Node, readers: dict[str, list[Node]], trains: bool) -> bool:
    """Whether this measures a prediction against the model's own input, as an autoencoder's loss does."""
    measured = any(reader.op in ("Square", "Abs", "Pow", "L2Loss") for reader in readers[node.name])
    return trains and (node.op == "SquaredDifference" or (node.op == "Sub" and measured))


def _flattens_for_loss(graph: Graph, reshape: Node) -> bool:
    """Whether the Reshape is one that TensorFlow's losses add, or one that merges the batch with other axes."""
    before, after = declared_shape(graph, reshape.inputs[0]), declared_shape(graph, reshape.name)
    if graph[reshape.inputs[1]].op in ("ConcatV2", "Concat") and (after is None or len(after) == 2):
        return True
    if not before or not after or len(after) > 2:
        return False
    sizes = [static(shape[1:]) for shape in (before, after)]
    return sizes[1] is not None and (sizes[0] is None or math.prod(sizes[0]) != math.prod(sizes[1]))


def _before_loss(flow: Flow, tensor: str) -> tuple[str, bool]:
    """Step back over the loss's own logarithms, powers, offsets and flattening, and over a metric's argmax."""
    graph, in_formula, is_metric = flow.graph, False, False
    while True:
        node = graph[tensor]
        operands = [operand for operand in node.inputs if flow.layers_before(operand) and flow.of(operand)]
        guards = in_formula and node.op in ops.ADDS | {"Sub", "Maximum", "Minimum", "ClipByValue"}
        if in_formula and node.op in ops.DIVISIONS and graph[node.inputs[1]].op == "Sum":
            guards, operands = True, operands[:1]
        guards = guards and not any(ops.variable_behind(graph, operand) for operand in node.inputs)
        flattens = node.op == "Reshape" and (_flattens_for_loss(graph, node) or graph[node.inputs[0]].op in _SQUASHES)
        is_of_loss = guards or flattens or node.op in (*_POWERS_AND_LOGS, "Neg", "Cast", *_METRICS)
        if len(operands) != 1 or not is_of_loss:
            return tensor, is_metric
        in_formula = in_formula or node.op in _POWERS_AND_LOGS
        is_metric = is_metric or node.op in _METRICS
        tensor = operands[0]
