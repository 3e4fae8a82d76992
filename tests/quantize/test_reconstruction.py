import math
from dataclasses import replace

import numpy as np
import pytest

from export_sdk.parity.verdict import Mark
from export_sdk.quantize.fitting import Methods
from export_sdk.quantize.reconstruction import reconstruct
from export_sdk.quantize.scoring import Budget
from export_sdk.quantize.selection import MethodChoice
from export_sdk.quantize.stretches import run_in_stretches
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.records import silent
from tests.quantize.nets import Net, noise


@pytest.fixture(scope="module")
def net():
    body = "a = Conv(x, u, b) r = Relu(a) c = Conv(r, v, b) s = Add(c, r) t = Relu(s) y = Conv(t, w, b)"
    kernels = {name: noise(4, 4, 1, 1, seed=seed) for seed, name in enumerate("uvw")}
    return Net((1, 4, 8, 8), body, b=noise(4), **kernels)


def test_stretches_give_what_one_run_gives_and_go_on_with_changed_weights(net):
    simulation = net.simulation
    settings = simulation.exact(net.network.constants)
    changing, (_, _, second, *_) = dict(settings), net.network.layers
    steps = run_in_stretches(simulation.model, [settings, changing], [net.feed], ["a", "c", "y:0"])
    next(steps)
    changing[second.kernel] = np.zeros_like(settings[second.kernel])
    np.testing.assert_allclose(next(steps)[1][1][0][0, :, 0, 0], noise(4), atol=1e-6)
    np.testing.assert_allclose(next(steps)[1][0][0], net.expected, atol=1e-4)


def tuned(net, ranges):
    tuner = Tuner(net.simulation, net.samples, Budget(Mark(), {}), None, 0, math.inf, silent)
    recipe = net.fit()
    recipe = replace(recipe, ranges={**recipe.ranges, **ranges})
    planned = Tuned(MethodChoice(Methods(), {}), recipe, net.network.uniform("w8a8"))
    return recipe, tuner.reconstructed(planned)


def test_quiet_channels_between_two_steps_no_longer_shift_the_output():
    body = "a = Conv(x, u, b) r = Relu(a) y = Conv(r, w, b)"
    net = Net((1, 4, 8, 8), body, u=noise(4, 4, 1, 1) / 100, b=[0.3, 1.4, 2.3, 0.7], w=noise(4, 4, 1, 1, seed=1))
    before, after = tuned(net, {"r": (0, 255), "y:0": (-20, 20)})
    assert after.selection.methods.reconstruction != "none"
    assert net.quantized_db(after.recipe) > net.quantized_db(before) + 6


def test_biases_that_do_not_help_held_out_samples_are_left_as_they_were(net, monkeypatch):
    monkeypatch.setattr(net, "samples", replace(net.samples, random=True))
    before, after = tuned(net, {"r": (0, net.fit().ranges["r"][1] / 4)})
    assert after.selection.gains["reconstruction"] < 0
    assert after.recipe is before


def test_a_layer_in_fp16_keeps_its_bias(net):
    recipe, (_, first, *_, last) = net.fit(), net.network.layers
    matched = reconstruct(
        net.simulation, recipe, net.network.uniform("w8a8") | {last.name: "fp16"}, net.samples, "weights"
    )
    assert matched.rounded[last.bias] is recipe.rounded[last.bias]
    assert not np.array_equal(matched.rounded[first.bias], recipe.rounded[first.bias])


@pytest.fixture(scope="module")
def redundant():
    """Two channels hold one signal, and the output reads the one that is too quiet for the grid."""
    u, w = np.reshape([1, 0.01], (2, 1, 1, 1)), np.reshape([0, 100.0], (1, 2, 1, 1))
    return Net((1, 1, 32, 32), "a = Conv(x, u, b) y = Conv(a, w)", u=u, b=[0.0, 0.0], w=w)


def test_weights_lean_on_the_channel_with_less_noise(redundant):
    recipe, plan = redundant.fit(), redundant.network.uniform("w8a8")
    clipped = replace(recipe, ranges={**recipe.ranges, "a": (-12.8, 12.7)})
    refitted = reconstruct(redundant.simulation, clipped, plan, redundant.samples, "weights")
    assert redundant.quantized_db(refitted) > redundant.quantized_db(clipped) + 2


def test_weights_are_not_fitted_to_random_calibration(redundant, monkeypatch):
    assert tuned(redundant, {"a": (-12.8, 12.7)})[1].selection.methods.reconstruction == "weights"
    monkeypatch.setattr(redundant, "samples", replace(redundant.samples, random=True))
    assert tuned(redundant, {"a": (-12.8, 12.7)})[1].selection.methods.reconstruction != "weights"
