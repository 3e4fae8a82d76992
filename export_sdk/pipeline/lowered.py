"""A whole model, or one NPU part: its ONNX graphs, the DLC and their hops, or the reason why there are none."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from export_sdk.bundle import layout
from export_sdk.errors import BlockedError
from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.fusions.order import fusion_changes
from export_sdk.lowering.lower import NodesRefused
from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import target_mark
from export_sdk.pipeline.artifacts import Artifacts
from export_sdk.pipeline.attempts import Attempt, leanest, with_finer_weights
from export_sdk.pipeline.cost import measure_cost, spill_findings
from export_sdk.pipeline.float_build import EMULATOR, FloatBuild
from export_sdk.pipeline.head_start import Begun
from export_sdk.qualcomm import guards, validator
from export_sdk.qualcomm.native.dlc import qairt_version
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from export_sdk.qualcomm.releases import parse_release
from export_sdk.qualcomm.target import Target
from export_sdk.quantize.conditioning import Conditioned, condition
from export_sdk.quantize.split import Splitter
from export_sdk.records import Finding, Progress
from export_sdk.runners.worker_errors import WorkerError, WorkerTimeout


class _Job(NamedTuple):
    """What all attempts at one graph share."""

    target: Target
    options: AccuracyOptions
    workspace: Path
    progress: Progress
    splitter: Splitter | None
    begun: Begun | None


def build_graph(
    examiner: Examiner,
    target: Target,
    options: AccuracyOptions,
    workspace: Path,
    progress: Progress,
    splitter: Splitter | None = None,
    begun: Begun | None = None,
) -> Artifacts:
    """Does all that can be done. Without a verified DLC, the hops that did not run are skipped."""
    job = _Job(target, options, workspace, progress, splitter, begun)

    def attempted(one: Examiner) -> Attempt:
        return leanest(partial(_attempt, job, one), progress)

    model = examiner.model
    conditioned = condition(model, examiner.samples, options, splitter) if target.quantised else Conditioned(model)
    examiner = replace(examiner, model=conditioned.model)
    attempt = attempted(examiner)
    record = attempt.build.made.quantization
    if attempt.failed and record and record["search"] and not target.may_use_fp16:
        attempt = with_finer_weights(attempt, examiner, options, attempted, progress)
    build, made, obstacle = attempt.build, attempt.build.made, target.obstacle
    model = build.model
    if attempt.error:
        stopped = note_stop(attempt.error, made, model, target)
        obstacle = target.left_out or stopped
    made.obstacle = obstacle
    if made.quantization:
        made.changes += conditioned.changes
        made.findings += conditioned.findings

    if target.left_out:
        # The graphs were only the way to the files for convert.sh.
        made.files = {name: path for name, path in made.files.items() if name in layout.FOR_CONVERTER}
    if layout.FLOAT_ONNX in made.files:
        made.changes += [*guards.guard_changes(model, build.guarded), *fusion_changes(build.fused)]
    if layout.DLC in made.files:
        graph = made.files[layout.QUANTISED_ONNX if target.quantised else layout.FLOAT_ONNX]
        made.precompiled = build.compiler.precompiled(graph)
        made.integer_edges = build.compiler.shipped(graph).integers
        made.versions["qairt"] = qairt_version()
        made.findings += [*validator.constant_output_findings(model), *_older_release(target)]
    if layout.FLOAT_ONNX in made.files:
        made.cost = measure_cost(build.lowered, made.files.get(layout.QUANTISED_ONNX), made.precompiled)
        made.findings += spill_findings(made.cost, target, options.precision)
    made.hops = Artifacts.skipping(obstacle.cause if obstacle else "").hops | made.hops
    return made


def _attempt(job: _Job, examiner: Examiner, fusing: bool) -> Attempt:
    target, options = job.target, job.options
    build = FloatBuild(examiner, target, job.workspace, job.progress, fusing, job.begun if fusing else None)
    try:
        build.lower()
        if not target.quantised and not target.obstacle:
            build.judge_in_fp16(target_mark(options, quantised=False))
        elif not target.left_out:
            build.judge_onnx()
        if target.quantised:
            _quantise(job, build, examiner)
    except BlockedError as error:
        return Attempt(build, error)
    return Attempt(build, None)


def _quantise(job: _Job, build: FloatBuild, examiner: Examiner) -> None:
    from export_sdk.quantize.emulation import Emulator
    from export_sdk.quantize.stage import quantize

    target, options, workspace, progress, splitter, _ = job

    def open_emulator(graph: Path, seconds: float) -> HexagonRunner:
        return HexagonRunner(graph, target.chip.soc_model, seconds)

    emulator = None if target.obstacle else Emulator(open_emulator, target.emulator_timeout, build.compiler.runner)
    quantised = quantize(
        build.lowered,
        examiner,
        options,
        target.may_use_fp16,
        emulator,
        workspace,
        progress,
        splitter,
        target.chip.joins_prelu,
    )
    made = build.made
    made.files |= {layout.QUANTISED_ONNX: quantised.path, **quantised.vendor.files}
    made.vendor = quantised.vendor.hop
    made.findings += quantised.findings
    made.changes += quantised.changes
    made.quantization, made.calibration = quantised.record, quantised.calibration
    if quantised.hop:
        progress("Writing the DLC")
        build.write_dlc(quantised.path)
        if not quantised.hop.samples:
            raise WorkerTimeout(quantised.hop.reason)
        made.hops["hexagon"] = quantised.hop


def note_stop(error: BlockedError, made: Artifacts, model: InferenceGraph, target: Target) -> BlockedError:
    """Note why there is no verified DLC. One for which the emulator only ran out of time stays, with a warning."""
    if isinstance(error, WorkerTimeout):
        unverified = f" {layout.DLC} is not verified." if layout.DLC in made.files else ""
        made.findings.append(Finding("warning", None, error.cause + unverified, error.fix, EMULATOR))
        return error
    made.files.pop(layout.DLC, None)
    if isinstance(error, WorkerError):
        made.findings.append(Finding("blocker", None, error.cause, error.fix, EMULATOR))
    if isinstance(error, NodesRefused):
        error = validator.Refused(validator.refusal_findings(model, error, target))
    if isinstance(error, validator.Refused):
        made.findings += error.findings
    return error


def _older_release(target: Target) -> list[Finding]:
    qairt = qairt_version()
    if target.release >= parse_release(qairt):
        return []
    message = f"{layout.DLC} was written by QAIRT {qairt}: the older release {target.sdk} may refuse to load it."
    return [Finding("warning", None, message, "If it does, make the DLC with convert.sh.")]
