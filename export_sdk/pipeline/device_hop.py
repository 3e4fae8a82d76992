"""The `device` hop: judges a run's results against a bundle, and on a failure looks for the cause."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.manifest import Manifest
from export_sdk.bundle.samples import output_stems
from export_sdk.errors import InputError, one_line
from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import Graph
from export_sdk.graph.safety import refuse_unsafe
from export_sdk.options.config import is_quantised
from export_sdk.parity.diagnosis import Diagnosis
from export_sdk.parity.layers import Runnable, explain
from export_sdk.parity.matching import activations
from export_sdk.parity.verdict import OTHER_MARK, target_mark, worst_output
from export_sdk.pipeline.shipped import stored_examiner
from export_sdk.records import DeviceRun, Hop, Progress
from export_sdk.runners.base import Runner
from export_sdk.runners.device import DeviceResults, DumpRunner
from export_sdk.runners.device_record import DamagedRecordError, read_run

_SHOWN_FAULTS = 3


def safe_runner(graph: Graph) -> Runner:
    """A bundle may come from anyone, so its graph runs only if it cannot touch files or call Python."""
    refuse_unsafe(graph)
    from export_sdk.runners.tensorflow import TensorFlowRunner

    return TensorFlowRunner(graph)


class DeviceHop:
    """One run's results beside their bundle. `notes` and `cause` are known after `judge`.

    `records` is the folder in which the run left its hashes and timings.
    """

    def __init__(self, manifest: Manifest, graph: Graph, samples: Samples, expected: Samples, folder: Path) -> None:
        self._manifest, self._graph, self._samples, self._expected = manifest, graph, samples, expected
        names = [output.name for output in manifest.outputs if output.name in graph]
        batch = next((endpoint.shape[0] for endpoint in manifest.inputs if endpoint.shape), None) or 1
        aliases = {name: graph.origin(name) for name in names}
        shapes = {output.name: output.shape for output in manifest.outputs}
        self._results = DeviceResults(folder, len(samples), batch, aliases, output_stems(manifest.outputs), shapes)
        beside = self._results.folder
        has_records = any((beside / name).exists() for name in (layout.DEVICE_HASH, layout.DEVICE_RUN))
        self.records = beside if has_records else folder
        self._run: DeviceRun | None = None
        # The check `device_model` fails for a damaged record.
        with suppress(DamagedRecordError):
            self._run = read_run(self.records)
        self._actual = replace(expected, load=lambda index: self._results.outputs(index, expected[index]))
        quantised = is_quantised(manifest.config.precision) or manifest.has_quantised_source
        self._mark = target_mark(manifest.config, quantised)
        self.notes: list[str] = []
        self.cause: str | None = None

    def judge(self, progress: Progress) -> Hop:
        hop = replace(self._judged(progress), run=self._run)
        if self._run and self._run.own_inputs and hop.status == "failed":
            self.notes.append("run.py was given inputs of your own. Run it with none, for the bundle's samples.")
        return hop

    def _judged(self, progress: Progress) -> Hop:
        examiner = stored_examiner(self._manifest, self._samples, self._expected)
        hop = examiner.judge("device", self._actual, self._mark)
        self.notes += self._results.notes
        if faults := list(self._results.faults):
            more = [f"and {len(faults) - _SHOWN_FAULTS} more such"] if len(faults) > _SHOWN_FAULTS else []
            return replace(hop, status="failed", reason="; ".join([*faults[:_SHOWN_FAULTS], *more]))
        if hop.status != "failed" or not hop.outputs:
            return hop
        if OTHER_MARK in hop.reason:
            self.notes.append("The marks are the bundle's own: to set another, export again with that flag.")
        progress("Looking for the cause")
        try:
            hop = self._explained(hop)
        except (ImportError, InputError) as error:
            self.notes.append(f"The usual causes were not tried, as model.pb cannot run here: {one_line(error)}")
        return replace(hop, reason="; ".join(filter(None, [self.cause, hop.reason])))

    def _noise_db(self) -> float:
        """The SQNR that right results reach. A model that passed by its accuracy may stay under the SQNR mark."""
        emulated = [hop for hop in self._manifest.parity if hop.name == "hexagon" and hop.status != "failed"]
        reached = [output.sqnr_db for hop in emulated for output in hop.outputs if output.sqnr_db is not None]
        return min([self._mark.min_sqnr_db or 0.0, *reached])

    def _explained(self, hop: Hop) -> Hop:
        worst = worst_output(hop)
        outputs = list(dict.fromkeys([worst.name, *(output.name for output in self._manifest.outputs)]))
        has_layers = self._results.has_layers(worst.worst_sample, len(outputs))
        diagnosis = Diagnosis(self._expected, self._actual, self._noise_db(), self._manifest.slices)
        self.cause = diagnosis.from_results()
        if self.cause or not (diagnosis.suspects or has_layers):
            return hop
        with safe_runner(self._graph) as runner:
            preprocessing = self._manifest.preprocessing
            self.cause = diagnosis.from_model(self._samples, lambda feed: runner.run(feed, outputs), preprocessing)
            if not has_layers:
                if not self.cause:
                    how = "Run the DLC with a vendor's tool and --debug" if self._run else "Run with --debug"
                    self.notes.append(f"None of the usual causes fits. {how} to find the first bad layer.")
                return hop
            feed = self._samples[worst.worst_sample]
            dumps = DumpRunner(self._results, worst.worst_sample, self._actual[worst.worst_sample], runner)
            # Equalising gives these tensors other values on purpose.
            rescaled = self._manifest.rescaled
            tensors = [name for name in activations(self._graph, feed) if name not in rescaled]
            reference, device = Runnable(self._graph, runner), Runnable(self._graph, dumps, tensors)
            return explain(hop, reference, device, self._samples, self._mark)
