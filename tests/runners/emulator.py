import psutil
import pytest
from onnx import TensorProto, helper

from export_sdk.qualcomm.native.hexagon import HexagonRunner, unavailable_reason
from export_sdk.qualcomm.native.precompiled import CompilingRunner
from export_sdk.quantize.emulation import Emulator
from export_sdk.system.scratch import fresh_path

needs_emulator = pytest.mark.skipif(bool(unavailable_reason()), reason=str(unavailable_reason()))


def workers(parent=None):
    return [
        child for child in psutil.Process(parent).children() if "export_sdk.qualcomm.native.worker" in child.cmdline()
    ]


def one_op(folder, op):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2]) for name in ("x:0", "y:0"))
    graph = helper.make_graph([helper.make_node(op, ["x:0"], ["y:0"], "y:op")], "model", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    path = folder / f"{op} 模型.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def emulator_of(soc_model, timeout=120):
    def as_shipped(graph):
        return CompilingRunner(graph, fresh_path(graph.parent, "model.onnx"), soc_model, timeout)

    return Emulator(lambda graph, seconds: HexagonRunner(graph, soc_model, seconds), timeout, as_shipped)
