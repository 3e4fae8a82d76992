"""`export`: from a model to a verified bundle."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.bundle.atomic import staged
from export_sdk.bundle.manifest import Manifest
from export_sdk.errors import InputError
from export_sdk.options.batch_file import chip_names
from export_sdk.options.config import ExportConfig
from export_sdk.options.files import recorded_source_hash, require_recorded_model
from export_sdk.pipeline.head_start import HeadStart
from export_sdk.pipeline.opening import logged, names_no_model, settled
from export_sdk.pipeline.own_precision import load_for_precision
from export_sdk.pipeline.settings import require_ranges, settle_export
from export_sdk.records import Progress, silent
from export_sdk.report.junit import check_destination, export_checks, write_junit
from export_sdk.sources import reference
from export_sdk.sources.load import load_model
from export_sdk.system import chatter
from export_sdk.system.importing import import_tensorflow_alone
from export_sdk.system.memory import memory_explained


@dataclass(frozen=True)
class ExportResult:
    """A bundle's folder and its manifest."""

    bundle: Path
    manifest: Manifest

    @property
    def passed(self) -> bool:
        """Whether every hop that ran passed. A failed bundle is written too, as evidence."""
        return self.manifest.status == "passed"

    @property
    def deployable(self) -> bool:
        """Whether everything that the target needs exists and passed."""
        return bool(self.manifest.deployable)


@memory_explained()
def export(
    model: Any = None, *, config: ExportConfig | Path | str | None = None, progress: Progress = silent, **options: Any
) -> ExportResult:
    """Export a path, a Keras model, a tf.function or a Session; with none, the reference model.

    `options` are the fields of ExportConfig, and win over `config`. Raises InputError for bad input or a model that
    cannot be exported safely, and BlockedError when `dlc=True` cannot be met.
    """
    settings, live = settled(model, config, options)
    if len(chip_names(settings.soc)) > 1:
        cause = f"export() writes one bundle, but soc names several chips: {settings.soc!r}."
        raise InputError(cause, "Call export_for_chips() with the same arguments.")
    return export_settled(settings, live, config, progress)


def export_settled(
    settings: ExportConfig, live: Any, config: ExportConfig | Path | str | None, progress: Progress
) -> ExportResult:
    """`config` is where the settings came from, which may be a manifest that records a source."""
    loaded = load_for_precision(settings)
    settings, target = settle_export(settings, loaded)
    if settings.junit:
        check_destination(settings.junit)
    is_reference = names_no_model(settings, live)
    if is_reference:
        require_recorded_model(config)
    recorded_hash = None if is_reference else recorded_source_hash(config)
    progress = logged(progress)
    with chatter.captured() as log:
        progress("Building the reference model" if is_reference else "Reading the model")
        source = None if is_reference else loaded or load_model(settings, live)
        require_ranges(settings, target, source)
        with (
            staged(settings.out_dir, source.files if source else ()) as folder,
            HeadStart(target, folder, progress) as head_start,
        ):
            import_tensorflow_alone()
            from export_sdk.pipeline.stages import write_bundle

            if source is None:
                source = load_model(replace(settings, model=reference.save_reference(folder / layout.CHECKPOINT)))
            manifest = write_bundle(source, settings, target, folder, recorded_hash, progress, head_start)
            shutil.copyfile(log, folder / layout.LOG)
    if settings.junit:
        write_junit(settings.junit, manifest.parity, export_checks(manifest))
    return ExportResult(settings.out_dir, manifest)
