"""The `verify` command."""

import click

import export_sdk
from export_sdk.cli import options, output
from export_sdk.cli.summary import failure_line, verdict_lines
from export_sdk.report import wording


@click.command("verify")
@click.argument("bundle")
@click.option("--results", metavar="DIR", help="Judge the Result_N folders of run.py, snpe-net-run or qnn-net-run.")
@options.config_options("junit")
@options.json_option
def command(bundle: str, results: str | None, junit: str | None, as_json: bool) -> int:
    """Check a bundle again, or judge the results from a device.

    Checks the manifest and every file's hash, then runs model.pb and deploy/model.onnx on the bundle's samples. With
    --results it judges those instead, and writes device_report.html beside them. The bundle is never changed.
    """
    result = export_sdk.verify(bundle, results=results, junit=junit, progress=output.progress)
    lines = [f"{output.safe(result.bundle)}: {result.status}", verdict_lines(result.parity, result.checks)]
    lines += [output.safe(wording.run_text(hop.run)) for hop in result.parity if hop.run]
    lines += [f"Note: {output.safe(note)}" for note in result.notes]
    lines += [f"Report: {output.safe(result.report)}"] if result.report else []
    lines.append(output.safe(result.verdict))
    output.show(result, lines, as_json)
    if result.status == "passed":
        return 0
    output.progress(failure_line([*result.checks, *result.parity]))
    return 1
