"""Tries each engine on one small layer. Each function returns what it showed, or raises."""

import numpy as np

from export_sdk.errors import BlockedError
from export_sdk.parity.verdict import FLOAT_MARK, FP16_MARK, Mark, judge
from export_sdk.qualcomm import one_layer
from export_sdk.qualcomm.chips import DEFAULT_CHIP
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from export_sdk.runners.base import Runner


def _require_parity(runner: Runner, mark: Mark) -> None:
    sample = np.random.default_rng(0).uniform(-1, 1, one_layer.SHAPE).astype(np.float32)
    hop = judge("self-test", [{"y": sample @ one_layer.WEIGHTS[0, 0]}], [runner.run({"x": sample}, ["y"])], mark)
    if hop.status != "passed":
        raise BlockedError(f"It computes a convolution wrongly: {hop.reason}.")


def try_tensorflow() -> str:
    from export_sdk.runners.tensorflow import TensorFlowRunner

    with TensorFlowRunner(one_layer.model().graph) as runner:
        _require_parity(runner, FLOAT_MARK)
    return "computed a convolution rightly"


def try_writer() -> str:
    return f"wrote a DLC of {one_layer.dlc_bytes(DEFAULT_CHIP):,} bytes"


def try_emulator() -> str:
    with one_layer.lowered() as path, HexagonRunner(path, DEFAULT_CHIP.soc_model, one_layer.SECONDS) as runner:
        _require_parity(runner, FP16_MARK)
    return f"computed a convolution rightly, as the {DEFAULT_CHIP.part}"
