"""Runs an ONNX graph whose tensors have TensorFlow's names on ONNX Runtime."""

import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from export_sdk.errors import ExportSdkError, InputError, one_line
from export_sdk.graph.ir import with_port, without_port_zero
from export_sdk.records import Arrays
from export_sdk.runners.base import Runner

_REEXPORT = "Export the model again."
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
FATAL_ONLY = 4
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear", "Round")


class OnnxRunError(InputError):
    """ONNX Runtime's refusal to load or to run a graph."""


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


@functools.cache
def _onnx_messages() -> Any:
    """The module of ONNX's protobuf messages, without its package, which would slow every worker's start."""
    package: Any = importlib.util.find_spec("onnx")
    spec: Any = importlib.util.spec_from_file_location("onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def read_onnx(path: Path) -> Any:
    """The ModelProto in this one file; it cannot lead to others."""
    try:
        model = _onnx_messages().ModelProto.FromString(path.read_bytes())
    except (OSError, DecodeError) as error:
        raise InputError(f"{str(path)!r} cannot be read as ONNX: {one_line(error)}.", _REEXPORT) from error
    if not model.graph.output or any(weight.external_data for weight in model.graph.initializer):
        raise InputError(f"{str(path)!r} does not hold a whole ONNX model.", _REEXPORT)
    return model


def tensor_names(path: Path) -> list[str]:
    """The TensorFlow tensors that can be fed to or fetched from this ONNX file, in running order."""
    graph = read_onnx(path).graph
    names = [value.name for value in graph.input] + [name for node in graph.node for name in node.output]
    return [without_port_zero(name) for name in names if name and with_port(name) == name]


def _onnx_name(tensor: str) -> str:
    """TensorFlow's "add" is "add:0" there; a step that only the ONNX graph has goes by its own name, "add:Mul3_0"."""
    return tensor if ":" in tensor else with_port(tensor)


def loadable(path: Path) -> str | bytes:
    """The file for ONNX Runtime, which takes only UTF-8 names. A name is better: a session keeps bytes alive."""
    try:
        return os.fsencode(path).decode()
    except UnicodeError:
        return path.read_bytes()


def cpu_session(model: str | bytes, *, optimize: bool = True, save_as: str = "", disabled: Sequence[str] = ()) -> Any:
    """`save_as` is a file for the optimised graph, and `disabled` are the optimiser's rules to leave out."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    # The higher levels copy every weight into another layout, which a few samples never pay back.
    levels = runtime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC if optimize else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath = save_as
    # NumPy works between the runs, and would compete with spinning threads.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = ["CPUExecutionProvider"]
    return runtime.InferenceSession(model, options, providers, enable_fallback=False, disabled_optimizers=set(disabled))


class OnnxRunner(Runner):
    """A runner that can feed or fetch any tensor: it cuts the graph to what lies between, once for each such choice.

    `open_session` makes a session from a file's name or content; by default the graph runs on the CPU, as written.
    """

    def __init__(self, path: Path, open_session: Callable[[str | bytes], Any] | None = None) -> None:
        self._path = path
        self._open_session = open_session
        self._session: Any = None
        self._cut: object = None
        self._whole: Any = None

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
            self._session = self._cut = None
            model, is_quantised = self._model_for(feed, fetch)
            # Between quantised activations the optimiser would round the weights, to a grid of its own choice.
            open_session = self._open_session or functools.partial(cpu_session, optimize=not is_quantised)
            self._session = open_session(model)
            self._cut = wanted
        return self._session

    def _model_for(self, feed: Arrays, fetch: list[str]) -> tuple[str | bytes, bool]:
        """What to open, and whether it quantises."""
        model = read_onnx(self._path)
        is_quantised = any(node.op_type in _QUANTISERS for node in model.graph.node)
        ends = [{value.name for value in side} for side in (model.graph.input, model.graph.output)]
        if ends == [set(feed), set(fetch)]:
            return loadable(self._path), is_quantised
        # Slow to import, so only a cut does.
        import onnx_ir as ir

        from export_sdk.runners.onnx_cut import cut

        # Only the garbage collector frees a graph, so all cuts share one copy of the weights.
        self._whole = self._whole or ir.from_proto(model)
        del model
        return ir.to_proto(cut(self._whole, feed, fetch)).SerializeToString(), is_quantised

    def close(self) -> None:
        self._session = self._cut = self._whole = None
