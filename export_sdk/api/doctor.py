"""What works on this host."""

import importlib.metadata
import platform
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from export_sdk.errors import one_line
from export_sdk.inspection import self_test
from export_sdk.qualcomm.native.hexagon import unavailable_reason
from export_sdk.records import Progress, silent
from export_sdk.runners.worker_errors import WorkerKilled
from export_sdk.system import chatter

_IN_SDK = "Only convert.sh needs it: install Qualcomm's AI Runtime SDK, and source its bin/envsetup.sh."
_SNPE = ("snpe-tensorflow-to-dlc", "snpe-dlc-quantize", "snpe-dlc-graph-prepare")
_TOOLS = {
    **dict.fromkeys((*_SNPE, "qairt-converter", "qairt-quantizer", "qnn-tensorflow-converter"), _IN_SDK),
    "adb": "Only run_on_device.sh needs it, for Android: install Android's platform tools.",
    "ssh": "Only run_on_device.sh needs it, for a Linux board: install an OpenSSH client.",
}
_WHEEL = "onnxruntime-qnn"
_LIBRARIES = (
    *("numpy", "protobuf", "tensorboard", "keras", "tf-keras", "h5py", "opencv-python-headless", "pydantic"),
    *("tf2onnx", "onnx", "onnx-ir", "onnxruntime", _WHEEL),
)
_ELSEWHERE = "Exports still work, without a DLC. For one, use convert.sh, or x86-64 Linux with onnxruntime-qnn."


@dataclass(frozen=True)
class Component:
    """One library or tool. `detail` says what was tried or went wrong; `fix` is for one that is not `ok`."""

    name: str
    status: Literal["ok", "missing", "broken"]
    version: str | None = None
    path: str | None = None
    detail: str = ""
    fix: str = ""


@dataclass(frozen=True)
class DoctorResult:
    """What works on this host."""

    host: str
    python: Component
    tensorflow: Component
    libraries: tuple[Component, ...]
    dlc_writer: Component
    emulator: Component
    tools: tuple[Component, ...]


def doctor(*, progress: Progress = silent) -> DoctorResult:
    """Versions and paths, and whether TensorFlow, the DLC writer and the emulator really work: each runs a graph."""
    with chatter.captured():
        progress("Trying TensorFlow")
        tensorflow = _tensorflow()
        progress("Trying the DLC writer and the emulator")
        writer = _qualcomm("DLC writer", self_test.try_writer)
        emulator = _qualcomm("Hexagon emulator", self_test.try_emulator)
    return DoctorResult(
        " ".join([platform.system(), platform.machine(), *platform.libc_ver()]).strip(),
        Component("Python", "ok", platform.python_version(), sys.executable),
        tensorflow,
        tuple(map(_library, _LIBRARIES)),
        writer,
        emulator,
        tuple(map(_tool, _TOOLS)),
    )


def _library(name: str) -> Component:
    try:
        found = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        return Component(name, "missing", fix=_ELSEWHERE if name == _WHEEL else f"Run: pip install {name}")
    return Component(name, "ok", found.version, str(found.locate_file("")))


def _tool(name: str) -> Component:
    path = shutil.which(name)
    return Component(name, "ok", path=path) if path else Component(name, "missing", fix=_TOOLS[name])


def _tensorflow() -> Component:
    try:
        import tensorflow as tf

        detail = self_test.try_tensorflow()
    except Exception as error:  # A damaged installation fails in any way.
        fix = "Run: pip install --force-reinstall tensorflow"
        return Component("TensorFlow", "broken", detail=one_line(error), fix=fix)
    return Component("TensorFlow", "ok", tf.__version__, str(Path(tf.__file__).parent), detail)


def _qualcomm(name: str, attempt: Callable[[], str]) -> Component:
    if reason := unavailable_reason():
        return Component(name, "missing", detail=reason, fix=_ELSEWHERE)
    try:
        from export_sdk.qualcomm.native.dlc import qairt_version

        detail = attempt()
        return Component(name, "ok", f"QAIRT {qairt_version()}", detail=detail)
    except WorkerKilled as error:
        return Component(name, "broken", detail=error.cause, fix=error.fix)
    except Exception as error:  # A damaged installation fails in any way.
        fix = f"Run: pip install --force-reinstall onnx onnxruntime {_WHEEL}"
        return Component(name, "broken", detail=one_line(error), fix=fix)
