import psutil
import pytest

from export_sdk.qualcomm.native.hexagon import HexagonRunner, unavailable_reason
from export_sdk.qualcomm.native.precompiled import CompilingRunner
from export_sdk.quantize.emulation import Emulator
from export_sdk.system.scratch import fresh_path

needs_emulator = pytest.mark.skipif(bool(unavailable_reason()), reason=str(unavailable_reason()))


def workers(parent=None):
    return [
        child for child in psutil.Process(parent).children() if "export_sdk.qualcomm.native.worker" in child.cmdline()
    ]


def emulator_of(soc_model, timeout=120):
    def as_shipped(graph):
        return CompilingRunner(graph, fresh_path(graph.parent, "model.onnx"), soc_model, timeout)

    return Emulator(lambda graph, seconds: HexagonRunner(graph, soc_model, seconds), timeout, as_shipped)
