"""The `batch` command."""

from typing import TYPE_CHECKING

import click

import export_sdk
from export_sdk.cli import options, output
from export_sdk.system.jsonable import to_json

if TYPE_CHECKING:
    from export_sdk.api.batch import BatchResult


@click.command("batch")
@click.argument("file")
@click.option("--out-dir", metavar="DIR", help="The folder for all bundles. Default: the file's, or else export_out.")
@click.option("--junit", metavar="FILE", help="The verdicts as JUnit XML. Default: junit.xml in that folder.")
@click.option("--force", is_flag=True, help="Export unchanged bundles again too.")
@options.json_option
def command(file: str, out_dir: str | None, junit: str | None, force: bool, as_json: bool) -> int:
    """Export many models for many chips, with a bundle for each pair in DIR/MODEL/CHIP.

    FILE is TOML or JSON. Its top level has the options of `export` for all models, such as soc = ["SM8650",
    "SM8750"], and each table [models.NAME] has those of one model. The exit status is the highest of the bundles'.
    """
    result = export_sdk.batch(file, out_dir=out_dir, junit=junit, force=force, progress=output.progress)
    return show_batch(result, as_json)


def show_batch(result: "BatchResult", as_json: bool) -> int:
    """Returns the exit status."""
    from export_sdk.report.index import overall, row_of

    rows = list(map(row_of, result.entries))
    cells = [
        (row.entry.bundle, row.verdict, row.precision, row.size, "unchanged" * (row.entry.outcome == "unchanged"))
        for row in rows
    ]
    # A model's fault is that of all its chips, and is told once.
    names_by_reason: dict[str, list[str]] = {}
    for row in rows:
        names_by_reason.setdefault(row.reason, []).append(row.entry.name)
    reasons = [f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items() if reason]
    if any(row.entry.model and " --" in row.reason for row in rows):
        reasons.append("An option that a message names goes into the model's table in the batch file.")
    files = output.safe(f"See {result.index} and {result.junit}.")
    lines = [output.table(cells, ("Bundle", "Verdict", "Precision", "Size", "")), "", *reasons, files, overall(rows)[1]]
    status = "passed" if result.passed else "failed"
    document = {"status": status, "exit_code": result.exit_code, "deployable": result.deployable, **to_json(result)}
    output.show(document, lines, as_json)
    if failed := [row for row in rows if not row.entry.passed]:
        worst = max(failed, key=lambda row: row.entry.exit_code or 0)
        count = f"{len(failed)} of {len(rows)} bundles did not pass."
        output.progress(f"Error: {count} {worst.entry.name}: {worst.reason.splitlines()[0]}")
    return result.exit_code
