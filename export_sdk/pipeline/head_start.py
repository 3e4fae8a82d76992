"""Begins the first float build early, so that Qualcomm's processes work while this one does something else."""

import importlib
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from export_sdk.qualcomm.native.reserve import Reserve
from export_sdk.qualcomm.target import Target
from export_sdk.records import Progress
from export_sdk.system.scratch import scratch_folder

if TYPE_CHECKING:
    from export_sdk.graph.inference import InferenceGraph
    from export_sdk.pipeline.candidates import Candidate
    from export_sdk.pipeline.compiler import Compiler

# The compiler, an emulator and the DLC writer.
_WORKERS = 3


@dataclass(frozen=True)
class Begun:
    """A whole model's first candidate, or what stopped its lowering, and the compiler that is at work on it."""

    candidate: "Future[Candidate]"
    compiler: "Compiler"


class HeadStart:
    """The workers start at once, and `begin` has them compile while model.pb is proved. It judges nothing.

    Does nothing unless the target gets a float DLC. Its files are in `folder` until it is closed.
    """

    def __init__(self, target: Target, folder: Path, progress: Progress) -> None:
        self.begun: Begun | None = None
        self._target, self._folder, self._progress = target, folder, progress
        self._is_wanted = not target.quantised and not target.obstacle
        with ExitStack() as stack:
            self._reserve = stack.enter_context(closing(Reserve(target.emulator_timeout)))
            self._reserve.fill(_WORKERS if self._is_wanted else 0)
            self._resources = stack.pop_all()

    def import_lowering(self) -> None:
        """For another thread, beside a native call. The library takes longer to import than most graphs to lower."""
        if self._is_wanted:
            importlib.import_module("onnx_ir")

    def begin(self, model: "InferenceGraph") -> None:
        if not self._is_wanted:
            return
        # Slow to import, and of no use to a plain model.pb.
        from export_sdk.pipeline.candidates import first_candidate
        from export_sdk.pipeline.compiler import Compiler
        from export_sdk.qualcomm.placement import Placement

        if not Placement(model, self._target).is_whole:
            self._reserve.close()
            return
        workspace = self._resources.enter_context(scratch_folder(self._folder))
        self.begun = Begun(Future(), Compiler(model, self._target, workspace, self._reserve))
        try:
            candidate = first_candidate(model, self._target, workspace, self._progress)
            self._resources.enter_context(self.begun.compiler.ahead(candidate.path))
        except Exception as error:
            # It counts only if model.pb passes.
            self.begun.candidate.set_exception(error)
        else:
            self.begun.candidate.set_result(candidate)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.begun = None
        self._resources.close()
