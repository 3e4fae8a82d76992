"""What the commands that take a model do first: settle the options, and quieten the libraries."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from export_sdk.options.config import ExportConfig
from export_sdk.options.files import make_config
from export_sdk.options.renames import parse_renames
from export_sdk.options.specs import parse_const, parse_input, parse_tensor
from export_sdk.records import Progress
from export_sdk.sources import reference
from export_sdk.system import chatter
from export_sdk.system.scratch import scratch_folder


def settled(
    model: Any, config: Path | str | ExportConfig | None, options: Mapping[str, Any]
) -> tuple[ExportConfig, Any]:
    """The options, and the model again if it is a live one and no path."""
    live = None if model is None or isinstance(model, str | os.PathLike) else model
    settings = make_config(config, model=model if live is None else None, **options)
    # A malformed spec is refused before anything slow is imported.
    for parse, texts in (
        (parse_input, settings.inputs),
        (parse_tensor, settings.outputs),
        (parse_const, settings.consts),
    ):
        for text in texts:
            parse(text)
    parse_renames(settings.rename)
    return settings if live is None else replace(settings, model=None), live


def names_no_model(config: ExportConfig, live: Any) -> bool:
    return live is None and not (config.model or config.graph or config.builder)


def logged(progress: Progress) -> Progress:
    def report(message: str) -> None:
        logging.getLogger(__name__).info("%s", message)
        progress(message)

    return report


@contextmanager
def model_or_reference(config: ExportConfig, live: Any) -> Iterator[ExportConfig]:
    """The config, which names the reference model's checkpoint if it named no model."""
    with chatter.captured():
        if not names_no_model(config, live):
            yield config
            return
        with scratch_folder() as folder:
            yield replace(config, model=reference.save_reference(folder))
