"""Every form against TensorFlow itself: exact on ONNX Runtime, and taken and computed rightly by the emulator."""

import functools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import tensorflow as tf

from export_sdk.lowering import lower as lowering
from export_sdk.lowering.float_rounding import restore_quantisers
from export_sdk.lowering.lower import NodesRefused, lower, write_onnx
from export_sdk.lowering.onnx_graph import to_bytes
from export_sdk.parity.verdict import Mark, judge
from export_sdk.qualcomm.guards import prone_layers
from export_sdk.qualcomm.native.dlc import write_dlc
from export_sdk.runners.onnx import OnnxRunner, tensor_names
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.lowering.cases import CASES, IMAGE, ROWS
from tests.qualcomm.tiny import tiny
from tests.runners.emulator import needs_emulator

# One layer that is wrong only at its border can still reach the hop's 30 dB.
FAULTLESS = Mark(min_sqnr_db=40)
EXACT = Mark(max_relative_error=1e-5)


@functools.cache
def case(name):
    return tiny(*CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_each_tensor_keeps_its_name_and_values(name, tmp_path):
    model, feed, path = case(name).model, case(name).samples[0], tmp_path / "model.onnx"
    write_onnx(model, path, prone_layers(model))
    onnx.checker.check_model(path, full_check=True)
    inner = [tensor for tensor in tensor_names(path) if tensor not in feed]
    with TensorFlowRunner(model.graph) as reference, OnnxRunner(path) as runner:
        expected = {**reference.run(feed, inner), **case(name).expected[0]}
        actual = runner.run(feed, list(expected))
    assert judge("onnx", [expected], [actual], EXACT).reason == ""
    assert [value.dtype for value in actual.values()] == [value.dtype for value in expected.values()]


@needs_emulator
@pytest.mark.parametrize("name", [name for name in CASES if name != "doubles"])
def test_the_backend_takes_the_form_and_computes_it_rightly(name, worker, tmp_path):
    path, expected = tmp_path / "model.onnx", case(name).expected
    write_onnx(case(name).model, path, prone_layers(case(name).model))
    write_dlc(worker, path, tmp_path / "model.dlc", 57)
    _, actual = worker.ask("emulate", case(name).samples[0], path=str(path), soc_model=57, fetch=list(expected[0]))
    assert judge("hexagon", expected, [actual], FAULTLESS).reason == ""


def test_a_form_that_is_only_similar_is_refused(monkeypatch):
    """tf2onnx turns an area resize into a bilinear one."""
    monkeypatch.delitem(lowering.RULES, "ResizeArea")
    with pytest.raises(NodesRefused) as refusal:
        lower(case("area").model)
    assert "only a similar one" in refusal.value.reasons["y0"]


def test_every_node_without_a_form_is_named_but_not_those_that_only_follow_it():
    def function(x, image):
        kept = tf.gather_nd(x, tf.where(x > 0, name="positions"))
        return (
            tf.reduce_sum(kept * 2),
            tf.math.lgamma(image, name="odd") + 1,
            tf.abs(tf.signal.rfft(x, name="spectrum")),
        )

    with pytest.raises(NodesRefused) as refusal:
        lower(tiny(function, ROWS, IMAGE).model)
    reasons = refusal.value.reasons
    assert set(reasons) == {"positions", "odd", "spectrum"}
    assert "depends on the data" in reasons["positions"]
    assert "complex64" in reasons["spectrum"]


def test_eight_bit_fake_quant_keeps_its_range_for_the_quantiser():
    lowered = lower(case("fake quant").model)
    assert [node.op_type for node in lowered.graph][:4] == ["Clip", "Mul", "Round", "Mul"]
    restore_quantisers(lowered.graph)
    graph = ir.to_proto(lowered).graph
    values = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
    (node,) = (node for node in graph.node if node.op_type == "QuantizeLinear")
    assert [values[name] for name in node.input[1:]] == [pytest.approx(1.6 / 255), np.uint8(112)]


def test_lowering_twice_gives_the_same_bytes():
    model = case("top k").model
    assert to_bytes(lower(model)) == to_bytes(lower(model))
