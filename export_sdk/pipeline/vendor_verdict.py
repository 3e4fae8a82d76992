"""What follows from the `vendor` hop. It decides over convert.sh alone, since no other file is made from its two."""

from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.manifest import Manifest
from export_sdk.feeds.samples import Samples
from export_sdk.options.config import ExportConfig
from export_sdk.parity.vendor_hop import VENDOR_HOP, part_stages, vendor_hop
from export_sdk.parity.verdict import target_mark
from export_sdk.pipeline.artifacts import Artifacts
from export_sdk.pipeline.shipped import judged_positions, stored_examiner
from export_sdk.qualcomm.chips import find_chip
from export_sdk.records import Check, Finding, Hop
from export_sdk.report.wording import VENDOR_MISS, vendor_check
from export_sdk.runners.overridden import Stage


def vendor_findings(made: Artifacts, config: ExportConfig) -> list[Finding]:
    """A bundle that failed anyway needs no word of it."""
    if made.vendor is None or made.vendor.status != "failed" or made.has_failed:
        return []
    if made.has_passed:
        fix = "Use this bundle's own DLC, which passed, or judge the vendor's with `verify --results`."
    elif config.precision == "auto":
        fix = "Calibrate on more real samples, or judge the vendor's DLC with `verify --results`."
    else:
        fix = "--precision auto looks for the layers that need more bits."
    return [Finding("warning", None, f"{VENDOR_MISS}.", fix)]


def stored_stages(bundle: Path, manifest: Manifest) -> list[Stage]:
    """The converter's files in a bundle: those of each part, or of the whole."""
    joins_prelu = find_chip(manifest.config.soc).joins_prelu
    files = bundle / layout.QUANTISED_FROZEN, bundle / layout.OVERRIDES
    whole = Stage(*files, manifest.inputs, manifest.outputs, joins_prelu)
    return part_stages(manifest.parts, bundle.joinpath, joins_prelu) or [whole]


def checked_again(bundle: Path, manifest: Manifest, recorded: Hop, samples: Samples, expected: Samples) -> Check:
    """It fails only where the files do not bear out a pass, on which convert.sh relies."""
    if recorded.status != "passed":
        return vendor_check(recorded)
    stages = stored_stages(bundle, manifest)
    examiner, judged = stored_examiner(manifest, samples, expected), judged_positions(manifest)
    hop = vendor_hop(examiner, stages, judged, target_mark(manifest.config, quantised=True))
    return Check(VENDOR_HOP, "failed", hop.reason, hop.samples) if hop.status == "failed" else vendor_check(hop)
