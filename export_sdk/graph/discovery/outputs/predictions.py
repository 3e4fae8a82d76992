"""Finds what a training graph predicts: the tensors that meet a target, and the ends of the networks that meet none."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from export_sdk.graph import ops
from export_sdk.graph.discovery.gradients import is_gradient
from export_sdk.graph.discovery.outputs.boundary import find_boundary
from export_sdk.graph.discovery.outputs.heads import Head
from export_sdk.graph.discovery.outputs.meetings import LOSS_OPS, Meeting, is_measured
from export_sdk.graph.discovery.outputs.steps import AFFINE, SELECTIONS, SQUASHES, Step, changes_units, steps_back
from export_sdk.graph.discovery.outputs.traits import REDUCTIONS, Traits
from export_sdk.graph.ir import Node, node_of, reachable

_PRODUCTS = frozenset({"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"})
OF_ERRORS = frozenset({"Square", "Abs", "SquaredDifference", "Log", "LogSoftmax", "Neg", "Softplus"})
_BEFORE_FIXED_LAYERS = "the trained layers end there, and fixed ones may be the loss's"


def predicting_heads(traits: Traits, meetings: Sequence[Meeting]) -> dict[str, Head]:
    """By last layer, those of the loss first."""
    heads: dict[str, Head] = {}
    wholes = _taken_apart(traits, meetings)
    for meeting in sorted(meetings, key=lambda meeting: (meeting.is_metric, _is_sum(meeting))):
        layer = traits.last_layer[node_of(meeting.prediction)]
        if traits.shape(meeting.prediction) == () or (_is_sum(meeting) and layer in heads):
            continue
        head = heads.setdefault(layer, Head(layer))
        head.meets_target |= bool(meeting.labels) or not any(map(traits.flow.layers_before, meeting.targets))
        boundary = find_boundary(traits, meeting, wholes)
        if meeting.is_metric:
            reason = "a metric holds it against the target"
        elif len(boundary.likely) > 1:
            reason = "it feeds the loss, which may begin before or after it"
        else:
            reason = "it feeds the loss, and is no label"
        head.add(boundary.likely, reason)
        head.pass_over(boundary.unlikely, "it lies between the last layer and the loss")
    for head in heads.values():
        head.add(_before_fixed_layers(traits, head), _BEFORE_FIXED_LAYERS)
    for layer, embeddings in _embeddings_with_margin(traits, meetings).items():
        heads.get(layer, Head(layer)).add(embeddings, "it is the embedding that a loss with a margin trains")
    return heads


def _is_sum(meeting: Meeting) -> bool:
    """As in a Dice loss's divisor, whose prediction meets the label in a product too."""
    return meeting.node.op in ops.ADDS and not meeting.is_error


def _before_fixed_layers(traits: Traits, head: Head) -> list[str]:
    """Fixed layers between the trained ones and the loss are the model's last, or a judge of its output."""
    flow = traits.flow
    fixed = [name for name in flow.not_layers if traits.last_layer.get(name) == head.layer and name in flow.in_loss]
    used = traits.graph.upstream(head.outputs, controls=False) if fixed else set()
    fixed = [name for name in fixed if name in used and traits.graph[name].op in ops.LINEAR]
    if not fixed:
        return []
    operand = flow.activations(traits.graph[min(fixed, key=traits.position.__getitem__)])[0]
    prepared = takewhile(partial(_prepares_for_judge, traits), steps_back(traits, operand))
    return [operand, *(step.operand for step in prepared)][-1:]


def _prepares_for_judge(traits: Traits, step: Step) -> bool:
    return step.op in ops.RESHAPES or changes_units(traits, step)


def _taken_apart(traits: Traits, meetings: Sequence[Meeting]) -> set[str]:
    """The tensors of which different parts meet targets."""
    parts = defaultdict(set)
    for prediction in {meeting.prediction for meeting in meetings}:
        for step in steps_back(traits, prediction):
            if step.op in SELECTIONS:
                parts[step.operand].add(step.tensor)
    return {whole for whole, tensors in parts.items() if len(tensors) > 1}


def last_layers(traits: Traits) -> list[str]:
    """The layers that no other layer follows."""
    layers = traits.flow.layers - traits.before_layers
    return [node.name for node in traits.forward if node.name in layers]


def network_end(traits: Traits, layer: str, known: Collection[str]) -> Head:
    """Where no target shows the way: the last tensor before this layer's result is pooled or held against another."""
    flow = traits.flow

    def continues(node: Node) -> bool:
        if node.name not in flow.sources or node.name not in flow.in_loss or node.name in traits.pooled:
            return False
        heads = {traits.last_layer[node_of(tensor)] for tensor in flow.activations(node)} - traits.before_layers
        return heads <= {layer} and flow.sources[node.name].issubset(known) and not compares_samples(traits, node)

    region = reachable([layer], lambda name: (node.name for node in flow.readers[name] if continues(node)))
    readers = (node for name in region for node in flow.readers[name] if node.name not in region)
    exits = [node for node in readers if _computes_loss(traits, node)]
    origin = traits.common_origin(one for node in exits for one in flow.activations(node) if node_of(one) in region)
    last = origin[0] if origin else _end_of_chain(traits, layer)
    starts = _possible_ends(traits, last, all(node.name in traits.pooled for node in exits))
    meeting = Meeting(traits.graph[layer], layer, (), frozenset(), "logits", is_error=False, is_metric=False)
    head = Head(layer)
    for start in starts:
        boundary = find_boundary(traits, replace(meeting, prediction=start))
        head.add(boundary.likely, "a network that the loss trains ends there")
        head.pass_over(boundary.unlikely, "it lies between the last layer and the loss")
    head.add(_before_fixed_layers(traits, head), _BEFORE_FIXED_LAYERS)
    return head


