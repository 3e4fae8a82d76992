"""The chip, against the release and the widths of the model's layers."""

from collections.abc import Collection

from export_sdk.qualcomm.findings.grouping import MANUAL
from export_sdk.qualcomm.releases import spelt
from export_sdk.qualcomm.target import Target
from export_sdk.records import Finding


def release_findings(target: Target) -> list[Finding]:
    """No blocker: the libraries may have come earlier than is known, and deploy/ needs no SDK."""
    chip, first = target.chip, target.release_for_chip
    if first is None:
        return []
    message = (
        f"Release {spelt(target.release)} of the SDK may lack the {chip.part}: its Hexagon v{chip.hexagon} is known "
        f"from {spelt(first)} on. The vendor's tools could then neither prepare nor run the model for it."
    )
    fix = f"Name the device's own chip with --soc, or use --sdk {spelt(first)} or later."
    return [Finding("warning", None, message, fix, "Qualcomm's release notes, and public build files")]


def width_findings(target: Target, precisions: Collection[str]) -> list[Finding]:
    """`precisions` are those that quantising gave the layers."""
    if not target.on_dsp or "w8a16" not in {target.precision, *precisions}:
        return []
    message = f"The {target.chip.part} has a DSP, for which the manual documents no 16-bit activations."
    return [Finding("blocker", None, message, "Use --precision w8a8, or a --soc with an HTP.", MANUAL)]


def description_findings(target: Target) -> list[Finding]:
    chip = target.chip
    if not chip.described:
        return []
    message = f"The {chip.part} is taken as described: Hexagon v{chip.hexagon}, soc_model {chip.soc_model}."
    fix = "Check that number: the compiler goes by it alone, and refuses every graph for one that it does not know."
    return [Finding("info", None, message, fix, "--soc")]
