"""convert.sh and run_on_device.sh. Whatever comes from the model or the user enters them quoted."""

import json
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.bundle.templating import render
from export_sdk.qualcomm import releases
from export_sdk.qualcomm.commands import Chain, Place, Step, output_heading, vendor_chain
from export_sdk.qualcomm.findings.chip import release_findings
from export_sdk.qualcomm.target import Target
from export_sdk.records import Endpoint, Finding, Hop, Part


def _command(argv: Sequence[str]) -> str:
    """A command with each flag on its own line."""
    return argv[0] + "".join((" \\\n  " if word.startswith("-") else " ") + shlex.quote(word) for word in argv[1:])


def _has_fp16_layers(folder: Path, overrides: str | None) -> bool:
    tables = json.loads((folder / overrides).read_bytes()).values() if overrides else ()
    return any(entry.get("dtype") == "float" for table in tables for entries in table.values() for entry in entries)


def _chain_of_parts(folder: Path, target: Target, parts: Sequence[Part]) -> Chain:
    """The first NPU part's steps have the names of a whole model's; the others' end in their part's number."""
    steps: list[Step] = []
    files: dict[str, Any] = {}
    warnings: list[str] = []
    platform = None
    for number, part in enumerate(parts, 1):
        if part.pb and part.input_list:
            place = Place(part.pb, f"{layout.VENDOR}/part_{number}", part.quantised_pb)
            calibration = part.calibration_list or part.input_list
            in_fp16 = _has_fp16_layers(folder, part.overrides)
            chain = vendor_chain(target, part.inputs, part.outputs, calibration, part.overrides, place, in_fp16)
            platform = chain.platform
            ending = f"_{number}" if steps else ""
            steps += [replace(step, name=step.name + ending) for step in chain.steps]
            files |= chain.files
            warnings += [warning for warning in chain.warnings if warning not in warnings]
    # A missing optional tool ends the script, which must have converted every part by then.
    return Chain(tuple(sorted(steps, key=lambda step: step.optional)), files, tuple(warnings), platform)


def write_scripts(
    folder: Path,
    target: Target,
    inputs: Sequence[Endpoint],
    outputs: Sequence[Endpoint],
    files: Collection[str],
    passed: bool,
    parts: Sequence[Part] = (),
    doubts: Sequence[Finding] = (),
    vendor: Hop | None = None,
) -> dict[str, list[str]]:
    """Write both scripts for a bundle of these files, and return the vendor's commands by name.

    convert.sh shows the `doubts` before its first step.
    """
    if parts:
        chain = _chain_of_parts(folder, target, parts)
    else:
        calibration = layout.CALIBRATION_LIST if layout.CALIBRATION_LIST in files else layout.INPUT_LIST
        overrides = layout.OVERRIDES if layout.OVERRIDES in files else None
        place = Place(tuned_model=layout.QUANTISED_FROZEN if layout.QUANTISED_FROZEN in files else None)
        chain = vendor_chain(
            target, inputs, outputs, calibration, overrides, place, _has_fp16_layers(folder, overrides)
        )
    doubts = [*release_findings(target), *doubts]
    facts = {
        "passed": passed,
        "chain": chain,
        "vendor_failed": vendor is not None and vendor.status == "failed",
        "split": bool(parts),
        "release": releases.spelt(target.release),
        "warnings": [*chain.warnings, *(f"{doubt.message} {doubt.fix}" for doubt in doubts)],
        "target": target,
        "precompiled": layout.DEPLOYED_MODEL in files,
        "our_dlc": next((name for name in layout.DLCS if name in files), None),
        "heading": output_heading(target, outputs),
    }
    for name in (layout.CONVERT_SCRIPT, layout.DEVICE_SCRIPT):
        render(folder / name, facts, {"command": _command})
    return {step.name: list(step.argv) for step in chain.steps}
