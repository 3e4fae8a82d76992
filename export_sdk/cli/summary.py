"""What the terminal shows of a bundle."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.manifest import Manifest
from export_sdk.cli.decisions import decision_lines
from export_sdk.cli.output import command_line, safe, table
from export_sdk.records import Check, Finding, Hop, Part, gravest_first
from export_sdk.report import wording

_MAIN_FILES = (layout.FROZEN, layout.FLOAT_ONNX, layout.DLC, layout.FAILED_DLC, layout.CONVERT_SCRIPT, layout.REPORT)
_MOST_ROWS = 8


def summary(bundle: Path, manifest: Manifest) -> str:
    sections = (
        _contents(bundle, manifest),
        decision_lines(manifest.decisions, layout.REPORT),
        _meaning(manifest),
        _verdicts(manifest),
        _findings(manifest.findings),
        _next_steps(bundle, manifest),
    )
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections)))


def verdict_lines(hops: Sequence[Hop], checks: Sequence[Check] = ()) -> str:
    """A row for each hop and check, then why each failed hop failed."""
    rows = [(hop.name, _status(hop), _outcome(hop)) for hop in hops]
    rows += [(check.name, _status(check), check.reason or _tried(check)) for check in checks]
    failures = [safe(_failure(hop, 800)) for hop in hops if hop.status == "failed"]
    return "\n".join([table(rows, indent=2), *failures])


def part_lines(parts: Sequence[Part]) -> str:
    rows = [
        (
            str(number),
            wording.PROCESSORS[part.runs_on],
            f"{part.mac_share:.0%} of the work",
            part.dlc or wording.cut(part.reason, 200),
        )
        for number, part in enumerate(parts, 1)
    ]
    return table(rows, indent=2)


def failure_line(verdicts: Sequence[Hop | Check]) -> str:
    """The last line on stderr after exit status 1."""
    failures = [_failure(verdict, 300) for verdict in verdicts if verdict.status == "failed"]
    return safe(f"Error: {'; '.join(failures) or 'the bundle failed; see its findings.'}")


def _failure(verdict: Hop | Check, length: int) -> str:
    text = f"{verdict.name} failed: {wording.cut(verdict.reason, length)}"
    if not isinstance(verdict, Hop) or verdict.first_divergence is None:
        return text
    clause = f"the {verdict.blamed_as} is {verdict.first_divergence!r}"
    return text if clause in text else f"{text}; {clause}"


def _status(verdict: Hop | Check) -> str:
    return "FAILED" if verdict.status == "failed" else verdict.status


def _tried(check: Check) -> str:
    return f"on {wording.counted(check.samples, 'sample')}" if check.samples else ""


def _outcome(hop: Hop) -> str:
    if hop.status == "skipped":
        return hop.reason
    samples = wording.counted(hop.samples, "sample")
    remark = f", {hop.reason}" if hop.status == "passed" and hop.reason else ""
    return f"{wording.worst_figures(hop)} (needs {hop.mark}; {samples}, {hop.seconds:.1f} s){remark}".lstrip()


def _rest(items: Sequence[object], noun: str) -> Iterator[str]:
    if len(items) > _MOST_ROWS:
        yield f"  and {wording.counted(len(items) - _MOST_ROWS, f'more {noun}')} in report.html"


def _contents(bundle: Path, manifest: Manifest) -> Iterator[str]:
    yield f"Bundle {safe(bundle)}: {', '.join(name for name in _MAIN_FILES if name in manifest.files)}"
    rows = []
    for side, endpoints in (("input", manifest.inputs), ("output", manifest.outputs)):
        for endpoint in endpoints:
            origin = "" if endpoint.source in (endpoint.name, f"{endpoint.name}:0") else f"from {endpoint.source}"
            rows.append((side, endpoint.name, wording.shape_text(endpoint.shape), endpoint.dtype, origin))
    yield table(rows, indent=2)


def _meaning(manifest: Manifest) -> Iterator[str]:
    if pins := [f"{name} = {wording.cut(wording.value_text(value), 40)}" for name, value in manifest.pins.items()]:
        yield safe(f"Pinned: {', '.join(pins[:_MOST_ROWS])}")
        yield from _rest(pins, "pin")
    for change in manifest.changes:
        if change.alters_meaning:
            yield safe(f"Alters meaning: {change.description}")
    for name, settings in manifest.preprocessing.items():
        yield safe(f"Images for {name}: {wording.settings_text(settings)}")
    if state := [f"{pair.output} to {pair.input}" for pair in manifest.state]:
        yield safe(f"State, which the app hands to the next call: {', '.join(state[:_MOST_ROWS])}")
        yield from _rest(state, "pair")
    if manifest.parts:
        yield "Split into parts, which deploy/ runs in turn:" if manifest.deploy else "Split into parts:"
        yield part_lines(manifest.parts)
    if manifest.quantization:
        yield safe(f"Quantised: {wording.quantization_text(manifest.quantization)}")
    if manifest.cost:
        yield f"Cost: {wording.cost_text(manifest.cost)}"
    yield from map(safe, dict.fromkeys([*manifest.notes, *manifest.samples.notes]))


def _verdicts(manifest: Manifest) -> Iterator[str]:
    yield verdict_lines(manifest.hops, manifest.checks)
    if manifest.samples.random:
        yield wording.RANDOM_ONLY


def _findings(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in gravest_first(findings)[:_MOST_ROWS]:
        yield safe(f"{wording.finding_text(finding)} {finding.fix}".rstrip())
    yield from _rest(findings, "finding")


def _next_steps(bundle: Path, manifest: Manifest) -> Iterator[str]:
    if convert := manifest.commands.get("convert"):
        subject = " for the first NPU part" if manifest.parts else ""
        yield f"Converter command{subject}, in the bundle's folder:"
        yield f"  {safe(shlex.join(convert))}"
    yield from _advice(bundle, manifest)
    yield safe(wording.verdict(manifest))


def _advice(bundle: Path, manifest: Manifest) -> Iterator[str]:
    is_blocked = any(finding.severity == "blocker" for finding in manifest.findings)
    has_dlc = layout.DLC in manifest.files or manifest.deploy is not None
    if manifest.status == "failed":
        yield f"Next: read {safe(bundle / layout.REPORT)}. Do not ship this bundle."
    elif any(hop.name == "frozen" and hop.status == "skipped" for hop in manifest.parity):
        yield "Next: export again, with --samples for which the model gives different outputs."
    elif is_blocked and not has_dlc:
        yield "Next: clear the blockers above; the target cannot run this model as it is."
    elif manifest.vendor_failed and not has_dlc:
        yield f"Next: follow the warning on {layout.QUANTISED_FROZEN} above."
    else:
        if is_blocked:
            yield "Clear the blockers above, or let a device show that they do not hold for this DLC."
        script, purpose = layout.CONVERT_SCRIPT, "with Qualcomm's SDK set up"
        if has_dlc:
            script, purpose = layout.DEVICE_SCRIPT, "with a Linux board" if manifest.parts else "with a device attached"
        board = " --ssh USER@HOST" if has_dlc and manifest.parts else ""
        yield f"Next, {purpose}: {safe(shlex.join(['sh', str(bundle / script)]))}{board}"
        if manifest.deploy:
            on_board = shlex.join(["python", str(bundle / layout.APP_SCRIPT)])
            yield f"Or with no SDK, on a Linux board or here on the emulator: {safe(on_board)}"
        yield f"To judge what comes back from a device: {command_line('verify', bundle, '--results', 'device_results')}"
