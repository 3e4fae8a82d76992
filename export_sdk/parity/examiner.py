"""The hops of one model, and the layer to blame when one goes wrong."""

import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import node_of
from export_sdk.parity.layers import Runnable, explain
from export_sdk.parity.verdict import Mark, judge
from export_sdk.records import Arrays, Hop
from export_sdk.runners.base import Runner
from export_sdk.runners.onnx import tensor_names
from export_sdk.runners.worker_errors import WorkerCrash, WorkerRefusal, WorkerTimeout


@dataclass(frozen=True)
class Examiner:
    """A model with its samples and the source's outputs for them, against which its other forms are judged."""

    model: InferenceGraph
    samples: Samples
    expected: Samples

    def hop(self, name: str, runner: Runner, mark: Mark) -> Hop:
        outputs = [output.name for output in self.model.outputs]
        return self.judge(name, (runner.run(sample, outputs) for sample in self.samples), mark)

    def judge(self, name: str, actual: Iterable[Arrays], mark: Mark) -> Hop:
        labels, random = self.samples.labels, self.samples.random
        return judge(name, self.expected, actual, mark, slices=self.model.slices, labels=labels, random_samples=random)

    def explained(self, hop: Hop, runner: Runner, path: Path, mark: Mark) -> Hop:
        """The failed hop with its first divergence. `runner` runs the ONNX file at `path`."""
        from export_sdk.runners.tensorflow import TensorFlowRunner

        graph = self.model.graph
        with TensorFlowRunner(graph) as reference:
            return explain(
                hop, Runnable(graph, reference), Runnable(graph, runner, tensor_names(path)), self.samples, mark
            )

    def first_unrunnable(self, open_runner: Callable[[], Runner], path: Path) -> str | None:
        """The first node that the emulator cannot run the graph up to, found by cutting it. None if time runs out."""
        feed = self.samples[0]
        tensors = [name for name in tensor_names(path) if name not in feed]

        def fails(position: int) -> bool:
            head = tensors[: position + 1]
            read = {tensor for name in head for tensor in self.model.graph[name].inputs}
            try:
                with open_runner() as runner:
                    runner.run(feed, [name for name in head if name not in read])
            except (WorkerRefusal, WorkerCrash):
                return True
            return False

        try:
            position = bisect.bisect_left(range(len(tensors)), True, key=fails)
        except WorkerTimeout:
            return None
        return node_of(tensors[position]) if position < len(tensors) else None
