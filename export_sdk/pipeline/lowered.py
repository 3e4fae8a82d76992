"""The export's second half: the ONNX graphs, the DLC and their hops, or the reason why there are none."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.errors import BlockedError, listed
from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.fusions.order import fusion_changes
from export_sdk.lowering.lower import NodesRefused
from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import target_mark
from export_sdk.pipeline.artifacts import Artifacts
from export_sdk.pipeline.attempts import Attempt, leanest
from export_sdk.pipeline.compiler import on_device
from export_sdk.pipeline.cost import measure_cost, spill_findings
from export_sdk.pipeline.float_build import EMULATOR, FloatBuild
from export_sdk.qualcomm import guards, validator
from export_sdk.qualcomm.native.dlc import qairt_version
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from export_sdk.qualcomm.releases import parse_release
from export_sdk.qualcomm.target import Target
from export_sdk.records import Finding, Progress, silent
from export_sdk.runners.worker_errors import WorkerError, WorkerTimeout
from export_sdk.system.scratch import fresh_path


def build_target(
    examiner: Examiner,
    target: Target,
    options: AccuracyOptions,
    workspace: Path,
    known: Sequence[Finding] = (),
    progress: Progress = silent,
) -> Artifacts:
    """Does all that can be done. The `known` findings are not repeated.

    Without a verified DLC, the hops that did not run are skipped; under --dlc that is a BlockedError.
    """
    attempt = leanest(partial(_attempt, examiner, target, options, workspace, progress), progress)
    build, made, model, obstacle = attempt.build, attempt.build.made, examiner.model, target.obstacle
    if attempt.error:
        stopped = _stopped_by(attempt.error, made, model, target)
        obstacle = target.left_out or stopped
    # A failed hop outranks a missing DLC: its bundle is the evidence.
    if all(hop.status != "failed" for hop in made.hops.values()):
        target.refuse_if_required(obstacle)

    if target.left_out:
        # The graphs were only the way to the overrides.
        made.files = {name: path for name, path in made.files.items() if name == layout.OVERRIDES}
    if layout.FLOAT_ONNX in made.files:
        made.changes += [*guards.guard_changes(model, build.guarded), *fusion_changes(build.fused)]
    if layout.DLC in made.files:
        graph = made.files[layout.QUANTISED_ONNX if target.quantised else layout.FLOAT_ONNX]
        made.precompiled = build.compiler.precompiled(graph)
        made.integer_edges = build.compiler.shipped(graph).integers
        made.findings += _float_edges(model, made, target)
        made.versions["qairt"] = qairt_version()
        made.findings += [*validator.constant_output_findings(model), *_older_release(target)]
    if layout.FLOAT_ONNX in made.files:
        made.cost = measure_cost(build.lowered, made.files.get(layout.QUANTISED_ONNX), made.precompiled)
        made.findings += spill_findings(made.cost, target, options.precision)
    blocked = {name for finding in known if finding.severity == "blocker" for name in finding.nodes}
    made.findings = [finding for finding in made.findings if not finding.nodes or set(finding.nodes) - blocked]
    made.hops = Artifacts.skipping(obstacle.cause if obstacle else "").hops | made.hops
    return made


def _attempt(
    examiner: Examiner, target: Target, options: AccuracyOptions, workspace: Path, progress: Progress, fusing: bool
) -> Attempt:
    build = FloatBuild(examiner, target, workspace, progress, fusing)
    try:
        build.lower()
        if not target.quantised and not target.obstacle:
            build.judge_in_fp16(target_mark(options, quantised=False))
        elif not target.left_out:
            build.judge_onnx()
        if target.quantised:
            _quantise(build, examiner, target, options, workspace, progress)
    except BlockedError as error:
        return Attempt(build, error)
    return Attempt(build, None)


def _quantise(
    build: FloatBuild, examiner: Examiner, target: Target, options: AccuracyOptions, workspace: Path, progress: Progress
) -> None:
    from export_sdk.quantize.emulation import Emulator
    from export_sdk.quantize.stage import quantize

    def open_emulator(graph: Path, seconds: float) -> HexagonRunner:
        return HexagonRunner(graph, target.chip.soc_model, seconds)

    emulator = None if target.obstacle else Emulator(open_emulator, target.emulator_timeout, build.compiler.runner)
    quantised = quantize(build.lowered, examiner, options, target.may_use_fp16, emulator, workspace, progress)
    overrides = fresh_path(workspace, layout.OVERRIDES)
    overrides.write_text(json.dumps(quantised.overrides, indent=1) + "\n", encoding="utf-8")
    made = build.made
    made.files |= {layout.QUANTISED_ONNX: quantised.path, layout.OVERRIDES: overrides}
    made.findings += quantised.findings
    made.changes += quantised.changes
    made.quantization, made.calibration = quantised.record, quantised.calibration
    if quantised.hop:
        progress("Writing the DLC")
        build.write_dlc(quantised.path)
        if not quantised.hop.samples:
            raise WorkerTimeout(quantised.hop.reason)
        made.hops["hexagon"] = quantised.hop


def _stopped_by(error: BlockedError, made: Artifacts, model: InferenceGraph, target: Target) -> BlockedError:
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


def _float_edges(model: InferenceGraph, made: Artifacts, target: Target) -> list[Finding]:
    ends = on_device((*model.inputs, *model.outputs), made.integer_edges)
    left = [end.name for end in ends if end.device and end.device.dtype.startswith("float")]
    if target.io != "native" or not left:
        return []
    message = f"In spite of --io native, the device has floats for {listed(left)}: no layer in integers lies there."
    fix = "Go by each endpoint's `device` in the manifest."
    fix += " --precision w8a16 leaves no layer in fp16." if target.precision == "auto" else ""
    return [Finding("warning", left[0], message, fix)]


def _older_release(target: Target) -> list[Finding]:
    qairt = qairt_version()
    if target.release >= parse_release(qairt):
        return []
    message = f"{layout.DLC} was written by QAIRT {qairt}: the older release {target.sdk} may refuse to load it."
    return [Finding("warning", None, message, "If it does, make the DLC with convert.sh.")]
