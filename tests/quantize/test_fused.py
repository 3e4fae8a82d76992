"""Fused layers in integers: their forms, their names, and what the emulator makes of them."""

import numpy as np
import pytest
import tensorflow as tf

from export_sdk.feeds.samples import Samples
from export_sdk.lowering.links import TENSOR, source_node
from export_sdk.lowering.lower import lower
from export_sdk.quantize.equalization import Equalizer
from export_sdk.quantize.fitting import Fitter, Methods
from export_sdk.quantize.network import Network
from export_sdk.quantize.normalize import normalize
from export_sdk.quantize.scoring import sqnr
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.writer import write_quantized
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.qualcomm.tiny import tiny, weights
from tests.quantize.nets import noise
from tests.runners.emulator import needs_emulator

nn = tf.nn
SHAPE = (1, 8, 8, 16)
NORM = "LayerNormalization"
QCS6490 = 35


def norm(x, scale=None, offset=None):
    return nn.batch_normalization(x, *nn.moments(x, [3], keepdims=True), offset, scale, 1e-3)


CASES = {
    "hard swish": (lambda x: x * nn.relu6(x + 3) / 6, ["HardSwish"]),
    "hard sigmoid": (lambda x: tf.clip_by_value(tf.tanh(x) * 0.7 + 0.5, 0, 1), ["Tanh", "HardSigmoid"]),
    "a gate that is no swish": (lambda x: x * tf.clip_by_value(x * 0.2 + 0.5, 0, 1), ["HardSigmoid", "Mul"]),
    "hard sigmoid without a shift": (lambda x: nn.relu6(x) / 6, ["Mul"]),
    "layer norm": (lambda x: norm(x, weights(16) / 4 + 1, weights(16)), [NORM, "Mul", "Add"]),
    "layer norm with a scale": (lambda x: norm(x, weights(16) / 4 + 1), [NORM, "Mul"]),
    "layer norm with an offset": (lambda x: norm(x, None, weights(16)), [NORM, "Add"]),
    "plain layer norm": (norm, [NORM]),
}


def between_layers(name):
    def function(x):
        activated = CASES[name][0](nn.conv2d(x, weights(1, 1, 16, 16) / 2, 1, "SAME", name="first"))
        return nn.conv2d(activated, weights(3, 3, 16, 4), 1, "SAME")

    return tiny(function, SHAPE)


@pytest.mark.parametrize("name", CASES)
def test_the_form_keeps_its_name_its_link_and_its_values(name):
    case = between_layers(name)
    network, last = Network(normalize(lower(case.model))), case.model.graph["y0"].inputs[0]
    inner = network.layers[2:-1]
    assert [layer.op for layer in inner] == CASES[name][1]
    assert all(source_node(layer.name) in case.model.graph for layer in inner)
    assert source_node(inner[-1].name) == network.values[inner[-1].outputs[0]].meta[TENSOR] == last
    simulation = Simulation(network)
    actual = simulation.run(simulation.exact(network.constants), case.samples[0], ["y0:0"])
    assert sqnr(case.expected[0]["y0"], actual["y0:0"]) > 100


@needs_emulator
@pytest.mark.parametrize("level", ["w8a8", "w8a16"])
@pytest.mark.parametrize("name", CASES)
def test_a_chip_without_fp16_takes_it_and_is_no_less_accurate(name, level, worker, tmp_path):
    model, figures = between_layers(name).model, {}
    feeds = [{"x0": noise(*SHAPE, seed=seed)} for seed in range(8)]
    with TensorFlowRunner(model.graph) as runner:
        expected = np.stack([runner.run(feed, ["y0"])["y0"] for feed in feeds])
    for fusing in (False, True):
        network, path = Network(normalize(lower(model, fusing=fusing))), tmp_path / f"{fusing}.onnx"
        recipe = Fitter(Simulation(network), Equalizer(network), Samples.of(feeds)).fit(Methods())
        write_quantized(network, recipe, network.uniform(level), path)
        runs = [worker.ask("emulate", feed, path=str(path), soc_model=QCS6490, fetch=["y0"])[1] for feed in feeds]
        figures[fusing] = sqnr(expected, np.stack([run["y0"] for run in runs]))
    assert figures[True] > max(20, figures[False] - 0.5)
