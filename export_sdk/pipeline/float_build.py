"""The float graph and its DLC: lowered, judged, and given another form where the emulator mishandles a layer."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.lowering.fusions.order import fused_layers
from export_sdk.lowering.lower import NodesRefused
from export_sdk.parity.budget import Search, next_search_seconds
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.layers import FAULTY_LAYER
from export_sdk.parity.rounding import rounded_activations, rounding_hop
from export_sdk.parity.verdict import Mark, worst_sqnr_db
from export_sdk.pipeline.artifacts import Artifacts
from export_sdk.pipeline.candidates import Candidate, first_candidate, write_candidate
from export_sdk.pipeline.compiler import Compiler
from export_sdk.pipeline.head_start import Begun
from export_sdk.qualcomm import guards, validator
from export_sdk.qualcomm.native.dlc import write_dlc
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from export_sdk.qualcomm.target import VENDOR_ROUTE, Target
from export_sdk.qualcomm.validator import Refused
from export_sdk.records import Finding, Hop, Progress
from export_sdk.runners.onnx import OnnxRunError, OnnxRunner
from export_sdk.runners.worker_errors import WorkerCrash, WorkerError, WorkerRefusal
from export_sdk.system import memory
from export_sdk.system.scratch import fresh_path

EMULATOR = "a run of Qualcomm's libraries on this host"
_IMPROVEMENT_DB = 1.0


def onnx_hop(examiner: Examiner, path: Path, progress: Progress) -> Hop:
    """Raises Refused if ONNX Runtime cannot run the file."""
    try:
        with OnnxRunner(path) as runner:
            if rounded_activations(examiner.model):
                return rounding_hop(examiner, runner, path)
            hop = examiner.float_hop("onnx", runner, progress)
            if hop.status != "failed":
                return hop
            progress("Looking for the layer that ONNX computes differently")
            return examiner.explained(hop, runner, path, examiner.float_mark)
    except OnnxRunError as error:
        raise Refused([Finding("warning", None, error.cause, VENDOR_ROUTE, "a run of ONNX Runtime")]) from error


class FloatBuild:
    """The steps from a clean graph to a judged DLC. One that raises a BlockedError leaves the earlier results."""

    def __init__(
        self,
        examiner: Examiner,
        target: Target,
        workspace: Path,
        progress: Progress,
        fusing: bool = True,
        begun: Begun | None = None,
    ) -> None:
        model = examiner.model
        self.made = Artifacts()
        self.compiler = begun.compiler if begun else Compiler(model, target, workspace)
        self.guarded: tuple[str, ...] = ()
        self.fused: dict[str, str] = {}
        self._fusing, self._begun = fusing, begun
        self._examiner, self.model = examiner, model
        self._target, self._workspace, self._progress = target, workspace, progress

    @property
    def onnx(self) -> Path:
        return self.made.files[layout.FLOAT_ONNX]

    def lower(self) -> None:
        if self._begun:
            self._adopt(self._begun.candidate.result())
        else:
            self._adopt(first_candidate(self.model, self._target, self._workspace, self._progress, self._fusing))

    def judge_onnx(self) -> None:
        try:
            self.made.hops["onnx"] = onnx_hop(self._examiner, self.onnx, self._progress)
        except Refused:
            del self.made.files[layout.FLOAT_ONNX]
            raise

    def write_dlc(self, graph: Path) -> None:
        path = fresh_path(self._workspace, layout.DLC)
        with self.compiler.reserve.worker() as worker:
            write_dlc(worker, self.compiler.shipped(graph).path, path, self._target.chip.soc_model)
        self.made.files[layout.DLC] = path

    def judge_in_fp16(self, mark: Mark) -> None:
        """Both hops and the DLC."""
        if no_fp16 := validator.fp16_findings(self._target.chip):
            self.judge_onnx()
            raise Refused(no_fp16)
        self._progress(f"Writing the DLC, and running its graph on the emulator of the {self._target.chip.part}")
        hops = self.made.hops
        hops["hexagon"] = self._first_verdict(mark)
        while hops["hexagon"].status == "failed":
            self._progress("Looking for the layer that the emulator computes differently")
            with self._emulator(next_search_seconds()) as runner:
                hops["hexagon"] = self._examiner.explained(hops["hexagon"], runner, self.onnx, mark)
            with Search(FAULTY_LAYER):
                candidate = self._guarding(hops["hexagon"].first_divergence)
                better = candidate and self._improvement(candidate, hops["hexagon"], mark)
            if not candidate or not better:
                return
            self._adopt(candidate)
            self.judge_onnx()
            self.write_dlc(self.onnx)
            hops["hexagon"] = better

    def _first_verdict(self, mark: Mark) -> Hop:
        """The emulator takes longest, so the onnx hop and the DLC are made meanwhile."""
        while True:
            with ThreadPoolExecutor(1) as pool, self.compiler.runner(self.onnx) as runner:
                emulated = pool.submit(self._examiner.hop, "hexagon", runner, mark, self._progress)
                # The emulator waits for the compiler, which therefore shares neither cores nor memory.
                memory.give_back()
                self.compiler.wait_for(self.onnx)
                self.judge_onnx()
                memory.give_back()
                self.write_dlc(self.onnx)
                try:
                    return emulated.result()
                except (WorkerRefusal, WorkerCrash) as error:
                    failure = error
            self._adopt(self._runnable_form(failure))

    def _improvement(self, candidate: Candidate, present: Hop, mark: Mark) -> Hop | None:
        """The candidate's hop, if it passes or is clearly better."""
        try:
            with self.compiler.runner(candidate.path) as runner:
                hop = self._examiner.hop("hexagon", runner, mark, self._progress)
        except WorkerError:
            return None
        gain = worst_sqnr_db(hop) - worst_sqnr_db(present)
        return hop if hop.status != "failed" or gain >= _IMPROVEMENT_DB else None

    def _runnable_form(self, failure: WorkerError) -> Candidate:
        """The validator took every node, and the emulator then refused the graph or crashed, without saying where."""
        self._progress("Looking for the layer that the emulator cannot run")
        seconds = min(next_search_seconds(), self._target.emulator_timeout)
        with Search("the layer that the emulator cannot run", seconds) as search:

            def open_emulator() -> HexagonRunner:
                search.report("Running the graph up to a layer")
                return self._emulator(search.seconds_left)

            node = self._examiner.first_unrunnable(open_emulator, self.onnx)
        if node is None and not search.seconds_left:
            search.give_up()
        if node is None:
            raise failure
        if candidate := self._guarding(node):
            return candidate
        verb = "has crashed on it" if isinstance(failure, WorkerCrash) else "cannot prepare it"
        raise NodesRefused({node: f"Qualcomm's emulator {verb}"}, EMULATOR) from failure

    def _guarding(self, layer: str | None) -> Candidate | None:
        """The model with the node behind this layer in its equivalent form too, if it has one that is untried."""
        suspect = layer and guards.guardable_behind(self.model, layer)
        if not suspect or suspect in self.guarded:
            return None
        self._progress(f"Trying an equivalent form of {suspect!r}")
        return write_candidate(self.model, [*self.guarded, suspect], self._workspace, self._progress, self._fusing)

    def _adopt(self, candidate: Candidate) -> None:
        self.made.files = {layout.FLOAT_ONNX: candidate.path}
        self.lowered, self.guarded = candidate.lowered, candidate.guarded
        self.fused = fused_layers(candidate.lowered)

    def _emulator(self, seconds: float) -> HexagonRunner:
        return HexagonRunner(self.onnx, self._target.chip.soc_model, min(seconds, self._target.emulator_timeout))
