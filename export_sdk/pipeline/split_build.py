"""Builds a split model: each NPU part as a model of its own, then one file with the host's ops, which is judged."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import onnx_ir as ir

from export_sdk.bundle import layout
from export_sdk.bundle.samples import write_calibration
from export_sdk.graph.partition import Partition
from export_sdk.lowering.host.lower import lower_host
from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.vendor_hop import VENDOR_HOP, part_stages, vendor_hop
from export_sdk.parity.verdict import numbered_as_in_bundle, skipped, target_mark
from export_sdk.pipeline import joining
from export_sdk.pipeline.artifacts import Artifacts
from export_sdk.pipeline.compiler import on_device
from export_sdk.pipeline.float_build import onnx_hop
from export_sdk.pipeline.lowered import build_graph, note_stop
from export_sdk.pipeline.part_files import PartFiles, write_parts
from export_sdk.pipeline.part_verdict import with_parts
from export_sdk.qualcomm.native.precompiled import PrecompiledRunner
from export_sdk.qualcomm.target import Target
from export_sdk.qualcomm.validator import Refused
from export_sdk.quantize.record import QuantizationRecord
from export_sdk.quantize.split import Splitter, split_at, split_samples
from export_sdk.records import Hop, Part, Progress
from export_sdk.runners.converting import NativeRunner
from export_sdk.runners.worker_errors import WorkerError
from export_sdk.system.scratch import fresh_path

# What `auto` asks of the parts beyond the mark, one try after another, since their errors add up and grow.
_MARGINS_DB = (10.0, 20.0)


class SplitBuild:
    """One split of a model for a target. Raises NodesRefused where ONNX cannot express what is on the host."""

    def __init__(
        self, whole: Examiner, split: Partition, target: Target, workspace: Path, progress: Progress, macs: int
    ) -> None:
        self._whole, self._split, self._macs = whole, split, macs
        self._target, self._workspace, self._progress = target, workspace, progress
        self._host = None if target.left_out else lower_host(whole.model, split.host_nodes)

    def build(self, options: AccuracyOptions) -> Artifacts:
        made = self._build(options, options)
        mark = target_mark(options, quantised=True).min_sqnr_db or 0
        for margin in _MARGINS_DB:
            search = made.quantization and made.quantization["search"]
            if not search or not search["met"] or made.hops["hexagon"].status != "failed":
                break
            self._progress(f"The parts pass alone and not together: asking {mark + margin:g} dB of each")
            made = self._build(options, replace(options, min_sqnr=mark + margin, max_accuracy_drop=None))
        return made

    def _build(self, options: AccuracyOptions, for_parts: AccuracyOptions) -> Artifacts:
        stage = fresh_path(self._workspace, "bundle")
        parts, check = write_parts(self._whole, self._split, stage, self._workspace, self._progress)
        made = Artifacts(checks=[check], on_host=self._split.host_nodes)
        samples = cache(partial(split_samples, self._whole.samples, self._whole.model, options))
        built: dict[int, Artifacts] = {}
        for number, part in enumerate(parts, 1):
            if part.record.runs_on == "npu" and (self._host or self._target.quantised):
                splitter = partial(split_at, samples, self._whole.model, part.examiner.model)
                built[number] = self._build_part(number, part, for_parts, splitter)
            made.parts.append(_take_over(made, built.get(number, Artifacts()), part, stage))
        made.files |= {path.relative_to(stage).as_posix(): path for path in stage.rglob("*") if path.is_file()}
        made.obstacle = next((one.obstacle for one in built.values() if one.obstacle), self._target.obstacle)
        if records := [one.quantization for one in built.values() if one.quantization]:
            made.quantization = joining.join_quantization(records)
            made.vendor = self._vendor_hop(made, made.quantization, built, options)
        if self._host:
            try:
                self._join_graphs(made, self._host, list(built.values()))
                self._join_precompiled(made, self._host, built, options)
            except (Refused, WorkerError) as error:
                made.obstacle = note_stop(error, made, self._whole.model, self._target)
        made.hops = Artifacts.skipping(made.obstacle.cause if made.obstacle else "").hops | made.hops
        return made

    def _build_part(self, number: int, part: PartFiles, options: AccuracyOptions, splitter: Splitter) -> Artifacts:
        def progress(message: str) -> None:
            self._progress(type(message)(f"Part {number}: {message}"))

        options = options if part.examiner.samples.labels else replace(options, max_accuracy_drop=None)
        return build_graph(part.examiner, self._target, options, self._workspace, progress, splitter)

    def _vendor_hop(
        self, made: Artifacts, record: QuantizationRecord, built: dict[int, Artifacts], options: AccuracyOptions
    ) -> Hop:
        alone = {number: one.vendor for number, one in built.items() if one.vendor}
        if missing := sorted(built.keys() - alone.keys()):
            return skipped(VENDOR_HOP, f"part {missing[0]} was not quantised")
        stages = part_stages(made.parts, made.files.__getitem__, self._target.chip.joins_prelu)
        hop = vendor_hop(self._whole, stages, record["samples"]["judged_indices"], target_mark(options, quantised=True))
        return with_parts(hop, alone)[0]

    def _join_graphs(self, made: Artifacts, host: ir.Model, built: Sequence[Artifacts]) -> None:
        for name in (layout.FLOAT_ONNX, layout.QUANTISED_ONNX):
            if all(name in one.files for one in built):
                graphs, path = [one.files[name] for one in built], fresh_path(self._workspace, name)
                made.files[name] = joining.join_graphs(self._whole.model, host, graphs, path)
        if layout.FLOAT_ONNX in made.files:
            made.cost = joining.join_costs([one.cost for one in built if one.cost], host, self._macs)
            self._progress("Checking the parts together in ONNX")
            path = made.files.pop(layout.FLOAT_ONNX)
            made.hops["onnx"] = onnx_hop(self._whole, path, self._progress)
            made.files[layout.FLOAT_ONNX] = path

    def _join_precompiled(
        self, made: Artifacts, host: ir.Model, built: dict[int, Artifacts], options: AccuracyOptions
    ) -> None:
        compiled = {number: one.precompiled for number, one in built.items() if one.precompiled}
        if made.obstacle or len(compiled) < len(built):
            return
        whole, target, model = self._whole, self._target, self._whole.model
        self._progress("Running the parts together on the emulator")
        made.precompiled = joining.join_precompiled(model, host, compiled, self._workspace)
        judged = made.quantization["samples"]["judged_indices"] if made.quantization else range(len(whole.samples))
        runner = PrecompiledRunner(made.precompiled.model, target.chip.soc_model, target.emulator_timeout, split=True)
        with NativeRunner(runner, on_device((*model.inputs, *model.outputs), made.integer_edges)) as converting:
            mark = target_mark(options, target.quantised)
            hop = whole.subset(judged).hop("hexagon", converting, mark, self._progress)
        alone = {number: one.hops["hexagon"] for number, one in built.items()}
        made.hops["hexagon"], findings = with_parts(numbered_as_in_bundle(hop, judged), alone)
        made.findings += findings


def _take_over(made: Artifacts, built: Artifacts, part: PartFiles, stage: Path) -> Part:
    """Adds what a part's build made and found to the whole's, and gives the part's record with its files."""
    files = {name: part.folder + name for name in (layout.DLC, *layout.FOR_CONVERTER) if name in built.files}
    made.files |= {path: built.files[name] for name, path in files.items()}
    made.findings += [finding for finding in built.findings if finding not in made.findings]
    made.changes += [change for change in built.changes if change not in made.changes]
    made.versions |= built.versions
    made.integer_edges = {**made.integer_edges, **built.integer_edges}
    record = replace(part.record, dlc=files.get(layout.DLC), overrides=files.get(layout.OVERRIDES))
    record = replace(record, quantised_pb=files.get(layout.QUANTISED_FROZEN))
    if built.calibration is None:
        return record
    return replace(record, calibration_list=write_calibration(stage, record.inputs, built.calibration, part.folder))
