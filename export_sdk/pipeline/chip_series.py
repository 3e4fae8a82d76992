"""One model's bundles for several chips. The model is read, frozen and proved once for all of them."""

import shutil
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from export_sdk.bundle import layout
from export_sdk.bundle.atomic import staged
from export_sdk.bundle.batch_entry import BatchEntry
from export_sdk.bundle.manifest import Manifest
from export_sdk.errors import ExportSdkError, InputError
from export_sdk.options.config import ExportConfig
from export_sdk.pipeline import stamps
from export_sdk.pipeline.opening import names_no_model
from export_sdk.pipeline.own_precision import with_own_precision
from export_sdk.pipeline.settings import require_ranges, settle_for_chip
from export_sdk.qualcomm.target import Target
from export_sdk.records import Progress
from export_sdk.sources import reference
from export_sdk.sources.forgetting import forgotten_afterwards
from export_sdk.sources.load import load_model
from export_sdk.sources.model import Model
from export_sdk.system.failures import as_our_error
from export_sdk.system.scratch import scratch_folder

if TYPE_CHECKING:
    from export_sdk.pipeline.stages import Proved

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Job:
    """A model's options, and a pending entry under each of its chips as it was typed."""

    config: ExportConfig
    chips: Sequence[tuple[str, BatchEntry]]
    live: Any = None
    recorded_hash: str | None = None


@dataclass(frozen=True)
class Run:
    """What all jobs of a batch share. `tools` is their digest; `force` exports unchanged bundles too."""

    log: Path
    progress: Progress
    tools: str
    force: bool


def export_series(job: Job, run: Run) -> Generator[BatchEntry, None, None]:
    """The finished entry of each chip in turn."""
    with ExitStack() as resources:
        series = _Series(job, run, resources)
        for soc, entry in job.chips:
            run.progress(f"== {entry.name}")
            done = _attempt(partial(series.export, soc, entry), run.log)
            if isinstance(done, ExportSdkError):
                done = replace(entry, outcome="error", exit_code=done.exit_code, error=str(done))
            yield done


class _KnownFault(ExportSdkError):
    """A fault that was met and put into words for an earlier chip."""

    def __init__(self, fault: ExportSdkError) -> None:
        super().__init__(fault.cause, fault.fix)
        self.exit_code = fault.exit_code


def _attempt(step: Callable[[], _Result], log: Path) -> _Result | ExportSdkError:
    try:
        return step()
    except ImportError:
        # It would stop every bundle, and it is how a native import reports Ctrl-C.
        raise
    except SystemExit as error:
        cause = f"The model's code called sys.exit({error.code!r:.80})."
        return InputError(cause, 'Put its script under `if __name__ == "__main__":`.')
    except Exception as error:
        return as_our_error(error, log)


def _required(result: _Result | ExportSdkError) -> _Result:
    if isinstance(result, ExportSdkError):
        raise _KnownFault(result)
    return result


@dataclass(frozen=True)
class _Source:
    """A model that was read, with its own precision in `config`. One with no `digest` is never skipped."""

    model: Model
    config: ExportConfig
    digest: str | None


class _Series:
    """A step that the chips share is taken when the first one needs it. Its result is kept, and so is its fault."""

    def __init__(self, job: Job, run: Run, resources: ExitStack) -> None:
        self._job, self._run, self._resources = job, run, resources
        self._is_reference = names_no_model(job.config, job.live)
        self._source: _Source | ExportSdkError | None = None
        self._proved: Proved | ExportSdkError | None = None
        self._data: str | None = None
        self._shared_log = b""

    @cached_property
    def _shared(self) -> Path:
        """The files that every chip's bundle starts with."""
        return self._resources.enter_context(scratch_folder())

    def export(self, soc: str, entry: BatchEntry) -> BatchEntry:
        self._source = self._source or self._shared_step(self._read)
        source = _required(self._source)
        config, target = settle_for_chip(replace(source.config, soc=soc, out_dir=entry.bundle, junit=None))
        require_ranges(config, target, source.model)
        recipe = stamps.recipe_digest(config, target, (self._run.tools, source.digest, self._job.recorded_hash))
        may_skip = source.digest and not self._run.force
        if may_skip and (kept := stamps.unchanged_manifest(entry.bundle, config, recipe)):
            self._run.progress("Unchanged")
            return replace(entry, outcome="unchanged", exit_code=0, error="", manifest=kept)
        manifest = self._write(source.model, config, target)
        stamps.write_stamp(entry.bundle, manifest, target, recipe, self._data)
        exit_code = 0 if manifest.status == "passed" else 1
        return replace(entry, outcome="exported", exit_code=exit_code, error="", manifest=manifest)

    def _shared_step(self, step: Callable[[], _Result]) -> _Result | ExportSdkError:
        start = self._run.log.stat().st_size
        result = _attempt(step, self._run.log)
        self._shared_log += self._log_since(start)
        return result

    def _read(self) -> _Source:
        config, live = self._job.config, self._job.live
        if self._is_reference:
            self._run.progress("Building the reference model")
            checkpoint = reference.save_reference(self._shared / layout.CHECKPOINT)
            return _Source(load_model(replace(config, model=checkpoint)), config, "the reference model")
        self._run.progress("Reading the model")
        read_at = time.time()
        with forgotten_afterwards() if stamps.runs_user_code(config) else nullcontext():
            model = load_model(config, live)
        digest = stamps.source_digest(model, config, read_at)
        return _Source(model, with_own_precision(config, model), digest)

    def _prove(self, model: Model, config: ExportConfig) -> "Proved":
        from export_sdk.pipeline.stages import prepare_for_export, write_proved

        prepared = prepare_for_export(model, config, self._run.progress)
        # Taken before the samples are read: one that changes meanwhile then shows in the next run.
        self._data = stamps.data_digest(config, prepared.clean.own_inputs)
        return write_proved(prepared, config, self._shared, self._run.progress)

    def _write(self, model: Model, config: ExportConfig, target: Target) -> Manifest:
        with staged(config.out_dir, model.files) as folder:
            from export_sdk.pipeline.stages import write_for_target

            self._proved = self._proved or self._shared_step(partial(self._prove, model, config))
            proved, start = _required(self._proved), self._run.log.stat().st_size
            for path in self._shared.iterdir():
                copy = partial(shutil.copytree, dirs_exist_ok=True) if path.is_dir() else shutil.copyfile
                copy(path, folder / path.name)
            if self._is_reference and model.path:
                own_checkpoint = folder / model.path.relative_to(self._shared)
                proved = replace(proved, source=replace(proved.source, path=own_checkpoint))
            manifest = write_for_target(proved, config, target, folder, self._job.recorded_hash, self._run.progress)
            (folder / layout.LOG).write_bytes(self._shared_log + self._log_since(start))
        return manifest

    def _log_since(self, start: int) -> bytes:
        with self._run.log.open("rb") as log:
            log.seek(start)
            return log.read()
