"""Opens a graph for the `hexagon` hop in the form that ships, and keeps the files of each graph that was compiled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.errors import listed
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import with_port
from export_sdk.qualcomm.native.precompiled import CompilingRunner, Precompiled
from export_sdk.qualcomm.native.reserve import Reserve
from export_sdk.qualcomm.target import Target
from export_sdk.records import DeviceTensor, Endpoint, Finding
from export_sdk.runners.base import Runner
from export_sdk.runners.converting import NativeRunner
from export_sdk.system.scratch import fresh_path


@dataclass(frozen=True)
class ShippedGraph:
    """What the DLC and the precompiled model are made from, and its edges that became `integers`, by tensor."""

    path: Path
    integers: Mapping[str, DeviceTensor] = field(default_factory=dict)


def on_device(endpoints: Sequence[Endpoint], integers: Mapping[str, DeviceTensor]) -> tuple[Endpoint, ...]:
    def device(endpoint: Endpoint) -> DeviceTensor:
        name = with_port(endpoint.name)
        return integers.get(name) or DeviceTensor(name, endpoint.dtype)

    return tuple(replace(endpoint, device=device(endpoint)) for endpoint in endpoints)


def float_edge_findings(model: InferenceGraph, integers: Mapping[str, DeviceTensor], target: Target) -> list[Finding]:
    ends = on_device((*model.inputs, *model.outputs), integers)
    left = [end.name for end in ends if end.device and end.device.dtype.startswith("float")]
    if target.io != "native" or not left:
        return []
    message = f"In spite of --io native, the device has floats for {listed(left)}: no layer in integers lies there."
    fix = "Go by each endpoint's `device` in the manifest."
    fix += " --precision w8a16 leaves no layer in fp16." if target.precision == "auto" else ""
    return [Finding("warning", left[0], message, fix)]


class Compiler:
    """The compiler for one model and target. Each graph gets a folder of its own in the workspace."""

    def __init__(self, model: InferenceGraph, target: Target, workspace: Path, reserve: Reserve | None = None) -> None:
        self.reserve = reserve or Reserve(target.emulator_timeout)
        self._target, self._workspace, self._endpoints = target, workspace, (*model.inputs, *model.outputs)
        self._joints = set(map(with_port, model.joints))
        self._runners: dict[Path, CompilingRunner] = {}
        self._native: dict[Path, ShippedGraph] = {}
        self._ahead: dict[Path, Runner] = {}

    @contextmanager
    def ahead(self, graph: Path) -> Iterator[None]:
        """Compiling starts now, for the first call of `runner` with this graph in the block."""
        with self.runner(graph) as self._ahead[graph]:
            try:
                yield
            finally:
                self._ahead.clear()

    def shipped(self, graph: Path) -> ShippedGraph:
        if self._target.io != "native":
            return ShippedGraph(graph)
        if graph not in self._native:
            from export_sdk.quantize.native import write_native

            path = fresh_path(self._workspace, graph.name)
            self._native[graph] = ShippedGraph(path, write_native(graph, path, self._joints))
        return self._native[graph]

    def runner(self, graph: Path) -> Runner:
        """It takes and gives real values, whatever the compiled files do."""
        if graph in self._ahead:
            return self._ahead.pop(graph)
        shipped = self.shipped(graph)
        model = fresh_path(self._workspace, Path(layout.DEPLOYED_MODEL).name)
        soc_model, timeout = self._target.chip.soc_model, self._target.emulator_timeout
        integers = shipped.integers.values()
        self._runners[graph] = CompilingRunner(shipped.path, model, soc_model, timeout, integers, self.reserve)
        return NativeRunner(self._runners[graph], on_device(self._endpoints, shipped.integers))

    def wait_for(self, graph: Path) -> None:
        """Until the compiler of this graph's last runner has ended, in whatever way."""
        self._runners[graph].wait_for_compiler()

    def precompiled(self, graph: Path) -> Precompiled | None:
        """The files that the last runner of this graph ran. None if it did not get so far."""
        return self._runners[graph].precompiled if graph in self._runners else None
