"""The sentences that the terminal's summary, the report and the JUnit file share."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from export_sdk.bundle import layout
from export_sdk.bundle.deployable import deployable
from export_sdk.bundle.manifest import Manifest
from export_sdk.parity.shares import interval_text, share_text
from export_sdk.quantize.record import QuantizationRecord
from export_sdk.records import Check, Cost, DeviceRun, Finding, Hop, OutputParity, Shape

RANDOM_ONLY = "Only random data was tried. Give --samples to prove the model on real inputs."
VENDOR_MISS = f"{layout.QUANTISED_FROZEN} fails in simulation, so {layout.CONVERT_SCRIPT} needs --force"
PROCESSORS = {"host": "host", "npu": "NPU"}
_HEADLINES = {"passed": "PASSED", "failed": "FAILED", "skipped": "NOT DEPLOYABLE"}
_REASON_LENGTH = 300
_TASK_SQNR = {
    "series": "SQNR by the usual call",
    "residual": "SQNR of the residual",
    "detections": "SQNR of the matches",
}
_AGREEING = {"scores": "same top-1", "probabilities": "same top-1", "discrete": "equal"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shape_text(shape: Shape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def output_label(output: OutputParity) -> str:
    part = output.slice
    return f"{output.name} [{part.start}:{part.stop}] on axis {part.axis} ({part.name})" if part else output.name


def worst_figures(hop: Hop) -> str:
    """The hop's worst error and SQNR over its outputs, and its accuracy."""
    real = [output for output in hop.outputs if not output.agreement or output.kind in ("scores", "probabilities")]
    errors = [output.relative_error for output in real if output.relative_error is not None]
    ratios = [output.sqnr_db for output in real if output.sqnr_db is not None]
    parts = []
    if errors and ratios and not any(output.problem for output in hop.outputs):
        parts.append(f"error {max(errors):.2g}, SQNR {min(ratios):.1f} dB" if max(errors) else "identical")
    # Of the outputs of one kind, the one that is nearest to its mark.
    worst_last = sorted(hop.outputs, key=lambda one: (one.passed, one.slack_db or 0), reverse=True)
    parts += filter(None, map(task_figures, {one.kind: one for one in worst_last if one.kind != "count"}.values()))
    if accuracy := hop.accuracy:
        after = accuracy.right_after
        interval = f" ({interval_text(after)})" if after else ""
        parts.append(f"accuracy {accuracy.before:.2f}% -> {accuracy.after:.2f}%{interval}")
    return ", ".join(parts)


def task_figures(output: OutputParity) -> str:
    """The figures that only this kind of output has."""
    parts = []
    if output.task_sqnr_db is not None:
        parts.append(f"{_TASK_SQNR.get(output.kind, 'centred SQNR')} {output.task_sqnr_db:.1f} dB")
    if output.agreement:
        parts.append(f"{_AGREEING.get(output.kind, 'matched')} {share_text(output.agreement)}")
    return ", ".join(parts)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


def headline(manifest: Manifest) -> str:
    """PASSED only where there is something to ship."""
    return _HEADLINES[deployable(manifest).status]


def verdict(manifest: Manifest) -> str:
    """One line in which a skipped hop cannot be taken for a passed one, nor a blocker be missed."""
    shipping = deployable(manifest)
    reason = f"{cut(shipping.reason, _REASON_LENGTH)} So far: " if shipping.status == "skipped" else ""
    verdicts: list[Hop | Check] = [*manifest.parity, *(check for check in manifest.checks if check.status == "failed")]
    parts = [
        f"{', '.join(names)} {outcome}"
        for outcome in ("failed", "passed", "skipped")
        if (names := [_verdict_name(one) for one in verdicts if one.status == outcome])
    ]
    if manifest.vendor_failed and shipping.status != "failed":
        parts.append(VENDOR_MISS)
    if blockers := sum(finding.severity == "blocker" for finding in manifest.findings):
        parts.append(f"{counted(blockers, 'blocker')} for {manifest.config.soc}")
    return f"{headline(manifest)}: {reason}{'; '.join(parts) or 'no hop ran'}."


def _verdict_name(one: Hop | Check) -> str:
    return f"{one.name} (emulated)" if isinstance(one, Hop) and one.run and one.run.emulator else one.name


def vendor_check(hop: Hop) -> Check:
    """Among the verdicts that decide over the bundle, a miss of the `vendor` hop counts as skipped."""
    if hop.status == "failed":
        return Check(hop.name, "skipped", f"{VENDOR_MISS}: {hop.reason}", hop.samples)
    return Check(hop.name, hop.status, hop.reason or worst_figures(hop), hop.samples)


def run_text(run: DeviceRun) -> str:
    """Where the results were made, and how fast."""
    place = "the emulator, not on a device" if run.emulator else f"the NPU of {run.chip or 'an unnamed chip'}"
    text = f"Ran on {place}" + (f", with {settings_text(run.runtime)}." if run.runtime else ".")
    if run.median_ms is None or run.p95_ms is None:
        return text
    figures = f"median {run.median_ms:.3f} ms, 95th percentile {run.p95_ms:.3f} ms"
    caveat = " (meaningless on the emulator)" if run.emulator else ""
    return f"{text} Latency over {counted(run.runs, 'run')}: {figures}{caveat}."


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list | tuple):
        return ",".join(map(value_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value_text(value)}" for name, value in settings.items())


def finding_text(finding: Finding) -> str:
    where = f"{finding.node}: " if finding.node and finding.node not in finding.message else ""
    return f"{finding.severity}: {where}{finding.message}"


def precisions_text(record: QuantizationRecord) -> str:
    return ", ".join(f"{share:.0%} {precision}" for precision, share in record["mac_share"].items() if share)


def quantization_text(record: QuantizationRecord) -> str:
    samples = record["samples"]
    calibrated = counted(len(samples["calibration"]), "random sample" if samples["source"] == "random" else "sample")
    ranges = "with its trained ranges" if samples["source"] == "trained" else f"calibrated on {calibrated}"
    return f"{precisions_text(record)} of the multiply-accumulates; {ranges}, judged on {len(samples['judged'])}"


def bytes_text(count: int) -> str:
    return f"{_in_thousands(count, ('', 'k', 'M', 'G'))}B"


def _in_thousands(count: int, units: Sequence[str]) -> str:
    """Three digits and their unit."""
    rounded = float(f"{count:.3g}")
    power = min((len(f"{rounded:.0f}") - 1) // 3, len(units) - 1)
    return f"{rounded / 1000**power:g} {units[power]}"


def cost_text(cost: Cost) -> str:
    macs = _in_thousands(cost.macs, ("", "thousand", "million", "billion")).rstrip()
    parts = [f"{macs} multiply-accumulates", f"{bytes_text(cost.weight_bytes)} of weights"]
    if cost.ops is not None:
        parts.append(f"{counted(cost.ops, 'op')} in the DLC")
    if traffic := cost.memory_traffic:
        parts.append(f"{bytes_text(traffic.read_bytes + traffic.write_bytes)} of memory traffic a run")
    return ", ".join(parts)
