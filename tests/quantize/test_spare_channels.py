import numpy as np
import pytest

from export_sdk.quantize.equalization import Equalizer
from export_sdk.quantize.fitting import Fitter
from export_sdk.quantize.scoring import sqnr
from tests.quantize.nets import Net, noise

FIRST = "a = Conv(x, u, b) r = Relu(a)"
DEPTHWISE = "d = Conv <group = 8, pads = [1, 1, 1, 1]> (r, v, c) s = Relu(d)"


def net_with(body, dead_weight=0.0, window=1):
    """The last six of eight channels have this weight and a negative bias."""
    u = noise(8, 3, 1, 1)
    u[2:] = dead_weight
    b = np.array([6, 6, *[-1.0] * 6])
    weights = {"v": noise(8, 1, 3, 3), "c": np.abs(noise(8)) + 20, "w": noise(4, 8, window, window)}
    return Net((1, 3, 16, 16), body, u=u, b=b, **weights)


def spares(net):
    return [dead.tolist() for dead in Fitter(net.simulation, Equalizer(net.network), net.samples).spares.values()]


@pytest.mark.parametrize("rest", ["y = Conv(r, w)", f"{DEPTHWISE} y = Conv(s, w)"])
def test_copies_keep_the_function_and_round_better(rest):
    net = net_with(f"{FIRST} {rest}")
    plain, copied = net.fit(), net.fit(spare_channels="copies")
    inner = [layer.outputs[0] for layer in net.network.layers[1:-1]]

    def inner_db(recipe):
        return sqnr(net.expected, net.run(net.simulation.quantized(recipe, net.network.uniform("w8a8"), inner)))

    assert net.exact_db(copied.floats) > 90
    assert inner_db(copied) > inner_db(plain) + 5
    assert set(inner) <= copied.gains.keys()


def test_a_channel_that_only_the_samples_left_silent_is_not_dead():
    silent = net_with(f"{FIRST} y = Conv(r, w)", dead_weight=0.1)
    exact = silent.simulation.exact(silent.network.constants)
    assert not any(silent.simulation.run(exact, feed, ["r"])["r"][:, 2:].any() for feed in silent.samples)
    assert spares(silent) == []
    assert spares(net_with(f"{FIRST} y = Conv(r, w)", dead_weight=0.001)) == [[2, 3, 4, 5, 6, 7]]


def test_nor_is_one_that_a_brighter_pixel_than_any_sample_s_would_wake():
    net = net_with(f"{FIRST} y = Conv(r, w)", dead_weight=0.01)
    assert spares(net)
    net.network.bounded["x:0"] = (0.0, 255.0)
    assert spares(net) == []


@pytest.mark.parametrize(
    ("body", "window"),
    [
        ("r = Conv(x, u, b) y = Conv(r, w)", 1),
        (f"{FIRST} e = Conv(r, w) y = Concat <axis = 1> (e, r)", 1),
        (f"{FIRST} {DEPTHWISE} y = Conv <pads = [1, 1, 1, 1]> (s, w)", 3),
    ],
    ids=["no Relu", "a second reader", "padding behind a constant"],
)
def test_channels_stay_where_a_copy_would_change_the_result(body, window):
    assert spares(net_with(body, window=window)) == []
