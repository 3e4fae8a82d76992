"""The `check` command."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

import export_sdk
from export_sdk.cli import options, output
from export_sdk.cli.decisions import decision_lines
from export_sdk.cli.summary import part_lines
from export_sdk.errors import BlockedError
from export_sdk.report.wording import counted, finding_text, shape_text


@click.command("check")
@click.argument("model", required=False)
@options.target_options
@options.config_options("precision")
@options.graph_options
@options.source_options
@options.sample_options
@options.config_options("loops", "fold_preprocessing", "rename")
@options.config_options("split", "emulator_timeout", "config")
@options.json_option
def command(model: str | None, as_json: bool, **given: Any) -> int:
    """List everything that would stop a model on the target.

    Exits with 3 if any finding is a blocker. With no MODEL, the reference model is checked.
    """
    result = export_sdk.check(model, progress=output.progress, **given)
    output.show(result, _lines(result), as_json)
    return BlockedError.exit_code if result.status == "blocked" else 0


def _lines(result: "export_sdk.CheckResult") -> Iterator[str]:
    yield f"Target: {result.soc}, {result.runtime.upper()}, {result.precision}, SDK {output.safe(result.sdk)}"
    sides = (("input", result.inputs), ("output", result.outputs))
    yield output.table([(side, e.source, shape_text(e.shape), e.dtype) for side, ends in sides for e in ends], indent=2)
    yield from decision_lines(result.decisions, "--json")
    if result.parts:
        yield "`export` splits it into these parts:"
        yield part_lines(result.parts)
    for finding in result.findings:
        yield "\n" + output.safe(finding_text(finding))
        details = {"Fix": finding.fix, "Evidence": finding.evidence}
        for label, text in details.items():
            if text:
                yield f"  {label}: " + "\n    ".join(map(output.safe, text.split("\n")))
    counts = Counter(finding.severity for finding in result.findings)
    outlook = "" if counts["blocker"] else " `export` shows whether the numbers come out right."
    yield f"\n{counted(counts['blocker'], 'blocker')}, {counted(counts['warning'], 'warning')}.{outlook}"
