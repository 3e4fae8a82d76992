"""Finds a model's inputs and outputs from its structure, without TensorFlow.

A feature is a source of data that reaches a layer with weights; any other source is a label. The outputs of a
training graph are what meets a label on the way to the loss, and what follows from that. Those of an inference graph
are where it ends.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from export_sdk.graph import ops
from export_sdk.graph.discovery.flow import LAYERS, Flow, flow_of, is_source
from export_sdk.graph.discovery.outputs.devices import find_devices
from export_sdk.graph.discovery.outputs.followers import detection_counts, unread_ends
from export_sdk.graph.discovery.outputs.heads import sources_of
from export_sdk.graph.discovery.outputs.meetings import LOSS_OPS, added_inputs, fed_targets, find_meetings
from export_sdk.graph.discovery.outputs.predictions import OF_ERRORS
from export_sdk.graph.discovery.outputs.readings import Discovery, weigh_training_graph
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import Graph, Node, node_of, reachable


def find_inputs(graph: Graph, outputs: Sequence[str], given: Collection[str] = ()) -> list[str]:
    """The placeholders and readers that the outputs need besides `given`. Training switches are among them."""

    def is_input(tensor: str) -> bool:
        node = graph[tensor]
        return is_source(graph, node) and not (ops.calls_python(node.op) and _lies_in_model(graph, node, given))

    needed = reachable(outputs, lambda tensor: () if tensor in given or is_input(tensor) else graph[tensor].inputs)
    found = [tensor for tensor in needed if tensor not in given and is_input(tensor)]
    position = {name: index for index, name in enumerate(graph.nodes)}
    return sorted(found, key=lambda tensor: (position[node_of(tensor)], tensor))


def _lies_in_model(graph: Graph, node: Node, given: Collection[str]) -> bool:
    before = reachable(node.inputs, lambda tensor: graph[tensor].inputs)
    return any(graph[tensor].op in LAYERS or tensor in given or node_of(tensor) in given for tensor in before)


def find_outputs(graph: Graph, inputs: Collection[str] = (), collected: Collection[str] = ()) -> Discovery:
    """`inputs` are tensors that the user has already named, and `collected` those in the graph's collections."""
    traits = Traits(flow_of(graph, inputs), collected)
    if traits.flow.trains and (seeds := _random_seeds(traits)):
        drawn = _discover(Traits(flow_of(graph, [*inputs, *seeds]), collected), inputs)
        return replace(drawn, doubt="A trained network reads nothing but random numbers.", seeds=seeds)
    discovery = _discover(traits, inputs)
    return _of_one_tower(traits, discovery.ranked, inputs) or discovery


def _of_one_tower(traits: Traits, candidates: Collection[str], inputs: Collection[str]) -> Discovery | None:
    """Where the candidates come from equal towers that each read a shard of the batch."""
    devices = find_devices(traits, candidates)
    if not devices:
        return None
    unsplit = [tensor for tensor in inputs if any(tensor in devices.traits.flow.of(one) for one in candidates)]
    discovery = _discover(devices.traits, unsplit)
    readings = [devices.on_one_tower(outputs) for outputs in discovery.readings]
    return replace(discovery, readings=readings) if any(map(devices.have_equal_towers, readings)) else None


def _discover(traits: Traits, inputs: Collection[str]) -> Discovery:
    discovery = _with_and_without_labels(traits, inputs)
    # An export refuses an input that its outputs do not need, so such a reading would lead nowhere.
    fitting = [outputs for outputs in discovery.readings if sources_of(traits, outputs).issuperset(inputs)]
    if len(fitting) in (0, len(discovery.readings)):
        return discovery
    if len(fitting) > 1:
        return replace(discovery, readings=fitting)
    return replace(discovery, readings=fitting, doubt="", evidence=["no other choice reads all the given inputs"])


def _with_and_without_labels(traits: Traits, inputs: Collection[str]) -> Discovery:
    """A layer may read a label only to help the training, as the decoder of a capsule network does."""
    weigh = weigh_training_graph if traits.flow.trains else _without_gradients
    known = added_inputs(traits).union(traits.flow.features)
    discovery = weigh(traits, known, inputs)
    needed = [sources_of(traits, outputs) for outputs in discovery.readings]
    labels = frozenset.intersection(fed_targets(traits), *needed).difference(inputs)
    if not needed or not labels:
        return discovery
    labelled = Traits(traits.flow.with_labels(labels), traits.collected, traits.as_written)
    without = weigh(labelled, known - labels, inputs)
    readings = [outputs for outputs in without.readings if sources_of(traits, outputs).isdisjoint(labels)]
    doubt = "A layer reads the target of another head, so that may be a label or an input."
    return discovery.with_doubt(doubt, first=readings)


def _without_gradients(traits: Traits, known: frozenset[str], inputs: Collection[str]) -> Discovery:
    """An inference graph, or a training graph that was frozen or saved without its optimiser."""
    meetings = find_meetings(traits, known)
    pooling = traits.graph.upstream(traits.pooled, controls=False) if meetings else set()
    pooled = [meeting for meeting in meetings if meeting.node.name in pooling or meeting.node.op in LOSS_OPS]
    if any(meeting.labels - known or meeting.node.op in LOSS_OPS for meeting in pooled):
        return weigh_training_graph(traits, known, inputs)
    ends = _inference_ends(traits.flow, inputs)
    has_label = any(one.is_error and not one.is_metric and one.labels - known for one in meetings)
    if not pooled and not has_label and not _ends_in_loss(traits, ends.ranked):
        return ends
    doubt = "The graph ends in an error, which may be a loss or the model's own score."
    return ends.with_doubt(doubt, first=weigh_training_graph(traits, known, inputs).readings)


def _ends_in_loss(traits: Traits, ends: Collection[str]) -> bool:
    """Whether an end is one number for the batch, and sums squares or logarithms."""
    scalars = [name for name in ends if name in traits.pooled and not traits.shape(name)]
    tail = traits.graph.upstream(scalars, controls=False) - traits.before_layers if scalars else set()
    return any(traits.graph[name].op in OF_ERRORS and traits.flow.layers_before(name) for name in tail)


def _inference_ends(flow: Flow, inputs: Collection[str]) -> Discovery:
    ends = dict.fromkeys(unread_ends(flow, inputs), "nothing reads it")
    if not ends:
        return Discovery()
    if frozenset.intersection(*map(flow.of, ends)):
        counts = dict.fromkeys(detection_counts(flow), "nothing reads it")
        return Discovery([ends | counts], evidence=["the graph has no loss"])
    by_sources: dict[frozenset[str], dict[str, str]] = {}
    for tensor, reason in ends.items():
        by_sources.setdefault(flow.of(tensor), {})[tensor] = reason
    return Discovery([*by_sources.values(), ends], "The graph holds several networks.")


def _random_seeds(traits: Traits) -> list[str]:
    """The random tensors that trained layers read instead of data, as a GAN's generator may."""
    flow, graph = traits.flow, traits.graph
    idle = [node for node in flow.order if node.op in ops.LINEAR and node.name not in flow.sources]
    trained = [
        node.name
        for node in idle
        if node.name not in flow.excluded and node.name in flow.in_loss and flow.weights(node.name) in flow.trained
    ]
    seeds = []
    after_layers = graph.downstream(trained)
    for node in map(graph.__getitem__, trained):
        operands = [tensor for tensor in node.inputs if tensor not in flow.stored and tensor not in after_layers]
        seeds += [tensor for tensor in operands if tensor in traits.noisy]
    return [tensor for tensor in dict.fromkeys(seeds) if tensor not in flow.given]
