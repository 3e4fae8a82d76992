"""Weighs the heads of a training graph: the graph settles its outputs, or leaves several readings open."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from export_sdk.graph import ops
from export_sdk.graph.discovery.outputs.actors import actors, before_critic
from export_sdk.graph.discovery.outputs.followers import Followers
from export_sdk.graph.discovery.outputs.heads import Head, outputs_of, settle, sources_of
from export_sdk.graph.discovery.outputs.meetings import LOSS_OPS, Meeting, find_meetings, side_inputs
from export_sdk.graph.discovery.outputs.predictions import (
    embedding_behind,
    generated,
    last_layers,
    network_end,
    predicting_heads,
)
from export_sdk.graph.discovery.outputs.steps import is_scalar
from export_sdk.graph.discovery.outputs.towers import choose_towers
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import Node, node_of

Outputs = Mapping[str, str]


@dataclass(frozen=True)
class Discovery:
    """The `readings` of a graph, best first: each a set of outputs with their reasons.

    Where there is a `doubt` the user has to choose, and otherwise the first is `chosen`. `evidence` is what speaks for
    it besides the reasons, and `passed_over` are the other tensors that were considered. `seeds` are random
    tensors that have to become inputs.
    """

    readings: Sequence[Outputs] = ()
    doubt: str = ""
    evidence: Sequence[str] = ()
    passed_over: Outputs = field(default_factory=dict)
    seeds: Sequence[str] = ()

    @property
    def chosen(self) -> list[str]:
        return list(self.readings[0]) if self.readings and not self.doubt else []

    @property
    def ranked(self) -> dict[str, str]:
        """The outputs of every reading."""
        return {tensor: reason for outputs in self.readings for tensor, reason in outputs.items()}

    def with_doubt(self, doubt: str, first: Sequence[Outputs] = (), last: Sequence[Outputs] = ()) -> "Discovery":
        """The same, with more readings; as it is, if they add none."""
        distinct: dict[frozenset[str], Outputs] = {}
        for outputs in filter(None, (*first, *self.readings, *last)):
            distinct.setdefault(frozenset(outputs), outputs)
        if len(distinct) <= max(len(self.readings), 1):
            return replace(self, readings=list(distinct.values()))
        return replace(self, readings=list(distinct.values()), doubt=self.doubt or doubt)


def weigh_training_graph(traits: Traits, known: frozenset[str], inputs: Collection[str]) -> Discovery:
    """`known` are the sources that are surely no labels, and `inputs` those that the user named."""
    without = _weigh(traits, known, inputs)
    sides = side_inputs(traits, known)
    if not sides or all(_is_of_the_loss(traits, source, meeting) for source, meeting in sides.items()):
        return without
    with_sides = _weigh(traits, known.union(sides), inputs)
    marks = [max(map(traits.mark, one.ranked), default=0) for one in (without, with_sides)]
    masks_logits = all(_masks_logits(traits, source, meeting) for source, meeting in sides.items())
    if masks_logits and marks[1] >= marks[0]:
        return with_sides
    doubt = "A fed tensor shapes the prediction on its way to the loss, and may belong to either."
    best, other = (with_sides, without) if marks[1] > marks[0] else (without, with_sides)
    return best.with_doubt(doubt, last=other.readings)


def _is_of_the_loss(traits: Traits, source: str, meeting: Meeting) -> bool:
    """A fed temperature, or the action whose value is trained."""
    readers = _readers(traits, source)
    is_temperature = meeting.use != "values" and is_scalar(traits, source)
    return is_temperature or any(reader.op == "OneHot" for reader in readers)


def _masks_logits(traits: Traits, source: str, meeting: Meeting) -> bool:
    readers = _readers(traits, source)
    is_elementwise = any(reader.op in ops.SELECTS | {"Mul", "Sub", "Cast"} for reader in readers)
    return meeting.node.op in LOSS_OPS and is_elementwise


def _readers(traits: Traits, source: str) -> list[Node]:
    return [node for node in traits.flow.readers[node_of(source)] if source in node.inputs]


def _weigh(traits: Traits, known: frozenset[str], inputs: Collection[str]) -> Discovery:
    meetings = find_meetings(traits, known)
    generators = actors(traits) | generated(traits)
    heads = predicting_heads(traits, meetings) or dict(generators)
    unsupervised = [head for layer, head in generators.items() if layer not in heads]
    critics = _critics(traits, heads)
    heads |= {layer: network_end(traits, layer, known) for layer in _unclaimed(traits, heads) if layer not in critics}
    followers = Followers(traits, meetings, known)
    followers.add_to(heads, critics)
    for head in (*heads.values(), *generators.values()):
        settle(traits, head)
    fitting = [head for head in heads.values() if not inputs or not traits.flow.of(head.layer).isdisjoint(inputs)]
    towers = choose_towers(traits, [head for head in fitting if head.outputs and traits.flow.of(head.layer) <= known])
    if not towers.kept:
        return Discovery()
    passed_over = {tensor: reason for head in towers.kept for tensor, reason in head.near.items()} | towers.dropped
    discovery = replace(_by_network(traits, towers.kept), passed_over=passed_over)
    discovery = replace(discovery, evidence=[*filter(None, [towers.evidence]), *_on_weights(traits, towers.kept)])

    if not any(head.meets_target for head in heads.values()) and not _is_embedding(heads, towers.kept):
        readings = [head.outputs for head in towers.kept]
        return replace(discovery, readings=readings, doubt="No label shows what the graph predicts.")
    doubt = "A network hands its result to a critic, and meets no label itself."
    discovery = discovery.with_doubt(doubt, first=[one for head in unsupervised for one in before_critic(traits, head)])
    embeddings = list(filter(None, (embedding_behind(traits, head, known) for head in towers.kept)))
    for head in embeddings:
        settle(traits, head)
    doubt = "The loss compares embeddings, so the model may be the embedding or the comparison."
    discovery = discovery.with_doubt(doubt, first=[head.outputs for head in embeddings])
    doubt = "A tensor that no loss reads follows from the prediction, but cannot simply be exported with it."
    return discovery.with_doubt(doubt, last=[{tensor: reason} for tensor, reason in followers.apart.items()])


def _critics(traits: Traits, heads: Mapping[str, Head]) -> set[str]:
    """The last layers of networks that judge a prediction and real data alike, and so are part of the loss."""
    judging = traits.graph.downstream(layer for layer, head in heads.items() if head.meets_target)
    layers = {layer: traits.own_weights[layer] for layer in last_layers(traits) if layer in traits.flow.in_loss}
    on_predictions = {bit for layer, bit in layers.items() if layer in judging}
    on_real_data = {bit for layer, bit in layers.items() if layer not in judging}
    critics = on_predictions & on_real_data
    used = traits.weights(outputs_of(heads.values()))
    return {layer for layer, bit in layers.items() if bit in critics and not bit & used}


def _unclaimed(traits: Traits, heads: Mapping[str, Head]) -> list[str]:
    """The last layers that the loss trains, although no output so far uses their weights."""
    flow, used = traits.flow, traits.weights(outputs_of(heads.values()))
    in_loss = flow.in_loss if flow.trains else traits.graph.upstream(traits.pooled, controls=False)
    return [layer for layer in last_layers(traits) if layer in in_loss and not traits.own_weights[layer] & used]


def _is_embedding(heads: Mapping[str, Head], kept: Sequence[Head]) -> bool:
    """Whether the loss only holds equal towers against each other, as a triplet loss does."""
    return len(kept) == 1 and len(heads) > 1


def _by_network(traits: Traits, heads: Sequence[Head]) -> Discovery:
    networks: list[list[Head]] = []
    for head in heads:
        home = next((network for network in networks if _belong_together(traits, head, network[0])), None)
        if home is None:
            networks.append([head])
        else:
            home.append(head)
    # A trained network that meets no target is a student, or a tower for testing.
    networks.sort(key=lambda network: (not _is_trained(traits, network[0]), network[0].meets_target))
    readings = [outputs_of(network) for network in networks]
    if len(readings) == 1:
        return Discovery(readings)
    return Discovery([*readings, outputs_of(heads)], "The graph holds several networks.")


def _is_trained(traits: Traits, head: Head) -> bool:
    return traits.flow.weights(head.layer) in traits.flow.trained


def _belong_together(traits: Traits, one: Head, other: Head) -> bool:
    """A head that meets no target goes with another only if it shares layers with it, and needs no further input."""
    ours, theirs = sources_of(traits, one.outputs), sources_of(traits, other.outputs)
    if all(head.meets_target and head.layer in traits.flow.in_loss for head in (one, other)):
        return not ours.isdisjoint(theirs)
    return ours <= theirs and bool(traits.weights(one.outputs) & traits.weights(other.outputs))


def _on_weights(traits: Traits, heads: Sequence[Head]) -> list[str]:
    """What the optimiser's work says of the choice."""
    flow = traits.flow
    trained = {bit for layer, bit in traits.own_weights.items() if flow.weights(layer) in flow.trained}
    used = traits.weights(outputs_of(heads))
    count = sum(bool(bit & used) for bit in trained)
    evidence = [f"the outputs use {count} of the {len(trained)} layers that the optimiser trains"] if trained else []
    if any(flow.graph[name].op in ops.LINEAR for name in flow.not_layers):
        evidence.append("layers that are not trained and only serve a loss or a metric are left out")
    return evidence
