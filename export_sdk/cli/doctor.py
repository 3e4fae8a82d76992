"""The `doctor` command."""

from collections import defaultdict

import click

import export_sdk
from export_sdk.cli import output
from export_sdk.cli.options import json_option


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Show versions, paths and what works on this host. TensorFlow, the DLC writer and the emulator are really run."""
    result = export_sdk.doctor(progress=output.progress)
    if as_json:
        output.echo_json(result)
        return
    sections = {
        f"Host: {result.host}": (result.python, result.tensorflow, result.dlc_writer, result.emulator),
        "Libraries": result.libraries,
        "Tools on the PATH": result.tools,
    }
    fixes = defaultdict(list)
    for title, parts in sections.items():
        rows = [
            (part.name, part.status, part.version, "; ".join(filter(None, [part.path, part.detail]))) for part in parts
        ]
        output.echo(f"{title}\n{output.table(rows, indent=2)}\n")
        for part in parts:
            if part.fix:
                fixes[part.fix].append(part.name)
    for fix, names in fixes.items():
        output.echo(f"{', '.join(names)}\n  {fix}")
