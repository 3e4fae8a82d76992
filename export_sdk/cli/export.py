"""The `export` command."""

from typing import Any

import click

from export_sdk.cli import options, output
from export_sdk.cli.batch import show_batch
from export_sdk.cli.summary import failure_line, summary
from export_sdk.options.batch_file import chip_names
from export_sdk.system.jsonable import to_json


@click.command("export")
@click.argument("model", required=False)
@options.graph_options
@options.source_options
@options.sample_options
@options.target_options
@options.config_options("dlc", "split", "emulator_timeout")
@options.config_options("precision", "tolerance", "min_sqnr", "min_agreement", "labels", "max_accuracy_drop")
@options.config_options("calibration", "random_calibration", "time_limit", "recipe")
@options.config_options("loops", "io", "fold_preprocessing", "rename")
@options.config_options("out_dir", "junit", "config")
@options.json_option
def command(model: str | None, as_json: bool, config: str | None, **given: Any) -> int:
    """Write a verified bundle.

    MODEL is a checkpoint, a frozen graph, a SavedModel, a Keras file or a .tflite. With no MODEL, the reference model
    is built, saved, restored and exported. With --soc A,B each chip gets a bundle in its own folder, as from `batch`.
    """
    # Slow to import, and of no use to --help.
    from export_sdk.api.batch import export_settled_for_chips
    from export_sdk.api.export import export_settled
    from export_sdk.pipeline.opening import settled

    settings, _ = settled(model, config, given)
    if len(chip_names(settings.soc)) > 1:
        return show_batch(export_settled_for_chips(settings, None, config, output.progress), as_json)
    result = export_settled(settings, None, config, output.progress)
    document = {"bundle": result.bundle, **to_json(result.manifest)} if as_json else None
    output.show(document, [summary(result.bundle, result.manifest)], as_json)
    if result.manifest.status == "passed":
        return 0
    output.progress(failure_line(result.manifest.verdicts))
    return 1
