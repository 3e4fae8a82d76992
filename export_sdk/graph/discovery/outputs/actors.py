"""Finds actors: networks that learn through a critic, which another optimiser trains on another loss."""

from functools import partial
from itertools import takewhile

from export_sdk.graph import ops
from export_sdk.graph.discovery.gradients import gradient_paths
from export_sdk.graph.discovery.outputs.heads import Head
from export_sdk.graph.discovery.outputs.steps import changes_units, steps_back
from export_sdk.graph.discovery.outputs.traits import REDUCTIONS, Traits
from export_sdk.graph.ir import node_of, reachable

_HANDS_OVER = ops.COPIES | {"ConcatV2"}


def actors(traits: Traits) -> dict[str, Head]:
    """By last layer."""
    flow, layers = traits.flow, traits.own_weights
    losses = [node.name for node in traits.forward if node.op in REDUCTIONS and node.name in traits.pooled]
    bits = {name: 1 << at for at, name in enumerate([*losses, *layers])}
    of_losses = (1 << len(losses)) - 1
    by_variable = gradient_paths(traits.graph, bits)
    paths = {layer: by_variable.get(flow.weights(layer), 0) for layer in layers}
    heads: dict[str, Head] = {}
    for critic in layers:
        own_losses = paths[critic] & of_losses
        for tensor in _handed_to(traits, critic) if own_losses else ():
            actor = traits.last_layer[node_of(tensor)]
            if paths[actor] & bits[critic] and not paths[actor] & own_losses:
                reason = "a network ends there, and learns through a critic that is trained apart"
                heads.setdefault(actor, Head(actor)).add([tensor], reason)
    return heads


def before_critic(traits: Traits, head: Head) -> list[dict[str, str]]:
    """The readings of what a critic is handed: a last change of units may be the network's or the critic's."""
    readings = [head.outputs]
    for tensor in head.outputs:
        steps = takewhile(partial(changes_units, traits), steps_back(traits, tensor))
        readings += [{step.operand: "the network ends there, if the critic changes its units"} for step in steps]
    return readings


def _handed_to(traits: Traits, layer: str) -> list[str]:
    """The activations that a layer reads, before they are joined."""
    graph, flow = traits.graph, traits.flow

    def joined(tensor: str) -> list[str]:
        return flow.activations(graph[tensor]) if graph[tensor].op in _HANDS_OVER else []

    return sorted(tensor for tensor in reachable(flow.activations(graph[layer]), joined) if not joined(tensor))
