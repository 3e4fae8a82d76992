"""Finds shards: the parts of a batch that a graph hands to equal towers, to train on several devices."""

from collections import defaultdict

from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import Node

CUTS = ("Split", "SplitV", "Slice", "StridedSlice")


def find_shards(traits: Traits) -> dict[str, str]:
    """Each shard that a layer reads, with the batch that it is one of several parts of."""
    flow, graph = traits.flow, traits.graph
    read = (tensor for node in traits.forward if node.name in traits.before_layers for tensor in node.inputs)
    operands = (tensor for layer in traits.own_weights for tensor in graph[layer].inputs)
    parts = defaultdict(list)
    for tensor in dict.fromkeys([*read, *operands]):
        is_raw = flow.of(tensor) and not flow.layers_before(tensor)
        if is_raw and (batch := _batch_of(traits, graph[tensor])):
            parts[batch].append(tensor)
    return {shard: batch for batch, shards in parts.items() if len(shards) > 1 for shard in shards}


def _batch_of(traits: Traits, node: Node) -> str | None:
    """The tensor that this node cuts along its first axis, and along no other."""
    graph = traits.graph
    if node.op in ("Split", "SplitV") and len(node.inputs) > 1:
        axis, batch = node.inputs[:2] if node.op == "Split" else (node.inputs[-1], node.inputs[0])
        value = graph.value(axis)
        return batch if value is not None and not value.any() else None
    if node.op not in CUTS or len(node.inputs) < 3:
        return None
    before, after = traits.shape(node.inputs[0]), traits.shape(node.name)
    keeps_samples = before and after and before[1:] == after[1:]
    return node.inputs[0] if keeps_samples and _slices_rows(traits, node) else None


def _slices_rows(traits: Traits, node: Node) -> bool:
    if node.op == "Slice":
        begin, size = map(traits.graph.value, node.inputs[1:3])
        return begin is None or size is None or bool(begin[:1].any() or (size[:1] != -1).any())
    takes_all = node.attr("begin_mask", 0) & node.attr("end_mask", 0) | node.attr("ellipsis_mask", 0)
    return not takes_all & 1
