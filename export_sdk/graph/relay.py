"""Cuts an NPU part of very many nodes into parts that follow each other, where the fewest tensors cross."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from export_sdk import limits
from export_sdk.graph.ir import Graph, node_of
from export_sdk.graph.partition import Partition, Stretch


def in_relay(graph: Graph, split: Partition, work: Mapping[str, int]) -> Partition:
    stretches: list[Stretch] = []
    for stretch in split.stretches:
        if stretch.runs_on == "host" or len(stretch.nodes) <= limits.WHOLE_NODES:
            stretches.append(stretch)
            continue
        pieces = list(_pieces(graph, stretch.nodes))
        weights = [sum(work.get(name, 0) for name in piece) for piece in pieces]
        weights = weights if any(weights) else list(map(len, pieces))
        shares = (stretch.share * weight / sum(weights) for weight in weights)
        stretches += [Stretch("npu", piece, share) for piece, share in zip(pieces, shares, strict=True)]
    return Partition(tuple(stretches), split.reasons)


def _pieces(graph: Graph, nodes: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    crossing, start, most = _crossing(graph, nodes), 0, limits.PART_NODES
    while len(nodes) - start > most:
        # The last of the narrowest places, and one that leaves the next part enough to do.
        places = range(min(start + most, len(nodes) - most // 4), start + most // 4, -1)
        stop = min(places, key=crossing.__getitem__)
        yield nodes[start:stop]
        start = stop
    yield nodes[start:]


def _crossing(graph: Graph, nodes: Sequence[str]) -> list[int]:
    """For each position, the number of tensors that are made before it and read from it on."""
    positions = {name: position for position, name in enumerate(nodes)}
    last_read = {tensor: positions[name] for name in nodes for tensor in graph[name].inputs}
    changes = np.zeros(len(nodes) + 1, int)
    for tensor, last in last_read.items():
        if node_of(tensor) in positions:
            changes[positions[node_of(tensor)] + 1] += 1
            changes[last + 1] -= 1
    return changes.cumsum().tolist()
