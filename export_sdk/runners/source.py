"""Runs the source model as the reference: TensorFlow restores its weights, and its switches are fed."""

from collections.abc import Sequence

import numpy as np

from export_sdk.feeds.pixels import preprocessed
from export_sdk.graph import ops
from export_sdk.graph.inference import BakedBatch
from export_sdk.graph.ir import Graph, placeholder, tensor_name, type_attr, types_attr
from export_sdk.graph.loops import has_loop
from export_sdk.records import Arrays
from export_sdk.runners.base import Runner
from export_sdk.runners.channels_first import runnable_on_cpu
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.sources.checkpoint.bindings import read_bound
from export_sdk.sources.checkpoint.reader import Checkpoint
from export_sdk.training.reference import SourceGraph


def other_sample(value: np.ndarray, variant: int) -> np.ndarray:
    """Different data of the same shape and range. Variant 0 is the sample itself."""
    return np.roll(value.ravel()[::-1], variant).reshape(value.shape) if variant else value


def _assigned(graph: Graph, name: str, value: str) -> str:
    """The op that gives this value to the variable."""
    variable, dtype = graph[name], type_attr(graph[name].attr("dtype"))
    # Handles with one shared name, or with none, would be one variable.
    graph.put(variable.with_attrs(shared_name=f"variable_{len(graph)}", container=None))
    if variable.op == "VarHandleOp":
        return graph.add(f"{name}/load", "AssignVariableOp", [name, value], dtype=dtype)
    return graph.add(f"{name}/load", "Assign", [name, value], T=dtype)


class SourceRunner(Runner):
    """The source as a runner at the export's batch, whatever batch training baked into it.

    The rest of a baked batch is filled with other data, so a result that depends on it cannot pass.
    """

    def __init__(self, source: SourceGraph) -> None:
        self._source = source
        self._has_loop = has_loop(source.graph) or bool(source.graph.functions)
        graph = runnable_on_cpu(source.graph)
        variables = [node.name for node in graph if node.op in ops.VARIABLES]
        self._switches = {name: value for name, value in source.fed.items() if name in graph and name not in variables}
        given: Arrays = {}
        values = self._restored(graph, variables)
        values |= {name: self._given(graph, name, given) for name in variables if name not in values}
        self._loads = {name: _assigned(graph, name, values[name]) for name in variables}
        self._runner = TensorFlowRunner(graph)
        if self._loads:
            self._runner.execute(list(self._loads.values()), given)
        self._starts = {name: value for name, value in given.items() if any(value is v for v in source.fed.values())}

    def reset(self) -> None:
        """The variables that are fed get those values again."""
        self._runner.execute([load for name, load in self._loads.items() if name in self._source.fed], self._starts)

    def _restored(self, graph: Graph, variables: Sequence[str]) -> dict[str, str]:
        """The tensor for each variable that TensorFlow reads from the checkpoint. One op reads them all."""
        weights = self._source.weights
        stored = [name for name in variables if name not in self._source.fed]
        if not stored or not isinstance(weights, Checkpoint):
            return {}
        bindings = [self._source.bindings[name] for name in stored]
        keys, parts = [one.key.encode() for one in bindings], [one.part.encode() for one in bindings]
        texts = (weights.pattern.encode(), keys, parts)
        operands = [graph.add_constant(f"{stored[0]}/stored", np.array(text, object)) for text in texts]
        dtypes = [graph[name].attr("dtype") for name in stored]
        restore = graph.add(f"{stored[0]}/restore", "RestoreV2", operands, dtypes=types_attr(dtypes))
        return {name: tensor_name(restore, port) for port, name in enumerate(stored)}

    def _given(self, graph: Graph, name: str, given: Arrays) -> str:
        """A placeholder for the variable's value, which is put into `given`."""
        weights = self._source.weights
        value = graph.put(placeholder(graph.free_name(f"{name}/value"), graph[name].attr("dtype"), None))
        if weights is None or name in self._source.fed:
            given[value] = self._source.fed[name]
        else:
            given[value] = read_bound(weights, self._source.bindings[name])
        return value

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        return self.run_beside(feed, fetch, 0 if self._source.shares_statistics else 1)

    def run_beside(self, feed: Arrays, fetch: Sequence[str], variant: int) -> Arrays:
        """Run with the rest of a baked batch filled from this variant of `other_sample`."""
        batch, feed = self._source.batch, preprocessed(feed, self._source.pixel_inputs)
        if batch is None:
            return self._compute({**self._switches, **feed}, fetch)
        parts = []
        for start in range(0, batch.wanted, batch.size):
            rows = min(batch.size, batch.wanted - start)
            filled = {name: self._filled(batch, name, value, start, rows, variant) for name, value in feed.items()}
            parts.append((rows, self._compute({**self._switches, **filled}, fetch)))
        return {name: self._joined(batch, name, [(rows, part[name]) for rows, part in parts]) for name in fetch}

    def _compute(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        """One run, at the source's own batch."""
        return self._runner.run(feed, fetch)

    def _filled(
        self, batch: BakedBatch, name: str, value: np.ndarray, start: int, rows: int, variant: int
    ) -> np.ndarray:
        if name not in batch.axes:
            return value
        axis = batch.axes[name]
        own = np.split(value, batch.wanted, axis)[start : start + rows]
        others = [other_sample(own[at % rows], variant and variant + at) for at in range(batch.size - rows)]
        return np.concatenate([*own, *others], axis)

    def _joined(self, batch: BakedBatch, name: str, parts: list[tuple[int, np.ndarray]]) -> np.ndarray:
        first = parts[0][1]
        # After a loop, shapes are known only once it has run.
        looks_batched = self._has_loop and first.ndim and len(first) % batch.size == 0
        axis = batch.axes.get(name, 0 if looks_batched else None)
        if axis is None or first.ndim <= axis:
            return first
        kept = [value.take(range(value.shape[axis] * rows // batch.size), axis) for rows, value in parts]
        return np.concatenate(kept, axis)

    def close(self) -> None:
        self._runner.close()
