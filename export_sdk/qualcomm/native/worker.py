"""The child process that loads Qualcomm's native libraries. client.py starts it and talks to it."""

import contextlib
import fcntl
import functools
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from export_sdk.errors import InputError, one_line
from export_sdk.graph.ir import with_port
from export_sdk.qualcomm.native import compiler_notes
from export_sdk.qualcomm.native.protocol import receive, send
from export_sdk.records import Arrays
from export_sdk.runners.onnx import OnnxRunError, OnnxRunner, import_onnxruntime, loadable
from export_sdk.system import cores, memory

Answer = tuple[dict[str, Any], Arrays]
# Only at this level does the compiler tell its memory traffic.
_VERBOSE = 0
_NO_CPU = "session.disable_cpu_ep_fallback"


def _die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process when the parent's end of the pipe closes, even amid a native call."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    already_closed = select.poll()
    already_closed.register(lifeline)
    if already_closed.poll(0):
        sys.exit(1)


@functools.cache
def _plugin() -> Any:
    runtime = import_onnxruntime()
    import onnxruntime_qnn

    runtime.register_execution_provider_library(onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path())
    return onnxruntime_qnn


def _session(model: bytes | str, soc_model: int, config: Mapping[str, str] | None = None, **more: str) -> Any:
    """A session that runs every node on Qualcomm's backend, or an error."""
    runtime, plugin = import_onnxruntime(), _plugin()
    provider = {
        "backend_path": plugin.get_qnn_htp_path(),
        "offload_graph_io_quantization": "0",
        "soc_model": str(soc_model),
        "enable_htp_fp16_precision": "1",
        **more,
    }
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    for key, value in {_NO_CPU: "1", **(config or {})}.items():
        options.add_session_config_entry(key, value)
    devices = [device for device in runtime.get_ep_devices() if device.ep_name == plugin.EP_NAME]
    options.add_provider_for_devices(devices, provider)
    # Without this, the Python wrapper answers a failure by trying again on the CPU.
    return runtime.InferenceSession(model, options, enable_fallback=False)


@functools.lru_cache(maxsize=1)
def _emulator(path: str, soc_model: int) -> OnnxRunner:
    return OnnxRunner(Path(path), functools.partial(_session, soc_model=soc_model))


def _emulate(feed: Arrays, path: str, soc_model: int, fetch: list[str]) -> Answer:
    # The emulator's threads spin while they wait for each other, which on several cores can triple its time.
    with cores.on_one_core():
        return {}, _emulator(path, soc_model).run(feed, fetch)


def _compile(_: Arrays, path: str, soc_model: int, model: str, notes: str) -> Answer:
    """Writes the precompiled `model` and its context binaries, and into the folder `notes` beside them ops and a log.

    It must be the worker's only job: the plugin takes the level of its log when it is loaded.
    """
    graph, target = loadable(Path(path)), Path(model)
    config = {"ep.context_enable": "1", "ep.context_embed_mode": "0", "ep.context_file_path": f"./{target.name}"}
    with contextlib.chdir(target.parent):
        with Path(notes, compiler_notes.LOG).open("wb") as log:
            os.dup2(log.fileno(), sys.stderr.fileno())
        import_onnxruntime().set_default_logger_severity(_VERBOSE)
        _session(graph, soc_model, config, dump_json_qnn_graph="1", json_qnn_graph_dir=f"./{notes}")
    return {}, {}


@functools.lru_cache(maxsize=1)
def _precompiled(path: Path, soc_model: int, split: bool) -> Any:
    # The binaries are found through the file's name, which must be UTF-8.
    with contextlib.chdir(path.parent):
        return _session(f"./{path.name}", soc_model, {_NO_CPU: "0"} if split else None)


def _load_precompiled(_: Arrays, path: str, soc_model: int, split: bool) -> Answer:
    """Its usage is what can be told before a run."""
    _precompiled(Path(path), soc_model, split)
    return {"start_seconds": time.process_time(), "run_seconds": 0, "peak_bytes": memory.allocated()}, {}


def _run_precompiled(feed: Arrays, path: str, soc_model: int, fetch: list[str], split: bool) -> Answer:
    session = _precompiled(Path(path), soc_model, split)
    values = {with_port(name): np.asarray(value, order="C") for name, value in feed.items()}
    ready = time.process_time()
    with cores.on_one_core():
        results = session.run(list(map(with_port, fetch)), {one.name: values[one.name] for one in session.get_inputs()})
    usage = {"start_seconds": ready, "run_seconds": time.process_time() - ready, "peak_bytes": memory.peak()}
    return usage, dict(zip(fetch, results, strict=True))


def _write_dlc(_: Arrays, path: str, soc_model: int, folder: str) -> Answer:
    """Fills the folder with the DLC, and with a trace that lists the nodes that the validator refused."""
    model = loadable(Path(path))
    # Options must be UTF-8, which a folder's name need not be.
    with contextlib.chdir(folder):
        _session(
            model,
            soc_model,
            dump_qnn_ir_dlc="1",
            dump_qnn_ir_dlc_dir=".",
            qnn_ir_backend_path=str(Path(_plugin().LIB_DIR_FULL_PATH, "libQnnIr.so")),
            enable_framework_op_trace="1",
            framework_op_trace_dir=".",
        )
    return {}, {}


_JOBS: dict[str, Callable[..., Answer]] = {
    "emulate": _emulate,
    "compile": _compile,
    "load_precompiled": _load_precompiled,
    "run_precompiled": _run_precompiled,
    "write_dlc": _write_dlc,
}


def _answer(request: dict[str, Any], arrays: Arrays) -> Answer:
    try:
        return _JOBS[request.pop("job")](arrays, **request)
    except OnnxRunError as error:
        failure = error.__cause__ or error
    except InputError as error:
        return {"bad_input": [error.cause, error.fix]}, {}
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        failure = error
    return {"refusal": f"Qualcomm's backend refused the graph: {one_line(failure, 500)}"}, {}


def main() -> None:
    _die_with_parent(int(sys.argv[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The libraries print to stdout too, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # The first job may be a while in coming.
    with contextlib.suppress(ImportError):
        import_onnxruntime()
    while True:
        send(answers, *_answer(*receive(sys.stdin.buffer)))


if __name__ == "__main__":
    main()
