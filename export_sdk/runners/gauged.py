"""Runs a graph on TensorFlow, and notes how large its values get."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from export_sdk.graph import ops, tensors
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph
from export_sdk.records import Arrays
from export_sdk.runners.tensorflow import GraphRunError, TensorFlowRunner

# A larger tensor is reduced inside TensorFlow, so that it is freed at once; a smaller one is not worth two more nodes.
_FETCHED_BYTES = 16 * 1024


class GaugedRunner(TensorFlowRunner):
    """`peaks` has the largest magnitude so far of each float result that may be larger than its operands.

    The gauges only read, so the graph's own nodes compute as without them. `run` leaves them out.
    """

    def __init__(self, model: InferenceGraph, unfetchable: Collection[str] = ()) -> None:
        graph, self._stacks = _with_gauges(model, unfetchable)
        self.peaks: dict[str, float] = defaultdict(float)
        self.gauged_runs = 0
        super().__init__(graph)

    def run_gauged(self, feed: Arrays, fetch: Sequence[str] = ()) -> Arrays:
        results = self.run(feed, [*fetch, *self._stacks])
        for stack, owners in self._stacks.items():
            for name, values in zip(owners, results.pop(stack), strict=True):
                self.peaks[name] = max(self.peaks[name], tensors.peak(values))
        self.gauged_runs += 1
        return results

    def run_each(self, feeds: Iterable[Arrays], count: int, fetch: Sequence[str]) -> Iterator[Arrays]:
        for feed in feeds:
            try:
                yield self.run_gauged(feed, fetch)
            except GraphRunError:
                # The fault may be a gauge's.
                yield self.run(feed, fetch)


def _with_gauges(model: InferenceGraph, unfetchable: Collection[str]) -> tuple[Graph, dict[str, list[str]]]:
    """The graph with nodes that stack small tensors and the extremes of large ones, and whose each row is.

    TensorFlow's time grows with the square of the number of fetches, so it gets few.
    """
    graph = model.graph.copy()
    alike: dict[tuple[str, object], list[tuple[str, str]]] = defaultdict(list)
    for node in model.graph:
        kind = model.types.get(node.name)
        if (
            not kind
            or kind.dtype not in ("float32", "float64")
            or node.op in ops.NEVER_GROW
            or node.name in unfetchable
        ):
            continue
        shape = tensors.static(kind.shape)
        if shape and tensors.byte_size(shape, kind.dtype) > _FETCHED_BYTES:
            axes = graph.add_constant(f"{node.name}/axes", np.arange(len(shape), dtype=np.int32))
            for op in ("Max", "Min"):
                extreme = graph.add(f"{node.name}/{op}", op, [node.name, axes], T=np.dtype(kind.dtype))
                alike[kind.dtype, ()].append((extreme, node.name))
        else:
            alike[kind.dtype, node.name if shape is None else shape].append((node.name, node.name))
    stacks = {}
    for (dtype, _), members in alike.items():
        rows, owners = zip(*members, strict=True)
        stacks[graph.add(f"{owners[0]}/stack", "Pack", rows, T=np.dtype(dtype), N=len(rows))] = list(owners)
    return graph, stacks
