"""The graph that ONNX Runtime's quantiser writes is the one that was simulated, and the emulator agrees."""

import itertools
import math

import numpy as np
import onnx
import pytest

from export_sdk.feeds.samples import Samples
from export_sdk.quantize.encodings import LEVELS
from export_sdk.quantize.scoring import sqnr
from export_sdk.quantize.search import FAULT_DB
from export_sdk.quantize.writer import write_quantized
from export_sdk.runners.onnx import cpu_session
from tests.quantize.nets import Net, noise
from tests.runners.emulator import emulator_of, needs_emulator

BODY = """
    k = Relu(x) c = Conv<pads=[1,1,1,1]>(k, w) r = Relu(c) p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(r)
    h = Mul(half, p) d = Div(p, root) e = Erf(d) s = Add(one, e) g = Mul(h, s)
    a = Add(g, r) q, unread = Split<axis=1>(a) f = Flatten(q) y = MatMul(f, dense)
"""
QCS6490, SM8650 = 93, 57


@pytest.fixture(scope="module")
def net():
    constants = {"w": noise(4, 2, 3, 3), "dense": noise(72, 40), "half": 0.5, "one": 1.0, "root": 2**0.5}
    return Net((1, 2, 6, 6), BODY, **constants)


@pytest.fixture(scope="module")
def recipe(net):
    return net.fit(rounding="error_feedback", bias_correction="mean_shift", ranges="widened")


def plan_of(net, levels):
    return dict(zip(net.network.uniform("w8a8"), itertools.cycle(levels)))


@pytest.mark.parametrize("levels", [("w8a8",), ("w8a16",), ("fp16",), *itertools.permutations(LEVELS)], ids=str)
def test_the_written_graph_is_as_exact_as_the_simulation(net, recipe, levels, tmp_path):
    plan = plan_of(net, levels)
    write_quantized(net.network, recipe, plan, tmp_path / "q.onnx")
    written = cpu_session(str(tmp_path / "q.onnx"), optimize=False).run(None, net.feed)[0]
    simulated = net.run(net.simulation.quantized(recipe, plan))
    if len(levels) == 1:
        assert sqnr(simulated, written) > 45
    assert sqnr(net.expected, written) > sqnr(net.expected, simulated) - 2


def test_weights_are_signed_bytes_with_a_step_for_each_channel(net, recipe, tmp_path):
    write_quantized(net.network, recipe, net.network.uniform("w8a16"), tmp_path / "q.onnx")
    graph = onnx.load(tmp_path / "q.onnx").graph
    held = {item.name: item for item in graph.initializer}
    kernels = [
        node for node in graph.node if node.input[0] in held and held[node.input[0]].data_type == onnx.TensorProto.INT8
    ]
    assert sorted(tuple(held[node.input[1]].dims) for node in kernels) == [(4,), (40,)]


@needs_emulator
@pytest.mark.parametrize(("levels", "soc_model"), [(LEVELS[:2], QCS6490), (LEVELS, SM8650)])
def test_the_emulator_runs_a_mixed_plan(net, recipe, levels, soc_model, tmp_path):
    write_quantized(net.network, recipe, plan_of(net, levels), tmp_path / "q.onnx")
    with emulator_of(soc_model).runner(tmp_path / "q.onnx") as runner:
        result = runner.run(net.feed, ["y:0"])
    simulated = net.run(net.simulation.quantized(recipe, plan_of(net, levels)))
    assert sqnr(net.expected, result["y:0"]) > max(sqnr(net.expected, simulated) - 3, 20)


@needs_emulator
def test_the_layer_that_differs_from_the_simulation_is_found(net, recipe, tmp_path):
    plan, conv = net.network.uniform("w8a8"), net.network.layers[2]
    emulator, graph = emulator_of(QCS6490), tmp_path / "q.onnx"
    write_quantized(net.network, recipe, plan, graph)
    assert emulator.faulty_layer(graph, net.simulation, recipe, plan, net.feed, math.inf) is None
    damaged = net.fit()
    damaged.rounded[conv.bias] = damaged.rounded[conv.bias] + 1
    write_quantized(net.network, damaged, plan, graph)
    assert emulator.faulty_layer(graph, net.simulation, recipe, plan, net.feed, math.inf) is conv


@needs_emulator
def test_a_sound_layer_is_not_blamed_for_magnifying_the_noise_before_it(tmp_path):
    """The shift in the first layer is too small to stand out there. A mean of many values keeps it whole."""
    mean = np.full((256, 8), 1 / 256) * np.linspace(0.9, 1, 8)
    lone = Net((1, 16), "c = MatMul(x, w) y = MatMul(c, mean)", w=noise(16, 256), mean=mean)
    plan, recipe, shifted = lone.network.uniform("w8a8"), lone.fit(), lone.fit()
    first = lone.network.layers[1]
    step = lone.network.encoding(first.outputs[0], recipe, "w8a8").step
    shifted.rounded[first.bias] = shifted.rounded[first.bias] + np.float32(0.4) * step
    write_quantized(lone.network, shifted, plan, tmp_path / "q.onnx")
    emulator = emulator_of(QCS6490)
    with emulator.runner(tmp_path / "q.onnx") as runner:
        emulated = runner.run(lone.feed, ["y:0"])["y:0"]
    assert sqnr(lone.expected, emulated) < lone.quantized_db(recipe) - FAULT_DB
    assert emulator.faulty_layer(tmp_path / "q.onnx", lone.simulation, recipe, plan, lone.feed, math.inf) is None


@needs_emulator
def test_a_lone_fp16_layer_keeps_its_exact_weights(tmp_path):
    """Per-tensor bytes, which ONNX Runtime would give it unasked, wipe the one output channel that counts."""
    body = "a = Neg(x) c = Conv(a, w) y = Conv(c, pick)"
    weights = noise(2, 2, 1, 1)
    weights[0, 0], weights[:, 1] = 1e4, [[[0]], [[1]]]
    lone = Net((1, 2, 6, 6), body, w=weights, pick=np.float32([0, 1]).reshape(1, 2, 1, 1))
    lone.samples = Samples.of({"x:0": feed["x:0"] * np.float32([0, 1]).reshape(2, 1, 1)} for feed in lone.samples)
    feed, plan = lone.samples[0], {**lone.network.uniform("w8a16"), "c:node": "fp16"}
    write_quantized(lone.network, lone.fit(), plan, tmp_path / "q.onnx")
    with emulator_of(SM8650).runner(tmp_path / "q.onnx") as runner:
        result = runner.run(feed, ["y:0"])
    assert sqnr(-feed["x:0"][:, 1:], result["y:0"]) > 50
