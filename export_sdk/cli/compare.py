"""The `compare` command."""

from collections.abc import Iterator
from typing import Any

import click

import export_sdk
from export_sdk.cli import options, output
from export_sdk.report.wording import counted, output_label, task_figures


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.option("--layers", is_flag=True, help="Compare every layer, and name the first that diverges.")
@click.option("--tolerance", type=float, metavar="X", help="The largest relative error that passes. Default: 1e-4.")
@options.config_options("min_sqnr", "min_agreement")
@options.graph_options
@options.source_options
@options.sample_options
@options.config_options("soc", "emulator_timeout")
@options.json_option
def command(a: str, b: str, as_json: bool, **given: Any) -> int:
    """Judge the parity of two models, with A as the reference.

    Each is a source model, a .pb, a bundle, BUNDLE/model.onnx, or BUNDLE/model.dlc for the bundle on the Hexagon
    emulator. Exits with 1 if they differ.
    """
    result = export_sdk.compare(a, b, progress=output.progress, **given)
    output.show(result, _lines(result), as_json)
    return 0 if result.status == "passed" else 1


def _figures(error: float | None, sqnr_db: float | None) -> tuple[str, str]:
    return ("-", "-") if error is None else (f"{error:.2g}", f"{sqnr_db:.1f} dB" if error else "exact")


def _lines(result: "export_sdk.Comparison") -> Iterator[str]:
    if result.layers:
        rows = [
            (
                layer.name,
                layer.op,
                *_figures(layer.relative_error, layer.sqnr_db),
                *_figures(layer.own_relative_error, layer.own_sqnr_db),
                "<- first" if layer.name == result.first_divergence else "diverged" * layer.diverged,
            )
            for layer in result.layers
        ]
        yield output.table(rows, ("layer", "op", "error", "SQNR", "own error", "own SQNR", "")) + "\n"
    outputs = [
        (
            output_label(one),
            *_figures(one.relative_error, one.sqnr_db),
            "passed" if one.passed else "FAILED",
            one.problem or task_figures(one),
        )
        for one in result.outputs
    ]
    yield output.table(outputs, ("output", "error", "SQNR", "", ""))
    yield from (output.safe(f"Note: {note}") for note in result.notes)
    tried = counted(result.samples, "random sample" if result.random_samples else "sample")
    yield f"{'Passed' if result.status == 'passed' else 'FAILED'} on {tried} (needs {result.mark})."
    if result.first_divergence:
        yield f"First layer that diverges: {output.safe(result.first_divergence)}"
    elif result.status != "passed" and not result.layers:
        yield "--layers finds the first layer that diverges."