def _computes_loss(traits: Traits, node: Node) -> bool:
    """The loss of a differential equation goes on after a gradient, outside the forward pass."""
    flow = traits.flow
    follows_gradient = node.name in flow.excluded and not is_gradient(node)
    return node.name in flow.in_loss and (node.name in flow.sources or follows_gradient)


def _end_of_chain(traits: Traits, layer: str) -> str:
    """Where the loss reads no value of a layer, but only a derivative: the last tensor before its readers part."""
    flow, last = traits.flow, layer
    while True:
        readers = {node.name for node in flow.readers[last] if node.name in flow.sources} - traits.pooled
        following = readers.pop() if len(readers) == 1 else last
        if traits.position[following] <= traits.position[last] or flow.of(following) != flow.of(layer):
            return last
        last = following


def _possible_ends(traits: Traits, last: str, is_pooled: bool) -> list[str]:
    """What is summed without meeting anything holds the loss's own formula; what meets another network may not."""
    steps = steps_back(traits, last)
    formula = [step for step in steps if step.op in OF_ERRORS or step.inner & {"Log", "Log1p"}]
    if is_pooled and formula:
        return [formula[-1].operand]
    may_be_for_loss = steps and steps[0].op in SQUASHES | ops.RESHAPES and not traits.mark(last)
    return [steps[0].operand, last] if may_be_for_loss else [last]


def compares_samples(traits: Traits, node: Node) -> bool:
    """Whether this holds embeddings against each other: those of twin networks, or those within one batch."""
    operands = traits.flow.activations(node)
    if len(operands) != 2:
        return False
    first, second = (traits.last_layer[node_of(tensor)] for tensor in operands)
    if first != second:
        are_twins = traits.own_weights[first] == traits.own_weights[second]
        return are_twins and traits.flow.of(operands[0]) != traits.flow.of(operands[1])
    if node.op in _PRODUCTS:
        return True
    is_distance = node.op == "SquaredDifference" or (node.op == "Sub" and is_measured(traits, node))
    is_centring = any(traits.graph[traits.graph.origin(tensor, ops.COPIES)].op in REDUCTIONS for tensor in operands)
    return is_distance and not is_centring


def embedding_behind(traits: Traits, head: Head, known: Collection[str]) -> Head | None:
    """The embedding, where this head's outputs are distances or likenesses between embeddings."""
    flow, graph = traits.flow, traits.graph

    def earlier(name: str) -> list[str]:
        return [] if name in flow.layers else [node_of(tensor) for tensor in flow.activations(graph[name])]

    tail = reachable(map(node_of, head.outputs), earlier) - traits.before_layers
    is_compared = any(compares_samples(traits, graph[name]) for name in tail - flow.layers)
    return network_end(traits, head.layer, known) if is_compared else None


def _embeddings_with_margin(traits: Traits, meetings: Sequence[Meeting]) -> dict[str, list[str]]:
    """Where the label shifts the logits, as ArcFace's margin does, the last layer only serves to train its input."""
    graph, flow = traits.graph, traits.flow
    losses = [node for node in traits.forward if node.op in LOSS_OPS]
    labels = frozenset().union(*(flow.of(node.inputs[1]) for node in losses if len(node.inputs) > 1))
    before_losses = graph.upstream((node.inputs[0] for node in losses), controls=False)
    shifts = [meeting for meeting in meetings if meeting.node.op in AFFINE | ops.SELECTS]
    shifted = [one.prediction for one in shifts if one.labels & labels and one.node.name in before_losses]
    layers = (traits.last_layer[node_of(tensor)] for tensor in shifted)
    return {layer: flow.activations(graph[layer]) for layer in layers}


def generated(traits: Traits) -> dict[str, Head]:
    """What one network hands to another that also reads raw data, as a generator does to its critic."""
    flow = traits.flow
    on_raw_data = {bit for layer, bit in traits.own_weights.items() if flow.depth[layer] == 1 and layer in flow.in_loss}
    heads: dict[str, Head] = {}
    for layer, bit in traits.own_weights.items():
        operands = flow.activations(traits.graph[layer])
        # A recurrent cell reads raw data and its own results.
        if bit not in on_raw_data or not operands or traits.weights(operands) & bit:
            continue
        steps = steps_back(traits, operands[0])
        own = [step.tensor for step in steps if not _prepares_for_critic(traits, step.node)]
        tensor = own[0] if own else steps[-1].operand if steps else operands[0]
        head = heads.setdefault(traits.last_layer[node_of(tensor)], Head(traits.last_layer[node_of(tensor)]))
        head.add([tensor], "a network ends there, and a critic reads it")
        head.pass_over((step.tensor for step in steps), "it lies between a network and its critic")
    return heads


def _prepares_for_critic(traits: Traits, node: Node) -> bool:
    others = [tensor for tensor in node.inputs if not traits.flow.layers_before(tensor)]
    adds_noise = any(node_of(tensor) in traits.noisy for tensor in others)
    return adds_noise or node.op in ops.COPIES | {"ConcatV2"}
