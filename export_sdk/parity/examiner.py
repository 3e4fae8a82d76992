"""The hops of one model, and the layer to blame when one goes wrong."""

import bisect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from export_sdk.feeds.calls import in_a_row
from export_sdk.feeds.samples import Samples
from export_sdk.feeds.spool import Spool
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import node_of
from export_sdk.parity.layers import Runnable, explain
from export_sdk.parity.metrics import measure, problem
from export_sdk.parity.verdict import FLOAT_MARK, MOST_EXPLAINED, Mark, Noise, float_error, judge
from export_sdk.records import Arrays, Hop, Progress, Task, silent
from export_sdk.runners.base import Runner
from export_sdk.runners.onnx import tensor_names
from export_sdk.runners.worker_errors import WorkerCrash, WorkerRefusal, WorkerTimeout
from export_sdk.system.progress import tracked


@dataclass(frozen=True)
class Examiner:
    """A model with its samples and the source's outputs for them, against which its other forms are judged.

    `source_noise` measures the source's own rounding noise, on the samples at these positions among others. If the
    `source_is_quantised`, its outputs are coarse: a float hop is then judged against the model's graph, and an fp16
    one by the quantised mark.
    """

    model: InferenceGraph
    samples: Samples
    expected: Samples
    tasks: Mapping[str, Task] = field(default_factory=dict)
    float_mark: Mark = FLOAT_MARK
    source_noise: Callable[[frozenset[int]], Noise] | None = None
    source_is_quantised: bool = False

    def subset(self, positions: Sequence[int]) -> "Examiner":
        return replace(self, samples=self.samples.subset(positions), expected=self.expected.subset(positions))

    def float_hop(self, name: str, runner: Runner, progress: Progress = silent) -> Hop:
        """A miss is judged again beside the source's own noise, which takes time to measure."""
        if self.source_is_quantised:
            return self._against_graph().float_hop(name, runner, progress)
        hop = self.hop(name, runner, self.float_mark, progress)
        missed = [output for output in hop.outputs if not output.passed]
        errors = [error for output in missed if (error := float_error(output)) is not None]
        if not missed or len(errors) < len(missed) or max(errors) > MOST_EXPLAINED:
            return hop
        if self.float_mark.is_default and self.source_noise:
            noise = self.source_noise(frozenset(output.worst_sample for output in missed))
            hop = self.hop(name, runner, replace(self.float_mark, noise=noise))
        return replace(hop, reason=f"{hop.reason}; {_tolerance_advice(hop)}") if hop.status == "failed" else hop

    def _against_graph(self) -> "Examiner":
        from export_sdk.runners.tensorflow import TensorFlowRunner

        outputs = [output.name for output in self.model.outputs]
        with TensorFlowRunner(self.model.graph) as runner:
            results = Spool(in_a_row(runner.run, self.samples, outputs, self.model.state))
        return replace(self, expected=replace(self.expected, load=results.read), source_is_quantised=False)

    def hop(self, name: str, runner: Runner, mark: Mark, progress: Progress = silent) -> Hop:
        outputs, count = [output.name for output in self.model.outputs], len(self.samples)
        if self.model.state:
            results = in_a_row(runner.run, self.samples, outputs, self.model.state)
        else:
            results = runner.run_each(self.samples, count, outputs)
        return self.judge(name, tracked(results, count, f"Samples of the {name} hop", progress), mark)

    def judge(self, name: str, actual: Iterable[Arrays], mark: Mark) -> Hop:
        errors: list[float | None] = []
        hop = judge(
            name,
            self.expected,
            self._measured(actual, errors) if self.model.state else actual,
            (self.source_is_quantised and mark.for_quantised) or mark,
            slices=self.model.slices,
            tasks=self.tasks,
            labels=self.samples.labels,
            random_samples=self.samples.random,
        )
        return replace(hop, errors_by_call=tuple(errors))

    def _measured(self, actual: Iterable[Arrays], errors: list[float | None]) -> Iterator[Arrays]:
        for expected, result in zip(self.expected, actual, strict=False):
            is_sound = not any(problem(values, result.get(name)) for name, values in expected.items())
            each = (measure(values, result[name]).relative for name, values in expected.items())
            errors.append(largest if is_sound and math.isfinite(largest := max(each)) else None)
            yield result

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


def _tolerance_advice(hop: Hop) -> str:
    """The tolerance is one for all outputs, so it must cover those that the noise explained too."""
    worst = max((output for output in hop.outputs if not output.passed), key=lambda one: float_error(one) or 0)
    largest = max(float_error(output) or 0 for output in hop.outputs)
    advice = f"if your task can bear that error, pass --tolerance {2 * largest:.0e}"
    if worst.source_noise is None:
        return advice
    return f"the source's own rounding noise of {worst.source_noise:.2g} does not explain it; {advice}"
