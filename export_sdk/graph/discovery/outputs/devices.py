"""Equal towers that each train on a shard of the batch: for inference, one of them reads the whole batch.

x -> scale -> split -> tower -> concat -> softmax     becomes     x -> scale -> tower -> softmax
                    -> tower ->
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from export_sdk.graph.cut import bypass
from export_sdk.graph.discovery.flow import flow_of
from export_sdk.graph.discovery.outputs.shards import CUTS, find_shards
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.records import Shape


@dataclass(frozen=True)
class WholeBatch:
    """How a tower comes to read it. Each of the `shards` gives way to its batch, and each of the `joins` to one part.

    `rows` has a tower's share of each input of a fixed size, since that is the size that the tower was built for.
    """

    shards: Mapping[str, str] = field(default_factory=dict)
    joins: Mapping[str, str] = field(default_factory=dict)
    rows: Mapping[str, int] = field(default_factory=dict)

    @property
    def tensors(self) -> list[str]:
        return [*self.shards, *self.shards.values(), *self.joins, *self.joins.values()]

    def fitted(self, tensor: str, shape: Shape | None) -> Shape | None:
        """An input's declared shape, with a tower's share of its rows."""
        return (self.rows[tensor], *shape[1:]) if shape and tensor in self.rows else shape


class Devices:
    """The towers on these `shards`. In `traits` the shards are inputs, and a join copies its first tower's result."""

    def __init__(self, whole: Traits, shards: Mapping[str, str]) -> None:
        self._whole, self._shards = whole, shards
        given = [*whole.flow.given, *shards]
        self.traits = Traits(flow_of(whole.graph, given), whole.collected)
        self._joins = {node.name: node.inputs[0] for node in self.traits.forward if self._is_join(node)}
        if self._joins:
            self.traits = Traits(flow_of(self._without_joins(), given), whole.collected, whole.graph)
        self._twins: dict[int, dict[frozenset[str], str]] = defaultdict(dict)
        for node in self.traits.forward:
            self._twins[self.traits.fingerprint(node.name)].setdefault(self._tower(node.name), node.name)

    def on_one_tower(self, outputs: Mapping[str, str]) -> dict[str, str]:
        """The same outputs, each from the same tower where that one computes it."""
        twins = {tensor: self._twins[self.traits.fingerprint(node_of(tensor))] for tensor in outputs}
        home = self._tower(min(outputs, key=lambda tensor: len(twins[tensor])))
        moved: dict[str, str] = {}
        for tensor, reason in outputs.items():
            name = node_of(tensor)
            twin = name if self._tower(tensor) == home else twins[tensor].get(home, name)
            moved.setdefault(twin + tensor.removeprefix(name), reason)
        return moved

    def have_equal_towers(self, outputs: Collection[str]) -> bool:
        """Not where an output relates shards to each other, as pairs or time steps."""
        sharded = list(filter(self._tower, outputs))
        return bool(sharded) and all(map(self._is_of_equal_tower, sharded))

    def whole_batch(self, outputs: Collection[str]) -> WholeBatch | None:
        sharded = list(filter(self._tower, outputs))
        if not self.have_equal_towers(outputs) or self._lists_towers(sharded) or self._need_all_rows(sharded):
            return None
        used = self.traits.graph.upstream(sharded, controls=False)
        shards = {shard: self._shards[shard] for tensor in sharded for shard in sorted(self._tower(tensor))}
        joins = {name: part for name, part in self._joins.items() if name in used}
        return WholeBatch(shards, joins, self._rows(shards))

    def _without_joins(self) -> Graph:
        graph = bypass(self._whole.graph, self._joins)
        for join in self._joins:
            # Unread, the other towers would pass for ones that were built for testing.
            graph.add(f"{join}/others", "NoOp", self._whole.graph[join].inputs[1:-1])
        return graph

    def _tower(self, tensor: str) -> frozenset[str]:
        return self.traits.flow.of(tensor).intersection(self._shards)

    def _siblings(self, tower: frozenset[str]) -> set[str]:
        """All the shards of the batches that a tower reads."""
        batches = {self._shards[shard] for shard in tower}
        return {shard for shard, batch in self._shards.items() if batch in batches}

    def _is_single(self, tower: frozenset[str]) -> bool:
        return len({self._shards[shard] for shard in tower}) == len(tower) > 0

    def _is_join(self, node: Node) -> bool:
        axis = self.traits.graph.value(node.inputs[-1]) if node.op == "ConcatV2" else None
        if axis is None or axis.any():
            return False
        parts = node.inputs[:-1]
        towers = [self._tower(part) for part in parts]
        are_equal = len(set(map(self.traits.fingerprint, parts))) == 1 and all(map(self._is_single, towers))
        return are_equal and sorted(shard for tower in towers for shard in tower) == sorted(self._siblings(towers[0]))

    def _is_of_equal_tower(self, tensor: str) -> bool:
        """Whether it reads one shard of a batch, and its last layer is computed from every other shard too."""
        tower, layer = self._tower(tensor), self.traits.last_layer.get(node_of(tensor))
        if not layer or not self._is_single(tower):
            return False
        return self._siblings(tower) == set().union(*self._twins[self.traits.fingerprint(layer)])

    def _lists_towers(self, outputs: Collection[str]) -> bool:
        """Who names the same output of several towers wants the parts."""
        values = {(self.traits.fingerprint(tensor), self._tower(tensor)) for tensor in outputs}
        return len(values) > len({fingerprint for fingerprint, _ in values})

    def _need_all_rows(self, outputs: Collection[str]) -> bool:
        """Whether a reshape after the join may hold the batch's fixed size. The graph is then right as it is."""
        graph = self.traits.graph
        joined = graph.downstream(self._joins)
        is_reshaped = any(graph[name].op == "Reshape" for name in graph.upstream(outputs, controls=False) & joined)
        is_fixed = all(self._first_size(self._shards[shard]) for tensor in outputs for shard in self._tower(tensor))
        return is_reshaped and is_fixed and joined.issuperset(map(node_of, outputs))

    def _rows(self, shards: Mapping[str, str]) -> dict[str, int]:
        rows: dict[str, int] = {}
        for shard, batch in shards.items():
            inputs = [one for one in self._whole.flow.of(batch) if self._first_size(one) == self._first_size(batch)]
            if (share := self._first_size(shard)) and self._first_size(batch):
                rows |= dict.fromkeys(inputs, share)
        return rows

    def _first_size(self, tensor: str) -> int | None:
        shape = self._whole.shape(tensor)
        return shape[0] if shape else None


def find_devices(traits: Traits, outputs: Collection[str]) -> Devices | None:
    """Where these outputs of a training graph are computed from shards."""
    given = traits.flow.given
    shards = find_shards(traits) if traits.flow.trains else {}
    if not shards or not shards.keys().isdisjoint(given):
        return None
    used = traits.graph.upstream(outputs, stop=given, controls=False)
    return None if used.isdisjoint(map(node_of, shards)) else Devices(traits, shards)


def find_whole_batch(graph: Graph, inputs: Collection[str], outputs: Collection[str]) -> WholeBatch | None:
    """`inputs` are the tensors that are known to be fed."""
    used = graph.upstream(outputs, stop=inputs, controls=False)
    if not any(graph[name].op in CUTS for name in used):
        return None
    devices = find_devices(Traits(flow_of(graph, inputs)), outputs)
    return devices.whole_batch(outputs) if devices else None
