"""convert.sh and run_on_device.sh. Whatever comes from the model or the user enters them quoted."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

import jinja2

from export_sdk.config import ExportConfig
from export_sdk.qualcomm import releases
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.commands import output_heading, vendor_chain
from export_sdk.records import Endpoint


def _command(argv: Sequence[str]) -> str:
    """A command with each flag on its own line."""
    return argv[0] + "".join((" \\\n  " if word.startswith("-") else " ") + shlex.quote(word) for word in argv[1:])


def write_scripts(
    folder: Path, config: ExportConfig, inputs: Sequence[Endpoint], outputs: Sequence[Endpoint], passed: bool
) -> dict[str, list[str]]:
    """Write both scripts for the files that `folder` holds, and return the vendor's commands by name."""

    def present(*names: str) -> str | None:
        return next((name for name in names if (folder / name).is_file()), None)

    calibration = present("calibration_list.txt") or "input_list.txt"
    chain = vendor_chain(config, inputs, outputs, calibration, present("quantization_overrides.json"))
    release = releases.parse_release(config.sdk)
    our_dlc = present("model.dlc", "failed.dlc")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("export_sdk.bundle", "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # The shell has its own use for "{#".
        comment_start_string="{##",
    )
    templates.filters.update(quote=shlex.quote, command=_command, json=json.dumps)
    facts = {
        "passed": passed,
        "chain": chain,
        "release": "{}.{}".format(*release),
        "first_generation": release < releases.SECOND_GENERATION,
        "chip": find_chip(config.soc),
        "converter": config.converter,
        "runtime": config.runtime,
        "our_dlc": our_dlc and ("model.dlc" if passed else "failed.dlc"),
        "heading": output_heading(config.sdk, outputs),
    }
    for name in ("convert.sh", "run_on_device.sh"):
        script = folder / name
        script.write_text(templates.get_template(name + ".j2").render(facts), encoding="utf-8", newline="\n")
        # Executable for whoever may read it, so the user's umask holds.
        mode = script.stat().st_mode
        script.chmod(mode | (mode & 0o444) >> 2)
    return {step.name: list(step.argv) for step in chain.steps}
