"""The export's stages, in order."""

import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from export_sdk.bundle import deploy, layout
from export_sdk.bundle.app import write_app
from export_sdk.bundle.deployable import deployable
from export_sdk.bundle.info import write_info
from export_sdk.bundle.manifest import Manifest, SampleRecord, SourceRecord, write_manifest
from export_sdk.bundle.samples import write_calibration
from export_sdk.bundle.scripts import write_scripts
from export_sdk.feeds.calls import with_states
from export_sdk.feeds.contents import find_contents
from export_sdk.feeds.load import load_samples, preprocessing
from export_sdk.feeds.samples import Samples
from export_sdk.graph.host_work import host_reasons
from export_sdk.graph.ir import with_port
from export_sdk.options.config import ExportConfig, SampleOptions, is_quantised
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.proofs import weak_outputs
from export_sdk.parity.verdict import float_mark
from export_sdk.pipeline.artifacts import Artifacts
from export_sdk.pipeline.compiler import on_device
from export_sdk.pipeline.frozen import Frozen, prove_frozen, write_frozen
from export_sdk.pipeline.head_start import Begun, HeadStart
from export_sdk.pipeline.interface import with_interface
from export_sdk.pipeline.prepare import Prepared, prepare_model
from export_sdk.pipeline.source_faults import with_source_fault
from export_sdk.pipeline.state_pairs import write_state
from export_sdk.pipeline.vendor_verdict import vendor_findings
from export_sdk.qualcomm.findings.collect import target_findings
from export_sdk.qualcomm.findings.grouping import concerns_converter
from export_sdk.qualcomm.findings.outputs import last_identity_findings
from export_sdk.qualcomm.target import Target
from export_sdk.records import Finding, Progress, gravest_first
from export_sdk.report.html import compile_report, write_report
from export_sdk.runners.source import SourceRunner
from export_sdk.sources import reference
from export_sdk.sources.model import Model
from export_sdk.system.scratch import scratch_folder
from export_sdk.version import __version__

_LIBRARIES = ("tensorflow", "numpy", "onnx", "onnxruntime", "onnxruntime-qnn", "tf2onnx")
_UNTRIED = (
    f"The emulator ran {layout.DEPLOYED_MODEL}, compiled from the same graph as the DLC. "
    "No device has loaded either file, and no vendor tool the DLC."
)


@dataclass(frozen=True)
class Proved:
    """An export as far as it is the same for every chip: model.pb, the samples, and the `frozen` hop."""

    source: SourceRecord
    prepared: Prepared
    frozen: Frozen
    source_faults: list[Finding]


def write_bundle(
    model: Model,
    config: ExportConfig,
    target: Target,
    folder: Path,
    recorded_hash: str | None,
    progress: Progress,
    head_start: HeadStart,
) -> Manifest:
    proved = write_proved(prepare_for_export(model, config, progress), config, folder, progress, head_start)
    return write_for_target(proved, config, target, folder, recorded_hash, progress, head_start)


def prepare_for_export(model: Model, config: ExportConfig, progress: Progress) -> Prepared:
    return with_interface(prepare_model(model, config, progress), config)


def write_proved(
    prepared: Prepared, config: ExportConfig, folder: Path, progress: Progress, head_start: HeadStart | None = None
) -> Proved:
    """The result reads its samples from `folder`."""
    model = prepared.model
    with ThreadPoolExecutor(2) as meanwhile:
        digest = meanwhile.submit(model.sha256)
        if head_start:
            meanwhile.submit(head_start.import_lowering)
        ran = write_frozen(prepared, samples_for(prepared, config), folder, progress)
        if head_start:
            head_start.begin(ran.model)
        meanwhile.submit(compile_report)
        wants_peaks = config.dlc is not False and not is_quantised(config.precision)
        frozen = prove_frozen(prepared, ran, folder, float_mark(config), wants_peaks, progress)
    source = SourceRecord(model.path, model.kind, digest.result(), model.tensorflow_version, prepared.is_quantised)
    return Proved(source, prepared, *with_source_fault(frozen, config))


