"""The sentences that the terminal's summary, the report and the JUnit file share."""

import json
from collections.abc import Mapping
from typing import Any

from export_sdk.bundle.deployable import deployable
from export_sdk.bundle.manifest import Manifest
from export_sdk.quantize.record import QuantizationRecord
from export_sdk.records import Check, Hop, OutputParity, Shape

RANDOM_ONLY = "Only random data was tried. Give --samples to prove the model on real inputs."
_HEADLINES = {"passed": "PASSED", "failed": "FAILED", "skipped": "NOT DEPLOYABLE"}
_REASON_LENGTH = 300


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shape_text(shape: Shape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def output_label(output: OutputParity) -> str:
    part = output.slice
    return f"{output.name} [{part.start}:{part.stop}] on axis {part.axis} ({part.name})" if part else output.name


def worst_figures(hop: Hop) -> str:
    """The hop's worst error and SQNR over its outputs, and its accuracy."""
    errors = [output.relative_error for output in hop.outputs if output.relative_error is not None]
    ratios = [output.sqnr_db for output in hop.outputs if output.sqnr_db is not None]
    parts = []
    if errors and ratios and not any(output.problem for output in hop.outputs):
        parts.append(f"error {max(errors):.2g}, SQNR {min(ratios):.1f} dB" if max(errors) else "identical")
    if hop.accuracy:
        parts.append(f"accuracy {hop.accuracy.before:.2f}% -> {hop.accuracy.after:.2f}%")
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
        if (names := [one.name for one in verdicts if one.status == outcome])
    ]
    if blockers := sum(finding.severity == "blocker" for finding in manifest.findings):
        parts.append(f"{counted(blockers, 'blocker')} for {manifest.config.soc}")
    return f"{headline(manifest)}: {reason}{'; '.join(parts) or 'no hop ran'}."


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list | tuple):
        return ",".join(map(value_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value_text(value)}" for name, value in settings.items())


def quantization_text(record: QuantizationRecord) -> str:
    shares = ", ".join(f"{share:.0%} {precision}" for precision, share in record["mac_share"].items() if share)
    samples = record["samples"]
    calibrated = counted(len(samples["calibration"]), "random sample" if samples["source"] == "random" else "sample")
    return f"{shares} of the multiply-accumulates; calibrated on {calibrated}, judged on {len(samples['judged'])}"
