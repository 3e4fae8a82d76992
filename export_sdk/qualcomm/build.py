"""Lowers a model, writes its DLC and judges both."""

import importlib.metadata
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from export_sdk.config import ExportConfig
from export_sdk.errors import BlockedError
from export_sdk.feeds.samples import Samples
from export_sdk.parity.metrics import MAX_DB
from export_sdk.parity.verdict import FLOAT_MARK, target_mark
from export_sdk.qualcomm import guards, obstacles
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.dlc import write_dlc, writer_versions
from export_sdk.qualcomm.hops import Examiner
from export_sdk.qualcomm.lowering.lower import NodesRefused, write_onnx
from export_sdk.qualcomm.releases import parse_release
from export_sdk.qualcomm.validator import (
    all_refusals,
    constant_output_findings,
    control_flow_findings,
    fp16_findings,
    refusal_findings,
)
from export_sdk.records import Change, Finding, Hop, Progress
from export_sdk.runners.hexagon import HexagonRunner, start_worker
from export_sdk.runners.onnx import OnnxRunError, OnnxRunner
from export_sdk.runners.worker_client import WorkerCrash, WorkerError, WorkerRefusal, WorkerTimeout

_EMULATOR = "a run of Qualcomm's libraries on this host"
_SEARCH_SECONDS = 300.0
_IMPROVEMENT_DB = 1.0


def _worst_db(hop: Hop) -> float:
    return min((-MAX_DB if output.sqnr_db is None else output.sqnr_db for output in hop.outputs), default=-MAX_DB)


