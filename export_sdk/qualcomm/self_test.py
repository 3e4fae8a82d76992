"""Tries each engine on one small layer whose answer NumPy knows. Each returns what it showed, or raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from export_sdk.config import ExportConfig
from export_sdk.errors import BlockedError
from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.ir import Graph, constant, make_node, placeholder
from export_sdk.parity.verdict import FLOAT_MARK, FP16_MARK, Mark, judge
from export_sdk.qualcomm.chips import Chip, find_chip
from export_sdk.records import Endpoint
from export_sdk.runners.base import Runner
from export_sdk.runners.hexagon import HexagonRunner, start_worker
from export_sdk.scratch import scratch_folder

_SECONDS = 120.0
_CHIP = find_chip(ExportConfig.soc)
_SHAPE = (1, 4, 4, 8)
_WEIGHTS = np.sin(np.arange(64, dtype=np.float32)).reshape(1, 1, 8, 8)


def _model() -> InferenceGraph:
    layer = make_node("y", "Conv2D", ["x", "w"], T=_WEIGHTS.dtype, strides=[1, 1, 1, 1], padding="SAME")
    graph = Graph([placeholder("x", "float32", _SHAPE), constant("w", _WEIGHTS), layer])
    x, y = (Endpoint(name, name, _SHAPE, "float32") for name in "xy")
    return InferenceGraph(graph, (x,), (y,), dict.fromkeys("xy", TensorType("float32", _SHAPE)))


@contextmanager
def _lowered() -> Iterator[Path]:
    from export_sdk.qualcomm.lowering.lower import write_onnx

    with scratch_folder() as folder:
        write_onnx(_model(), folder / "model.onnx")
        yield folder / "model.onnx"


def _require_parity(runner: Runner, mark: Mark) -> None:
    sample = np.random.default_rng(0).uniform(-1, 1, _SHAPE).astype(np.float32)
    hop = judge("self-test", [{"y": sample @ _WEIGHTS[0, 0]}], [runner.run({"x": sample}, ["y"])], mark)
    if hop.status != "passed":
        raise BlockedError(f"It computes a convolution wrongly: {hop.reason}.")


def try_tensorflow() -> str:
    from export_sdk.runners.tensorflow import TensorFlowRunner

    with TensorFlowRunner(_model().graph) as runner:
        _require_parity(runner, FLOAT_MARK)
    return "computed a convolution rightly"


def try_writer(chip: Chip = _CHIP) -> str:
    from export_sdk.qualcomm.dlc import write_dlc

    with _lowered() as path, start_worker(_SECONDS) as worker:
        write_dlc(worker, path, path.with_suffix(".dlc"), chip.soc_model)
        return f"wrote a DLC of {path.with_suffix('.dlc').stat().st_size:,} bytes"


def try_emulator() -> str:
    with _lowered() as path, HexagonRunner(path, _CHIP.soc_model, _SECONDS) as runner:
        _require_parity(runner, FP16_MARK)
    return f"computed a convolution rightly, as the {_CHIP.part}"
