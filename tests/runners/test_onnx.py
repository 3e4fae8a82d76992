import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from export_sdk.errors import InputError
from export_sdk.runners.onnx import OnnxRunner, import_onnxruntime, tensor_names

X = np.array([1, 2], np.float32)


@pytest.fixture
def path(tmp_path):
    """y = -(2x)[0] + (2x)[1]"""
    nodes = [
        helper.make_node("Mul", ["x:0", "two:0"], ["doubled:0"]),
        helper.make_node("Split", ["doubled:0"], ["halves:0", "halves:1"]),
        helper.make_node("Neg", ["halves:0"], ["y:Neg1_0"]),
        helper.make_node("Add", ["y:Neg1_0", "halves:1"], ["y:0"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [n]) for name, n in (("x:0", 2), ("y:0", 1)))
    graph = helper.make_graph(nodes, "model", [x], [y], [numpy_helper.from_array(np.float32(2), "two:0")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    return tmp_path / "model.onnx"


def lists(arrays):
    return {name: value.tolist() for name, value in arrays.items()}


def test_only_tensorflow_s_tensors_are_listed(path):
    assert tensor_names(path) == ["x", "doubled", "halves", "halves:1", "y"]


def test_any_tensor_can_be_fetched_or_fed(path):
    with OnnxRunner(path) as runner:
        assert lists(runner.run({"x": X}, ["y"])) == {"y": [2]}
        assert lists(runner.run({"x": X}, ["halves:1", "x"])) == {"halves:1": [4], "x": [1, 2]}
        assert lists(runner.run({"doubled": X}, ["y"])) == {"y": [1]}
        assert lists(runner.run({"x": X, "halves": X[:1] * 10}, ["y"])) == {"y": [-6]}


def test_only_a_cut_imports_onnx(path):
    program = (
        "import pathlib, sys, numpy; from export_sdk.runners.onnx import OnnxRunner\n"
        "runner, feed = OnnxRunner(pathlib.Path(sys.argv[1])), {'x': numpy.float32([1, 2])}\n"
        "for name in 'y', 'doubled':\n"
        "    print(runner.run(feed, [name])[name][0], 'onnx' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2.0", "False", "2.0", "True"]


def test_weights_in_another_file_are_refused(path):
    model = onnx.load(path)
    model.graph.initializer[0].external_data.add(key="location", value="weights.bin")
    path.write_bytes(model.SerializeToString())
    with OnnxRunner(path) as runner, pytest.raises(InputError, match="whole ONNX model"):
        runner.run({"x": X}, ["y"])


def test_a_wrong_name_or_a_missing_input_is_bad_input(path):
    with OnnxRunner(path) as runner:
        with pytest.raises(InputError, match="Nearest: 'doubled:0'"):
            runner.run({"x": X}, ["dubled"])
        with pytest.raises(InputError, match="No value is given for 'x:0'"):
            runner.run({}, ["y"])


@pytest.mark.parametrize("length", [0, 30])
def test_a_cut_off_file_is_bad_input(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with OnnxRunner(path) as runner, pytest.raises(InputError, match="Export the model again"):
        runner.run({"x": X}, ["y"])


def test_switching_telemetry_off_leaves_the_environment_alone():
    before = dict(os.environ)
    import_onnxruntime.__wrapped__()
    assert dict(os.environ) == before