def write_for_target(
    proved: Proved,
    config: ExportConfig,
    target: Target,
    folder: Path,
    recorded_hash: str | None,
    progress: Progress,
    head_start: HeadStart | None = None,
) -> Manifest:
    """Completes the bundle in `folder`, which holds what `write_proved` wrote. Closes the head start."""
    source, prepared, frozen, source_faults = proved.source, proved.prepared, proved.frozen, proved.source_faults
    clean, samples, expected = frozen.examiner.model, frozen.examiner.samples, frozen.examiner.expected
    begun = head_start.begun if head_start else None

    with scratch_folder(folder) as workspace, head_start or nullcontext():
        made = Artifacts.skipping(f"{layout.FROZEN} failed its checks")
        if frozen.passed:
            made = _target_files(frozen.examiner, target, config, workspace, progress, begun)
        progress(f"Checking the graph for {target.chip.part}")
        measured = None if target.dlc is False or source_faults else samples
        findings = target_findings(
            clean,
            measured,
            target,
            source=prepared.source.graph,
            on_host=made.on_host,
            precisions=made.precisions,
            peaks=frozen.peaks,
        )
        findings = [*source_faults, *findings, *prepared.findings, *made.findings_beside(findings)]
        passed = frozen.passed and not made.has_failed
        doubts = [*filter(concerns_converter, findings), *last_identity_findings(clean, made.parts, target)]
        if passed and made.has_passed:
            findings = [finding for finding in findings if finding not in doubts]
        progress("Writing the bundle")
        files, versions = _move_in(made, folder, passed), {**_versions(), **made.versions}
        precompiled = made.precompiled if passed else None
        shipped = deploy.move_in(precompiled, folder, target.chip, versions) if precompiled else None
    files += [shipped.model] if shipped else []
    parts = tuple(replace(part, dlc=part.dlc and _name_in_bundle(part.dlc, passed)) for part in made.parts)
    if made.calibration is not None:
        files.append(write_calibration(folder, clean.inputs, made.calibration))
    write_info(folder, clean.inputs, clean.outputs)
    findings += [*weak_outputs(expected), *_changed(source, recorded_hash), *vendor_findings(made, config)]
    manifest = Manifest(
        status="passed" if passed else "failed",
        inputs=on_device(clean.inputs, made.integer_edges),
        outputs=on_device(clean.outputs, made.integer_edges),
        source=source,
        notes=(*prepared.notes, *([_UNTRIED] if shipped else [])),
        pins={label: value.tolist() for label, value in prepared.pins.items()},
        preprocessing=preprocessing(config, clean.own_inputs),
        samples=SampleRecord(len(samples), samples.random, samples.origins, samples.labels, samples.notes),
        findings=tuple(gravest_first(findings)),
        checks=(*frozen.checks, *made.checks),
        commands=write_scripts(folder, target, clean.inputs, clean.outputs, files, passed, parts, doubts, made.vendor),
        config=replace(config, batch_norm="batch" if prepared.source.shares_statistics else "moving"),
        versions=versions,
        parity=(frozen.hop, *made.hops.values()),
        quantization=made.quantization,
        changes=(*prepared.changes, *made.changes),
        decisions=prepared.decisions,
        variables=prepared.variables,
        renames=clean.renames,
        slices=clean.slices,
        tasks=frozen.examiner.tasks,
        state=write_state(folder, clean),
        deploy=shipped,
        cost=made.cost,
        parts=parts,
        vendor=made.vendor,
    )
    verdict = deployable(manifest)
    manifest = replace(manifest, deployable=verdict.status == "passed", undeployable_reason=verdict.reason)
    if shipped:
        write_app(folder, manifest, shipped)
    write_report(folder, manifest, folder / layout.REPORT)
    return write_manifest(folder, manifest)


def _target_files(
    examiner: Examiner, target: Target, config: ExportConfig, workspace: Path, progress: Progress, begun: Begun | None
) -> Artifacts:
    if target.left_out and not target.quantised and not (target.may_split and host_reasons(examiner.model)):
        return Artifacts.skipping(target.left_out.cause)
    # Slow to import, and of no use to a plain model.pb.
    from export_sdk.pipeline.placing import build_target

    return build_target(examiner, target, config, workspace, progress, begun)


def _name_in_bundle(name: str, passed: bool) -> str:
    """A DLC that failed gets a name that no script of the user's picks up."""
    return name if passed or not name.endswith(layout.DLC) else name.removesuffix(layout.DLC) + layout.FAILED_DLC


def _move_in(made: Artifacts, folder: Path, passed: bool) -> list[str]:
    files = {_name_in_bundle(name, passed): path for name, path in made.files.items()}
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.rename(folder / name)
    return list(files)


def samples_for(prepared: Prepared, config: SampleOptions) -> Samples:
    clean, inputs = prepared.clean, prepared.clean.own_inputs
    samples = load_samples(config, inputs, contents=find_contents(clean.graph, inputs, clean.types))
    if clean.state:
        with SourceRunner(prepared.source) as source:
            return with_states(samples, source.run, clean.state, clean.initial_state)
    value = reference.reference_sample()
    taken = [(endpoint.source, endpoint.shape, endpoint.dtype) for endpoint in inputs]
    fits = taken == [(with_port(reference.INPUT), value.shape, str(value.dtype))]
    if config.samples is None and fits and reference.is_reference(prepared.model):
        own = {inputs[0].name: value}
        origins = ("the reference sample", *samples.origins[1:])
        return replace(samples, load=lambda index: samples[index] if index else own, origins=origins, random=False)
    return samples


def _changed(source: SourceRecord, recorded_hash: str | None) -> list[Finding]:
    if recorded_hash in (None, source.sha256):
        return []
    message = "The source model's hash has changed since the manifest was written, so model.pb may differ."
    return [Finding("warning", None, message, "Restore the earlier model to get the same bundle.")]


def _versions() -> dict[str, str]:
    versions: dict[str, str] = {"export_sdk": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
