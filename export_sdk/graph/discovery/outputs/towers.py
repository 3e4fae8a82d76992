"""Chooses among towers: copies of a network that share their weights, one for training and one for testing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from export_sdk.graph import ops
from export_sdk.graph.discovery.outputs.heads import Head, outputs_of, sources_of
from export_sdk.graph.discovery.outputs.shards import find_shards
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import node_of


@dataclass(frozen=True)
class Towers:
    """The heads that are `kept`, and the outputs of the others with the reason against each."""

    kept: Sequence[Head]
    dropped: dict[str, str]
    evidence: str


def choose_towers(traits: Traits, heads: Sequence[Head]) -> Towers:
    twins = defaultdict(list)
    for head in heads:
        twins[traits.weights([head.layer]), traits.flow.depth[head.layer]].append(head)
    splits = set(map(node_of, find_shards(traits))) - set(map(node_of, traits.flow.given))
    for_training = traits.noisy | traits.following(lambda node: node.name in splits)
    noisy = {head.layer for head in heads if for_training.issuperset(map(node_of, head.outputs))}
    against: dict[str, str] = {}
    evidence = ""
    for towers in twins.values():
        clean = [head for head in towers if head.layer not in noisy]
        if clean and len(clean) < len(towers):
            evidence = "a tower without dropout, noise or batch statistics shares the weights of the training tower"
            # An auxiliary head goes with its tower.
            of_training = [head for head in heads if head.layer in noisy and head.meets_target]
            others = [head for head in of_training if _shares_layers(traits, head, towers, noisy)]
            for head in (*others, *(head for head in towers if head.layer in noisy)):
                against[head.layer] = "it belongs to the training tower"
    copies = defaultdict(list)
    for head in heads:
        if head.layer not in against:
            copies[traits.fingerprint(head.layer)].append(head)
    equals = [towers for towers in copies.values() if len(towers) > 1]
    for head in _spare_copies(traits, equals):
        evidence = evidence or "the other towers do the same with the same weights"
        against[head.layer] = "another tower does the same"
    dropped = {tensor: against[head.layer] for head in heads if head.layer in against for tensor in head.outputs}
    kept = [_without_noisy_end(traits, head) for head in heads if head.layer not in against]
    return Towers(kept, dropped, evidence)


def _without_noisy_end(traits: Traits, head: Head) -> Head:
    """Towers may part after the last layer."""
    clean = {tensor: reason for tensor, reason in head.outputs.items() if node_of(tensor) not in traits.noisy}
    has_test_end = any(node_of(tensor) not in traits.flow.in_loss for tensor in clean)
    return replace(head, outputs=clean) if has_test_end else head


def _shares_layers(traits: Traits, head: Head, towers: Sequence[Head], noisy: set[str]) -> bool:
    training = outputs_of(tower for tower in towers if tower.layer in noisy)
    is_alike = traits.weights(head.outputs) & traits.weights(training)
    return bool(is_alike) and sources_of(traits, head.outputs) <= sources_of(traits, training)


def _spare_copies(traits: Traits, equals: Sequence[Sequence[Head]]) -> list[Head]:
    """All but the best of each set of equal heads. Heads of one tower stay together."""
    flow, spare = traits.flow, []
    taken: set[frozenset[str]] = set()

    def merit(head: Head) -> tuple[bool, bool, int, bool, int]:
        is_fed = all(traits.graph[source].op in ops.PLACEHOLDERS for source in flow.of(head.layer))
        mark = max(map(traits.mark, head.outputs))
        is_for_testing = head.layer not in flow.in_loss or not head.meets_target
        return flow.of(head.layer) in taken, is_fed, mark, is_for_testing, len(head.outputs)

    for towers in equals:
        best = max(towers, key=merit)
        taken.add(flow.of(best.layer))
        values = set(map(traits.fingerprint, best.outputs))
        for head in towers:
            # A tower that goes on in its own way is no copy.
            is_copy = head.meets_target or not values.isdisjoint(map(traits.fingerprint, head.outputs))
            if head is not best and is_copy:
                spare.append(head)
    return spare
