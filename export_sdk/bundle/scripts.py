"""convert.sh and run_on_device.sh. Whatever comes from the model or the user enters them quoted."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.templating import render
from export_sdk.qualcomm.commands import output_heading, vendor_chain
from export_sdk.qualcomm.target import Target
from export_sdk.records import Endpoint


def _command(argv: Sequence[str]) -> str:
    """A command with each flag on its own line."""
    return argv[0] + "".join((" \\\n  " if word.startswith("-") else " ") + shlex.quote(word) for word in argv[1:])


def write_scripts(
    folder: Path,
    target: Target,
    inputs: Sequence[Endpoint],
    outputs: Sequence[Endpoint],
    files: Collection[str],
    passed: bool,
) -> dict[str, list[str]]:
    """Write both scripts for a bundle of these files, and return the vendor's commands by name."""
    calibration = layout.CALIBRATION_LIST if layout.CALIBRATION_LIST in files else layout.INPUT_LIST
    chain = vendor_chain(target, inputs, outputs, calibration, layout.OVERRIDES if layout.OVERRIDES in files else None)
    facts = {
        "passed": passed,
        "chain": chain,
        "release": "{}.{}".format(*target.release),
        "target": target,
        "precompiled": layout.DEPLOYED_MODEL in files,
        "our_dlc": next((name for name in layout.DLCS if name in files), None),
        "heading": output_heading(target, outputs),
    }
    for name in (layout.CONVERT_SCRIPT, layout.DEVICE_SCRIPT):
        render(folder / name, facts, {"command": _command})
    return {step.name: list(step.argv) for step in chain.steps}
