"""Runs an ONNX graph on Qualcomm's Hexagon emulator, in a child process and with no CPU fallback."""

import importlib.util
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from export_sdk.qualcomm.native.client import Worker
from export_sdk.records import Arrays
from export_sdk.runners.base import Runner
from export_sdk.runners.worker_errors import WorkerError

_OLDEST_GLIBC = (2, 35)


def unavailable_reason() -> str | None:
    """Why this host has no DLC writer and no emulator, or None if it should have them."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        host = f"{platform.system()} on {platform.machine()}"
        return f"Qualcomm's DLC writer and emulator run only on x86-64 Linux, and this host is {host}"
    if importlib.util.find_spec("onnxruntime_qnn") is not None:
        return None
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < _OLDEST_GLIBC:
        return "the package onnxruntime-qnn needs glibc 2.35 or later, which this host lacks"
    return "the package onnxruntime-qnn is not installed (pip install onnxruntime-qnn)"


def start_worker(timeout: float) -> Worker:
    if reason := unavailable_reason():
        raise WorkerError(f"The Hexagon emulator cannot run here: {reason}.", "`doctor` shows what works on this host.")
    return Worker(timeout)


class HexagonRunner(Runner):
    """A runner on the emulator. Any tensor may be fed or fetched; each new choice prepares a cut graph anew.

    So fetching one inner tensor alone cuts the graph there, while fetching it beside others exposes it, which can
    change how the emulator computes it. `timeout` covers all runs together. Raises the kinds of WorkerError.
    """

    def __init__(self, path: Path, soc_model: int, timeout: float) -> None:
        self._graph = {"path": str(path), "soc_model": soc_model}
        self._worker = start_worker(timeout)

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        return self._worker.ask("emulate", feed, fetch=list(fetch), **self._graph)[1]

    def close(self) -> None:
        self._worker.close()
