"""Runs an ONNX graph whose tensors have TensorFlow's names on ONNX Runtime."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from export_sdk.errors import ExportSdkError, InputError, one_line
from export_sdk.graph.ir import with_port, without_port_zero
from export_sdk.records import Arrays
from export_sdk.runners.base import Runner

_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_FATAL_ONLY = 4


class OnnxRunError(InputError):
    """ONNX Runtime refused to load or to run a graph."""


@functools.cache
def import_onnxruntime() -> ModuleType:
    """ONNX Runtime with its telemetry off. It reads the switch once, so call this before any other import of it."""
    before = os.environ.get(_NO_TELEMETRY)
    os.environ[_NO_TELEMETRY] = "1"
    try:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
    finally:
        if before is None:
            del os.environ[_NO_TELEMETRY]
        else:
            os.environ[_NO_TELEMETRY] = before
    return onnxruntime


def tensor_names(path: Path) -> list[str]:
    """The TensorFlow tensors that can be fed to or fetched from this ONNX file, in running order."""
    from export_sdk.runners.onnx_cut import computed_tensors, read_onnx

    return [without_port_zero(name) for name in computed_tensors(read_onnx(path).graph) if with_port(name) == name]


def _onnx_name(tensor: str) -> str:
    """TensorFlow's "add" is "add:0" there; a step that only the ONNX graph has goes by its own name, "add:Mul3_0"."""
    return tensor if ":" in tensor else with_port(tensor)


def loadable(path: Path) -> str | bytes:
    """The file for ONNX Runtime, which takes only UTF-8 names. A name is better: a session keeps bytes alive."""
    try:
        return os.fsencode(path).decode()
    except UnicodeError:
        return path.read_bytes()


def cpu_session(model: str | bytes) -> Any:
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # The higher levels copy every weight into another layout, which a few samples never pay back.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


class OnnxRunner(Runner):
    """Any tensor may be fed or fetched: the graph is cut to exactly what lies between, once for each such choice.

    `open_session` makes a session from a file's name or content; by default it runs on the CPU.
    """

    def __init__(self, path: Path, open_session: Callable[[str | bytes], Any] = cpu_session) -> None:
        self._path = path
        self._open_session = open_session
        self._session: Any = None
        self._cut: object = None

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        values = {_onnx_name(name): np.asarray(value, order="C") for name, value in feed.items()}
        wanted = [name for name in dict.fromkeys(map(_onnx_name, fetch)) if name not in values]
        try:
            if wanted:
                session = self._session_for(values, wanted)
                results = session.run(wanted, {entry.name: values[entry.name] for entry in session.get_inputs()})
                values.update(zip(wanted, results, strict=True))
        except ExportSdkError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise OnnxRunError(f"ONNX Runtime cannot run the graph: {one_line(error, 500)}") from error
        return {name: values[_onnx_name(name)] for name in fetch}

    def _session_for(self, feed: Arrays, fetch: list[str]) -> Any:
        wanted = ({name: (value.shape, value.dtype) for name, value in feed.items()}, fetch)
        if wanted != self._cut:
            self.close()
            self._session = self._open_session(self._model_for(feed, fetch))
            self._cut = wanted
        return self._session

    def _model_for(self, feed: Arrays, fetch: list[str]) -> str | bytes:
        from export_sdk.runners.onnx_cut import cut, read_onnx

        model = read_onnx(self._path)
        ends = [{value.name for value in side} for side in (model.graph.input, model.graph.output)]
        if ends == [set(feed), set(fetch)]:
            return loadable(self._path)
        cut(model, feed, fetch)
        return model.SerializeToString()

    def close(self) -> None:
        self._session = self._cut = None
