"""The `run` command."""

from typing import Any

import click

import export_sdk
from export_sdk.cli import options, output
from export_sdk.cli.values import headline, with_values

_SHOWN_SAMPLES = 4


@click.command("run")
@click.argument("model", required=False)
@click.option("--fetch", metavar="TENSOR", multiple=True, help="Any tensor or layer. Repeatable. Default: the outputs.")
@click.option("--save", metavar="FILE.npz", help="Save each tensor by name, as [samples, *shape].")
@options.config_options("inputs", "consts", "batch_norm")
@options.source_options
@options.sample_options
@options.config_options("soc", "emulator_timeout")
@options.json_option
def command(model: str | None, as_json: bool, **given: Any) -> None:
    """Show the values of any tensors.

    MODEL is a source model, a bundle, BUNDLE/model.onnx or BUNDLE/model.dlc; with none, the reference model. Without
    --samples it gets one random sample, a bundle its own first, and the reference model the reference sample.
    """
    result = export_sdk.run(model, progress=output.progress, **given)
    if as_json:
        output.echo_json(result)
        return
    lines = [output.safe(f"Note: {note}") for note in result.notes]
    for index, sample in enumerate(result.samples):
        lines.append(f"Sample: {output.safe(sample.origin)}")
        lines += map(with_values if index < _SHOWN_SAMPLES and not result.saved else headline, sample.tensors.values())
    lines.append(f"{result.seconds_per_run * 1000:,.2f} ms per run after a warm-up, on {result.engine}")
    if result.saved:
        lines.append(f"Wrote {output.safe(result.saved)}")
    output.echo("\n".join(lines))
