"""Opens a graph for the `hexagon` hop in the form that ships, and keeps the files of each graph that was compiled."""

from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.qualcomm.native.precompiled import CompilingRunner, Precompiled
from export_sdk.qualcomm.target import Target
from export_sdk.runners.base import Runner
from export_sdk.system.scratch import fresh_path


class Compiler:
    """The compiler for one target. Each graph gets a folder of its own in the workspace."""

    def __init__(self, target: Target, workspace: Path) -> None:
        self._target, self._workspace = target, workspace
        self._runners: dict[Path, CompilingRunner] = {}

    def runner(self, graph: Path) -> Runner:
        model = fresh_path(self._workspace, Path(layout.DEPLOYED_MODEL).name)
        soc_model, timeout = self._target.chip.soc_model, self._target.emulator_timeout
        self._runners[graph] = CompilingRunner(graph, model, soc_model, timeout)
        return self._runners[graph]

    def precompiled(self, graph: Path) -> Precompiled | None:
        """The files that the last runner of this graph ran. None if it did not get so far."""
        return self._runners[graph].precompiled if graph in self._runners else None
