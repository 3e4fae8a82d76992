"""The `hexagon` hop of a split model: the final outputs decide, unless a part is wrong in a way that they hide."""

from collections.abc import Mapping
from dataclasses import replace

from export_sdk.parity.verdict import NARROW_MISS_DB
from export_sdk.records import Finding, Hop


def with_parts(whole: Hop, alone: Mapping[int, Hop]) -> tuple[Hop, list[Finding]]:
    """`alone` has each NPU part's own hop, by its number."""
    failed = {number: hop for number, hop in alone.items() if hop.status == "failed"}
    # Suppression drops most of what a part gives, and on other inputs it keeps other rows.
    decisive = failed if whole.status != "passed" else {n: hop for n, hop in failed.items() if _misses_widely(hop)}
    if decisive:
        number, hop = next(iter(decisive.items()))
        reasons = [whole.reason] if whole.status == "failed" else []
        reasons.append(f"part {number} alone fails: {_plain(hop)}")
        blamed = replace(whole, layers=hop.layers, first_divergence=hop.first_divergence)
        return replace(blamed, status="failed", reason="; ".join(reasons)), []
    if whole.status == "failed":
        return replace(whole, reason=f"{whole.reason}; each NPU part passes alone"), []
    fix = "Confirm on more --samples."
    message = "Part {} alone narrowly misses the mark, though the model's outputs meet it: {}."
    return whole, [Finding("warning", None, message.format(number, _plain(hop)), fix) for number, hop in failed.items()]


def _misses_widely(hop: Hop) -> bool:
    missed = (output for output in hop.outputs if not output.passed)
    return any(output.slack_db is None or output.slack_db <= -NARROW_MISS_DB for output in missed)


def _plain(hop: Hop) -> str:
    return hop.reason.removesuffix(".")