class Build:
    """Each step adds to the public fields, or raises a BlockedError that says why there is no verified DLC."""

    def __init__(self, examiner: Examiner, config: ExportConfig, folder: Path, progress: Progress) -> None:
        self.hops: dict[str, Hop] = {}
        self.findings: list[Finding] = []
        self.changes: list[Change] = []
        self.versions: dict[str, str] = {}
        self.quantization: dict[str, Any] | None = None
        self.calibration: Samples | None = None
        self._examiner, self._model, self._config, self._progress = examiner, examiner.model, config, progress
        self._folder, self._onnx, self._dlc = folder, folder / "model.onnx", folder / "model.dlc"
        self._chip = find_chip(config.soc)
        self._mark = target_mark(config, quantised=False)
        self._guarded: list[str] = []

    def run(self) -> BlockedError | None:
        """Do all that can be done, and return what stood in the way of the rest."""
        obstacle, left_out = obstacles.obstacle(self._config), obstacles.left_out(self._config)
        is_float = self._config.precision in (None, "float")
        if not obstacle and (is_float or (self._config.precision == "auto" and self._chip.fp16)):
            self._guarded = guards.prone_layers(self._model)
        try:
            self._lower()
            if is_float and not obstacle:
                self._in_float()
            elif not left_out:
                self._judge_onnx()
            if not is_float:
                self._quantised(emulate=not obstacle)
        except BlockedError as error:
            obstacle = self._stopped_by(error)
        if left_out:
            # They were only the way to the quantisation's overrides.
            for path in self._folder.glob("model*.onnx"):
                path.unlink()
        if self._onnx.exists():
            self.changes += guards.guard_changes(self._model, self._guarded)
        if self._dlc.exists():
            self._describe_dlc()
        return left_out or obstacle

    def _lower(self) -> None:
        if control_flow := control_flow_findings(self._model):
            raise self._refused(control_flow)
        self._progress("Lowering to ONNX")
        try:
            write_onnx(self._model, self._onnx, self._guarded)
        except NodesRefused as refusal:
            # The validator may refuse more, and the user should hear of all at once.
            findings = all_refusals(self._model, self._config) if not obstacles.obstacle(self._config) else []
            raise self._refused(findings or refusal_findings(self._model, refusal, self._config)) from refusal
        self.versions |= {name: importlib.metadata.version(name) for name in ("onnx", "onnxruntime")}

    def _judge_onnx(self) -> None:
        with OnnxRunner(self._onnx) as runner:
            try:
                hop = self._examiner.hop("onnx", runner, FLOAT_MARK)
            except OnnxRunError as error:
                self._onnx.unlink()
                finding = Finding("warning", None, error.cause, obstacles.VENDOR_ROUTE, "a run of ONNX Runtime")
                raise self._refused([finding]) from error
            if hop.status == "failed":
                self._progress("Looking for the layer that ONNX computes differently")
                hop = self._examiner.explained(hop, runner, self._onnx, FLOAT_MARK)
        self.hops["onnx"] = hop

    def _write_dlc(self, source: Path) -> None:
        with start_worker(self._config.emulator_timeout) as worker:
            write_dlc(worker, source, self._dlc, self._chip.soc_model)

    def _emulator(self, seconds: float | None = None) -> HexagonRunner:
        timeout = self._config.emulator_timeout if seconds is None else seconds
        return HexagonRunner(self._onnx, self._chip.soc_model, timeout)

    def _in_float(self) -> None:
        if no_fp16 := fp16_findings(self._chip):
            self._judge_onnx()
            raise self._refused(no_fp16)
        self._progress(f"Writing the DLC, and running its graph on the emulator of the {self._chip.part}")
        self.hops["hexagon"] = self._judge_float()
        while (hop := self.hops["hexagon"]).status == "failed":
            self._progress("Looking for the layer that the emulator computes differently")
            with self._emulator() as runner:
                hop = self.hops["hexagon"] = self._examiner.explained(hop, runner, self._onnx, self._mark)
            suspect = hop.first_divergence and guards.guardable_behind(self._model, hop.first_divergence)
            if not suspect or suspect in self._guarded or not self._guard_helps(suspect):
                break

    def _judge_float(self) -> Hop:
        """The emulator takes longest, so the onnx hop and the DLC are made meanwhile."""
        while True:
            with ThreadPoolExecutor(1) as pool, self._emulator() as runner:
                emulated = pool.submit(self._examiner.hop, "hexagon", runner, self._mark)
                self._judge_onnx()
                self._write_dlc(self._onnx)
                try:
                    return emulated.result()
                except (WorkerRefusal, WorkerCrash) as error:
                    failure = error
            self._guard_unrunnable(failure)

    def _guard_helps(self, layer: str) -> bool:
        """Try the model with this layer guarded too. If that is better, both hops and the DLC are made again."""
        self._progress(f"Trying an equivalent form of {layer!r}")
        write_onnx(self._model, self._onnx, [*self._guarded, layer])
        try:
            with self._emulator() as runner:
                trial = self._examiner.hop("hexagon", runner, self._mark)
        except WorkerError:
            trial = self.hops["hexagon"]
        if trial.status == "failed" and _worst_db(trial) < _worst_db(self.hops["hexagon"]) + _IMPROVEMENT_DB:
            write_onnx(self._model, self._onnx, self._guarded)
            return False
        self._guarded.append(layer)
        self._dlc.unlink()
        self._judge_onnx()
        self._write_dlc(self._onnx)
        self.hops["hexagon"] = trial
        return True

    def _guard_unrunnable(self, failure: WorkerError) -> None:
        """The validator took every node, and the emulator then refused the graph or crashed, without saying where."""
        self._dlc.unlink()
        self._progress("Looking for the layer that the emulator cannot run")
        deadline = time.monotonic() + min(_SEARCH_SECONDS, self._config.emulator_timeout)
        node = self._examiner.first_unrunnable(lambda: self._emulator(deadline - time.monotonic()), self._onnx)
        if node is None:
            raise failure
        suspect = guards.guardable_behind(self._model, node)
        if suspect is None or suspect in self._guarded:
            verb = "has crashed on it" if isinstance(failure, WorkerCrash) else "cannot prepare it"
            raise NodesRefused({node: f"Qualcomm's emulator {verb}"}, _EMULATOR) from failure
        self._progress(f"Trying an equivalent form of {suspect!r}")
        self._guarded.append(suspect)
        write_onnx(self._model, self._onnx, self._guarded)

    def _quantised(self, emulate: bool) -> None:
        from export_sdk.qualcomm.quantize.stage import quantize

        config = self._config if emulate else replace(self._config, dlc=False)
        samples, expected = self._examiner.samples, self._examiner.expected
        quantised = quantize(self._onnx, self._model, samples, expected, config, self._folder, self._progress)
        self.findings += quantised.findings
        self.changes += quantised.changes
        self.quantization, self.calibration = quantised.record, quantised.calibration
        if emulate:
            self._progress("Writing the DLC")
            self._write_dlc(quantised.path)
            if quantised.hop.status == "skipped":
                raise WorkerTimeout(quantised.hop.reason)
            self.hops["hexagon"] = quantised.hop

    def _refused(self, findings: Sequence[Finding]) -> BlockedError:
        self.findings += findings
        fixes = dict.fromkeys(finding.fix for finding in findings)
        return BlockedError(" ".join(finding.message for finding in findings), " ".join(fixes))

    def _stopped_by(self, error: BlockedError) -> BlockedError:
        """Note why there is no verified DLC. One for which the emulator only ran out of time stays, with a warning."""
        if isinstance(error, WorkerTimeout):
            message = error.cause + (" model.dlc is not verified." if self._dlc.exists() else "")
            self.findings.append(Finding("warning", None, message, error.fix, _EMULATOR))
            return error
        self._dlc.unlink(missing_ok=True)
        if isinstance(error, WorkerError):
            self.findings.append(Finding("blocker", None, error.cause, error.fix, _EMULATOR))
        if isinstance(error, NodesRefused):
            return self._refused(refusal_findings(self._model, error, self._config))
        return error

    def _describe_dlc(self) -> None:
        self.versions |= writer_versions()
        self.findings += constant_output_findings(self._model)
        sdk, qairt = self._config.sdk, self.versions["qairt"]
        if parse_release(sdk) < parse_release(qairt):
            message = f"model.dlc was written by QAIRT {qairt}: the older release {sdk} may refuse to load it."
            self.findings.append(Finding("warning", None, message, "If it does, make the DLC with convert.sh."))
