"""The export's stages, in order."""

import platform
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from export_sdk import reference
from export_sdk.bundle.info import write_info
from export_sdk.bundle.manifest import Manifest, SampleRecord, Source, write_manifest
from export_sdk.bundle.samples import write_calibration
from export_sdk.bundle.scripts import write_scripts
from export_sdk.config import ExportConfig
from export_sdk.feeds.load import load_samples, preprocessing
from export_sdk.feeds.samples import Samples
from export_sdk.frozen import write_frozen
from export_sdk.parity.proofs import weak_outputs
from export_sdk.parity.verdict import skipped
from export_sdk.prepare import Prepared, prepare_model
from export_sdk.qualcomm.findings.collect import gravest_first, target_findings
from export_sdk.qualcomm.target import TargetResult, build_target
from export_sdk.records import Finding, Progress
from export_sdk.report.html import write_report
from export_sdk.sources.model import Model
from export_sdk.version import __version__

_LIBRARIES = ("tensorflow", "numpy", "onnx", "onnxruntime", "onnxruntime-qnn", "tf2onnx")
_UNTRIED = "The emulator ran the graph that the DLC was written from. No vendor tool or device has loaded this file."


def write_bundle(
    model: Model, config: ExportConfig, folder: Path, recorded_hash: str | None, progress: Progress
) -> Manifest:
    prepared = prepare_model(model, config, progress)
    frozen = write_frozen(prepared, samples_for(prepared, config), folder, progress)
    clean, samples = frozen.model, frozen.samples

    progress(f"Checking the graph for {config.soc}")
    findings = target_findings(clean, None if config.dlc is False else samples, config, source=prepared.source.graph)
    sound = frozen.hop.status == "passed" and all(check.status != "failed" for check in frozen.checks)
    target = TargetResult([skipped(name, "model.pb failed its checks") for name in ("onnx", "hexagon")])
    if sound:
        target = build_target(clean, samples, frozen.expected, config, folder, findings, progress)
    passed = sound and all(hop.status != "failed" for hop in target.hops)

    progress("Writing the bundle")
    if not passed and (folder / "model.dlc").exists():
        (folder / "model.dlc").rename(folder / "failed.dlc")
    if target.calibration is not None:
        write_calibration(folder, clean.inputs, target.calibration)
    write_info(folder, clean.inputs, clean.outputs)
    source = Source(model.path, model.kind, model.sha256(), model.tensorflow_version)
    findings += [*prepared.findings, *target.findings, *weak_outputs(frozen.expected), *_changed(source, recorded_hash)]
    manifest = Manifest(
        status="passed" if passed else "failed",
        inputs=clean.inputs,
        outputs=clean.outputs,
        source=source,
        notes=(*prepared.notes, *([_UNTRIED] if (folder / "model.dlc").exists() else [])),
        pins={label: value.tolist() for label, value in prepared.pins.items()},
        preprocessing=preprocessing(config, clean.inputs),
        samples=SampleRecord(len(samples), samples.random, samples.origins, samples.labels, samples.notes),
        findings=tuple(gravest_first(findings)),
        checks=frozen.checks,
        commands=write_scripts(folder, config, clean.inputs, clean.outputs, passed),
        config=config,
        versions={**_versions(), **target.versions},
        parity=(frozen.hop, *target.hops),
        quantization=target.quantization,
        changes=(*prepared.changes, *target.changes),
        variables=prepared.variables,
        renames=clean.renames,
        slices=clean.slices,
    )
    write_report(folder, manifest, folder / "report.html")
    return write_manifest(folder, manifest)


def samples_for(prepared: Prepared, config: ExportConfig) -> Samples:
    inputs = prepared.clean.inputs
    samples = load_samples(config, inputs)
    own = {reference.INPUT: reference.reference_sample()}
    fits = {endpoint.name: endpoint.shape for endpoint in inputs} == {name: value.shape for name, value in own.items()}
    if config.samples is None and fits and reference.is_reference(prepared.model):
        origins = ("the reference sample", *samples.origins[1:])
        return replace(samples, load=lambda index: samples[index] if index else own, origins=origins, random=False)
    return samples


def _changed(source: Source, recorded_hash: str | None) -> list[Finding]:
    if recorded_hash in (None, source.sha256):
        return []
    message = "The source model's hash has changed since the manifest was written, so model.pb may differ."
    return [Finding("warning", None, message, "Restore the earlier model to get the same bundle.")]


def _versions() -> dict[str, str]:
    versions: dict[str, str] = {"export_sdk": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            versions[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            continue
    return versions
