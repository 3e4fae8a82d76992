"""`batch`: many models for many chips, with a bundle for each pair."""

import gc
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.bundle.batch_entry import BatchEntry
from export_sdk.bundle.manifest import is_bundle
from export_sdk.errors import InputError
from export_sdk.options.batch_file import chip_names, read_batch_file
from export_sdk.options.config import ExportConfig
from export_sdk.options.files import recorded_source_hash, require_recorded_model
from export_sdk.options.values import given_path
from export_sdk.pipeline.chip_series import Job, Run, export_series
from export_sdk.pipeline.opening import logged, names_no_model, settled
from export_sdk.pipeline.stamps import tools_digest
from export_sdk.qualcomm.chips import find_chip
from export_sdk.records import Progress, silent
from export_sdk.report.index import check_index, write_index
from export_sdk.report.junit import check_destination, write_batch_junit
from export_sdk.system import chatter
from export_sdk.system.saving import PathLike


@dataclass(frozen=True)
class BatchResult:
    """An entry for each pair of a model and a chip, and the two files that list them."""

    index: Path
    junit: Path
    entries: tuple[BatchEntry, ...]

    @property
    def exit_code(self) -> int:
        """The highest of the entries'."""
        return max(entry.exit_code or 0 for entry in self.entries)

    @property
    def passed(self) -> bool:
        return all(entry.passed for entry in self.entries)

    @property
    def deployable(self) -> bool:
        return all(entry.deployable for entry in self.entries)


def batch(
    file: PathLike,
    *,
    out_dir: PathLike | None = None,
    junit: PathLike | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> BatchResult:
    """Export each model of a TOML or JSON file for each of its chips, into `out_dir`/MODEL/CHIP.

    A bundle that nothing has changed for is kept, unless `force` is set. A model's failure is an entry of the result;
    InputError is raised for a fault of the file or of `out_dir`, before any export.
    """
    path = given_path(file, "The batch file")
    plan = read_batch_file(path, out_dir=out_dir, junit=junit)
    jobs = []
    for name, config in plan.models.items():
        try:
            settings, _ = settled(None, config, {})
            jobs.append(Job(settings, _pending(name, settings)))
        except InputError as error:
            raise InputError(f"In models.{name} of {path}: {error.cause}", error.fix) from error
    return _export_all(jobs, plan.shared, force, progress)


def export_for_chips(
    model: Any = None,
    *,
    config: ExportConfig | Path | str | None = None,
    force: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> BatchResult:
    """As `export`, with a list of chips for `soc`: a batch of one model, whose bundles go into `out_dir`/CHIP."""
    return export_settled_for_chips(*settled(model, config, options), config, progress, force)


def export_settled_for_chips(
    settings: ExportConfig, live: Any, config: ExportConfig | Path | str | None, progress: Progress, force: bool = False
) -> BatchResult:
    """`config` is where the settings came from, which may be a manifest that records a source."""
    is_reference = names_no_model(settings, live)
    if is_reference:
        require_recorded_model(config)
    job = Job(settings, _pending("", settings), live, None if is_reference else recorded_source_hash(config))
    return _export_all([job], settings, force, progress)


def _pending(model: str, config: ExportConfig) -> list[tuple[str, BatchEntry]]:
    typed: dict[str, str] = {}
    for name in chip_names(config.soc):
        if not name:
            raise InputError(f"--soc {config.soc!r} has an empty name.", "Put one comma between two chips.")
        part = find_chip(name).part
        if part in typed:
            raise InputError(f"--soc names the {part} twice, as {typed[part]!r} and {name!r}.", "Keep one of the two.")
        typed[part] = name
    return [(name, BatchEntry(model, part, config.out_dir / model / part)) for part, name in typed.items()]


def _export_all(jobs: Sequence[Job], shared: ExportConfig, force: bool, progress: Progress) -> BatchResult:
    index, junit = shared.out_dir / layout.INDEX, shared.junit or shared.out_dir / layout.BATCH_JUNIT
    _check_out_dir(shared.out_dir)
    check_index(index)
    check_destination(junit)
    entries = {entry.name: entry for job in jobs for _, entry in job.chips}

    def publish() -> None:
        write_index(index, list(entries.values()))
        write_batch_junit(junit, list(entries.values()))

    # From the start, so that a run that is killed leaves no verdict of an earlier one standing.
    publish()
    with chatter.captured() as log:
        run = Run(log, logged(progress), tools_digest(), force)
        for job in jobs:
            with closing(export_series(job, run)) as series:
                for entry in series:
                    entries[entry.name] = entry
                    publish()
            # TensorFlow's graphs hold their weights in cycles.
            gc.collect()
    return BatchResult(index, junit, tuple(entries.values()))


def _check_out_dir(out_dir: Path) -> None:
    if os.path.isfile(out_dir):  # noqa: PTH113
        raise InputError(f"--out-dir {out_dir} is a file.", "Name a folder.")
    if is_bundle(out_dir):
        cause = f"--out-dir {out_dir} is a single bundle, and its files would lie stale beside the new ones."
        raise InputError(cause, "Name another folder; this one is untouched.")
