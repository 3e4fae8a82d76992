"""`verify`: checks a bundle again, or judges the results that came back from a device. It never changes a bundle."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from google.protobuf.message import DecodeError

from export_sdk.bundle import layout
from export_sdk.bundle.deployable import deployable
from export_sdk.bundle.files import is_inside
from export_sdk.bundle.manifest import DamagedManifestError, Manifest, altered_files, listed_files, read_manifest
from export_sdk.bundle.samples import read_samples
from export_sdk.errors import InputError, listed, one_line
from export_sdk.feeds.samples import Samples
from export_sdk.graph import protos
from export_sdk.graph.ir import Graph
from export_sdk.options.values import given_path, optional_path
from export_sdk.parity.budget import shared_budget
from export_sdk.parity.tasks import tasks_fit
from export_sdk.parity.verdict import float_mark, ran_without_fault, skipped, with_recorded_noise
from export_sdk.pipeline.device_hop import DeviceHop, safe_runner
from export_sdk.pipeline.device_model import model_file_check
from export_sdk.pipeline.shipped import shipped_hop, stored_examiner
from export_sdk.pipeline.vendor_verdict import checked_again
from export_sdk.records import Check, Endpoint, Hop, Progress, Slice, StatePair, silent
from export_sdk.report import wording
from export_sdk.runners.onednn import NeedsOnednn
from export_sdk.system import chatter
from export_sdk.system.memory import memory_explained

# Where one of these is present, the scripts or verify itself use it, so it must have a hash.
_USED_FILES = (layout.FROZEN, layout.DLC, layout.INPUT_LIST, layout.CONVERT_SCRIPT, layout.DEVICE_SCRIPT)


@dataclass(frozen=True)
class VerifyResult:
    """The verdict on a bundle. `parity` has `device`, or `frozen` and then `hexagon`; `cause` is why a device failed.

    `deployable` says whether there is something to ship, and `verdict` is the command's last line.
    """

    bundle: Path
    status: Literal["passed", "failed"]
    checks: tuple[Check, ...]
    parity: tuple[Hop, ...]
    cause: str | None = None
    notes: tuple[str, ...] = ()
    report: Path | None = None
    deployable: bool = False
    undeployable_reason: str = ""
    verdict: str = ""


@memory_explained()
def verify(
    bundle: Path | str,
    *,
    results: Path | str | None = None,
    junit: Path | str | None = None,
    progress: Progress = silent,
) -> VerifyResult:
    """Check the schema and the hashes, then run model.pb and deploy/ again; or, given `results`, judge those.

    A failed or altered bundle, and wrong results, give the status `failed`. InputError means that there is no bundle
    or no folder of results.
    """
    folder = given_path(bundle, "BUNDLE")
    folder = folder.parent if folder.name == layout.MANIFEST and folder.is_file() else folder
    returned, junit_file = optional_path(results, "--results"), optional_path(junit, "--junit")
    if junit_file and _belongs_to(folder, junit_file):
        raise InputError(f"--junit {str(junit_file)!r} is a file of the bundle.", "Choose another file.")
    with chatter.captured():
        result = _verified(folder, returned, progress)
    if junit_file:
        from export_sdk.report.junit import write_junit

        write_junit(junit_file, result.parity, [*result.checks, _deployable_case(result)])
    return result


def _deployable_case(result: VerifyResult) -> Check:
    if result.deployable:
        return Check("deployable", "passed")
    return Check("deployable", "failed" if result.status == "failed" else "skipped", result.undeployable_reason)


def _belongs_to(bundle: Path, path: Path) -> bool:
    real, root = Path(os.path.realpath(path)), os.path.realpath(bundle)
    own = {layout.MANIFEST, layout.LOG, *(listed_files(bundle) or ())}
    return real.is_relative_to(root) and real.relative_to(root).as_posix() in own


def _damaged(bundle: Path, checks: list[Check], hop: Hop) -> VerifyResult:
    """What such a bundle records of its hops counts for nothing."""
    reason = f"Nothing to ship: {hop.reason}."
    result = VerifyResult(bundle, "failed", tuple(checks), (hop,))
    return replace(result, undeployable_reason=reason, verdict=f"FAILED: {hop.reason}.")


def _result(bundle: Path, manifest: Manifest, checks: list[Check], hop: Hop, *emulated: Hop) -> VerifyResult:
    verdicts: list[Hop | Check] = [*checks, *emulated]
    passed = ran_without_fault(hop) and all(verdict.status != "failed" for verdict in verdicts)
    # Where this host cannot emulate, the export's own verdict stands.
    for again in (hop, *(one for one in emulated if one.status != "skipped")):
        manifest = manifest.with_hop(again)
    judged = replace(manifest, checks=(*manifest.checks, *checks))
    shipping = deployable(judged)
    return VerifyResult(
        bundle,
        "passed" if passed else "failed",
        tuple(checks),
        (hop, *emulated),
        deployable=shipping.status == "passed",
        undeployable_reason=shipping.reason,
        verdict=wording.verdict(judged),
    )


def _verified(bundle: Path, results: Path | None, progress: Progress) -> VerifyResult:
    hop_name = "frozen" if results is None else "device"
    progress("Checking the manifest and the files")
    try:
        manifest = read_manifest(bundle)
    except DamagedManifestError as error:
        return _damaged(bundle, [Check("schema", "failed", error.cause)], skipped(hop_name, "the manifest is damaged"))
    files, export = _files_check(bundle, manifest), _export_check(manifest)
    if files.status == "passed":
        try:
            samples, expected = read_samples(bundle, manifest)
            graph = protos.read(bundle / layout.FROZEN)
        except (InputError, DecodeError) as error:
            files = Check("files", "failed", one_line(error))
    checks = [Check("schema", "passed"), files, export]
    if files.status == "failed":
        return _damaged(bundle, checks, skipped(hop_name, "the bundle was altered"))
    if results is None:
        progress("Running model.pb again")
        hops = [_frozen_hop(manifest, graph, samples, expected, progress)]
        if layout.DEPLOYED_MODEL in manifest.files:
            progress(f"Running {layout.DEPLOYED_MODEL} on the emulator")
            hops.append(shipped_hop(bundle, manifest, samples, expected, progress))
        if manifest.vendor:
            progress(f"Simulating {layout.QUANTISED_FROZEN} with its overrides")
            checks.append(checked_again(bundle, manifest, manifest.vendor, samples, expected))
        return _result(bundle, manifest, checks, *hops)

    progress("Judging the device's results")
    device = DeviceHop(manifest, graph, samples, expected, results)
    with shared_budget(progress):
        hop = device.judge(progress)
    if is_inside(results, bundle / layout.EXPECTED):
        device.notes.append("These are the bundle's own expected outputs, so they say nothing of a device.")
    checks.append(model_file_check(bundle, manifest, device.records))
    report = _write_report(bundle, manifest, results, hop, checks, device.notes)
    result = _result(bundle, manifest, checks, hop)
    return replace(result, cause=device.cause, notes=tuple(device.notes), report=report)


def _files_check(bundle: Path, manifest: Manifest) -> Check:
    if altered := altered_files(bundle, manifest):
        return Check("files", "failed", f"changed or missing since the export: {listed(altered)}")
    used = [name for name in _USED_FILES if name == layout.FROZEN or os.path.lexists(bundle / name)]
    if manifest.deploy:
        used += [layout.DEPLOYED_MODEL, *manifest.deploy.binaries]
    for part in manifest.parts:
        files = part.pb, part.dlc, part.input_list, part.calibration_list, part.overrides, part.quantised_pb
        used += filter(None, files)
    if manifest.vendor and not manifest.parts:
        used += layout.FOR_CONVERTER
    if unlisted := [name for name in used if name not in manifest.files]:
        return Check("files", "failed", f"the manifest has no hash for {listed(unlisted)}")
    if not all(_slices_fit(output, manifest.slices.get(output.name, ())) for output in manifest.outputs):
        return Check("files", "failed", "the manifest's slices do not fit its outputs")
    if not tasks_fit(manifest.tasks, manifest.outputs):
        return Check("files", "failed", "the manifest's tasks do not fit its outputs")
    if not all(_state_fits(pair, manifest) for pair in manifest.state):
        return Check("files", "failed", "the manifest's state does not fit its inputs and outputs")
    return Check("files", "passed", f"{len(manifest.files)} files match their hashes")


def _state_fits(pair: StatePair, manifest: Manifest) -> bool:
    inputs, outputs = ({end.name: end.shape for end in side} for side in (manifest.inputs, manifest.outputs))
    return pair.input in inputs and inputs[pair.input] == outputs.get(pair.output) and pair.initial in manifest.files


def _slices_fit(output: Endpoint, slices: Sequence[Slice]) -> bool:
    rank = len(output.shape)
    return all(-rank <= s.axis < rank and 0 <= s.start <= s.stop <= (output.shape[s.axis] or 0) for s in slices)


def _export_check(manifest: Manifest) -> Check:
    """The hops and checks count too, so that editing `status` alone passes nothing."""
    failures = [f"{verdict.name}: {verdict.reason}" for verdict in manifest.verdicts if verdict.status == "failed"]
    if failures or manifest.status != "passed":
        return Check("export", "failed", "; ".join(["the export itself failed", *failures]))
    return Check("export", "passed", "recorded: " + ", ".join(f"{hop.name} {hop.status}" for hop in manifest.parity))


def _frozen_hop(manifest: Manifest, graph: Graph, samples: Samples, expected: Samples, progress: Progress) -> Hop:
    mark = with_recorded_noise(float_mark(manifest.config), manifest.parity)
    try:
        with safe_runner(graph) as runner:
            return stored_examiner(manifest, samples, expected).hop("frozen", runner, mark, progress)
    except NeedsOnednn:
        raise
    except InputError as error:
        return Hop("frozen", "failed", error.cause)
    except ImportError as error:
        cause = f"Running model.pb again needs TensorFlow: {one_line(error)}."
        raise InputError(cause, "Install it; `verify --results` does without.") from error


def _write_report(
    bundle: Path, manifest: Manifest, results: Path, hop: Hop, checks: list[Check], notes: list[str]
) -> Path | None:
    """The verdict stands without its report, so what keeps that from being written is only a note."""
    from export_sdk.report.html import write_report

    report = results / layout.DEVICE_REPORT
    own_folders = {name.partition("/")[0] for name in manifest.files}
    if results.samefile(bundle) or any(is_inside(results, bundle / name) for name in own_folders):
        notes.append("No report was written, as the results lie among the bundle's own files.")
        return None
    failed = any(check.status == "failed" for check in checks)
    shown = replace(manifest, checks=(*manifest.checks, checks[-1]), status="failed" if failed else manifest.status)
    try:
        # A link of that name could lead anywhere.
        report.unlink(missing_ok=True)
        write_report(bundle, shown, report, device_hop=hop)
    except OSError as error:
        notes.append(f"No report was written to {str(results)!r}: {error.strerror}.")
        return None
    return report
