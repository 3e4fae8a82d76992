"""Compiles a graph for a chip, and runs the compiled files as a device would: from disk, in another process."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.qualcomm.native import compiler_notes
from export_sdk.qualcomm.native.client import Worker
from export_sdk.qualcomm.native.pool import Usage, WorkerPool
from export_sdk.qualcomm.native.reserve import Reserve
from export_sdk.records import Arrays, DeviceTensor, MemoryTraffic
from export_sdk.runners.base import Runner
from export_sdk.runners.worker_errors import WorkerRefusal
from export_sdk.system.scratch import scratch_folder


@dataclass(frozen=True)
class Precompiled:
    """An ONNX file whose EPContext nodes stand for the context binaries beside it, and what compiling it showed."""

    model: Path
    binaries: tuple[Path, ...]
    ops: Mapping[str, int] = field(default_factory=dict)
    traffic: MemoryTraffic | None = None

    @property
    def files(self) -> dict[str, Path]:
        """By the name that each gets in the bundle."""
        return {f"{layout.DEPLOY}/{path.name}": path for path in (self.model, *self.binaries)}


class PrecompiledRunner(Runner):
    """A runner of a precompiled model on the emulator. Only its inputs can be fed, and only its outputs fetched.

    Only a `split` one may use the CPU. `timeout` covers all runs together. Raises the kinds of WorkerError.
    """

    def __init__(
        self, model: Path, soc_model: int, timeout: float, split: bool = False, reserve: Reserve | None = None
    ) -> None:
        self._model, self._soc_model = model.absolute(), soc_model
        self._file: dict[str, Any] = {"path": str(self._model), "soc_model": soc_model, "split": split}
        self._loaders = WorkerPool(reserve or Reserve(timeout))

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        self._get_ready()
        return self._run_on(self._loaders.first, feed, fetch)[1]

    def run_each(self, feeds: Iterable[Arrays], count: int, fetch: Sequence[str]) -> Iterator[Arrays]:
        self._get_ready()
        loaded, _ = self._loaders.first.ask("load_precompiled", **self._file)
        yield from self._loaders.map(partial(self._run_on, fetch=fetch), feeds, count, Usage(**loaded))

    def _get_ready(self) -> None:
        """Returns once the model's files exist."""

    def _run_on(self, worker: Worker, feed: Arrays, fetch: Sequence[str]) -> tuple[Usage, Arrays]:
        usage, results = worker.ask("run_precompiled", feed, fetch=list(fetch), **self._file)
        return Usage(**usage), results

    def close(self) -> None:
        self._loaders.close()


class CompilingRunner(PrecompiledRunner):
    """A runner that at once has another process compile `graph` into `model`.

    The first run waits for that and raises its errors; `precompiled` then has the files. `integers` are the edges
    whose scale and zero point an app will go by.
    """

    def __init__(
        self,
        graph: Path,
        model: Path,
        soc_model: int,
        timeout: float,
        integers: Collection[DeviceTensor] = (),
        reserve: Reserve | None = None,
    ) -> None:
        reserve = reserve or Reserve(timeout)
        super().__init__(model, soc_model, timeout, reserve=reserve)
        self.precompiled: Precompiled | None = None
        self._graph, self._compiler = graph.absolute(), reserve.worker()
        self._integers = integers
        self._thread = ThreadPoolExecutor(1)
        self._compiled = self._thread.submit(self._compile)

    def wait_for_compiler(self) -> None:
        wait([self._compiled])

    def _get_ready(self) -> None:
        self.precompiled = self._compiled.result()

    def _compile(self) -> Precompiled:
        graph, model = str(self._graph), str(self._model)
        with scratch_folder(self._model.parent) as notes:
            failed = True
            try:
                with self._compiler as compiler:
                    compiler.ask("compile", path=graph, soc_model=self._soc_model, model=model, notes=notes.name)
                failed = False
            finally:
                compiler_notes.log_complaints(notes, failed)
            ops, traffic = compiler_notes.read_ops(notes), compiler_notes.read_traffic(notes)
            _require_encodings(self._integers, compiler_notes.read_encodings(notes))
        self._loaders.first.take_over(compiler)
        binaries = tuple(sorted(self._model.parent.glob("*.bin")))
        if not binaries or not self._model.is_file():
            raise WorkerRefusal("Qualcomm's compiler did not write a context binary.", "Its words are in the log.")
        return Precompiled(self._model, binaries, ops, traffic)

    def close(self) -> None:
        self._compiler.close()
        self._thread.shutdown()
        super().close()


def _require_encodings(edges: Collection[DeviceTensor], compiled: Mapping[str, tuple[float, int]]) -> None:
    """The plugin gives some ops a grid of its own. A scale that is off by a twentieth would still pass the hop."""
    for edge in edges:
        if edge.scale is None or edge.name not in compiled:
            continue
        scale, zero_point = compiled[edge.name]
        if zero_point != edge.zero_point or not math.isclose(scale, edge.scale, rel_tol=1e-6):
            cause = (
                f"Qualcomm's compiler gave {edge.name!r} the scale {scale:g} and the zero point {zero_point}, "
                f"in place of {edge.scale:g} and {edge.zero_point}."
            )
            raise WorkerRefusal(cause, "Export with --io float.")
