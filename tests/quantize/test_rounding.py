import numpy as np
import pytest

from export_sdk.quantize import rounding
from export_sdk.quantize.encodings import Encoding
from export_sdk.quantize.rounding import InputMoments
from tests.quantize.nets import Net, noise

CONVOLUTIONS = {
    "plain": ("", (6, 4, 3, 3)),
    "strided and padded": ("<strides=[2,1], pads=[1,0,2,1]>", (6, 4, 3, 2)),
    "same": ('<strides=[2,2], auto_pad="SAME_UPPER">', (6, 4, 3, 3)),
    "dilated": ("<dilations=[2,3]>", (6, 4, 2, 2)),
    "grouped": ("<group=2>", (6, 2, 3, 3)),
}


def smooth(seed):
    """Like a picture: neighbours are alike, and the mean is not zero."""
    return 1 + noise(1, 1, 1, 1, seed=seed) + noise(1, 4, 1, 1, seed=seed) / 2 + noise(1, 4, 8, 8, seed=seed) / 10


@pytest.fixture(params=CONVOLUTIONS)
def layer(request):
    attributes, shape = CONVOLUTIONS[request.param]
    net = Net((1, 4, 8, 8), f"y = Conv{attributes}(x, w)", w=noise(*shape))
    conv = net.network.layers[1]

    def apply(kernel, seeds):
        settings = {**net.simulation.exact(net.network.constants), conv.kernel: kernel}
        return np.concatenate([net.simulation.run(settings, {"x:0": smooth(seed)}, ["y:0"])["y:0"] for seed in seeds])

    def moments():
        seen = InputMoments(conv.node, shape)
        for seed in range(16):
            seen.add(smooth(seed))
        return seen

    return noise(*shape), moments, apply


@pytest.mark.parametrize("block", [1152, 10])
def test_errors_cancel_on_new_samples_and_the_weights_stay_on_the_grid(layer, block, monkeypatch):
    monkeypatch.setattr(rounding, "_BLOCK", block)
    kernel, moments, apply = layer
    grid = Encoding.per_channel(kernel, 0)
    careful = moments().round(kernel, grid)
    np.testing.assert_array_equal(grid.snap(careful), careful)
    ours, nearest = (np.square(apply(each - kernel, range(20, 30))).mean() for each in (careful, grid.snap(kernel)))
    assert ours < 0.8 * nearest


def test_the_mean_shift_is_the_convolutions_own(layer):
    error, moments, apply = layer
    np.testing.assert_allclose(moments().mean_shift(error), apply(error, range(16)).mean((0, 2, 3)), atol=1e-4)


def test_an_input_of_zeros_is_rounded_to_nearest():
    kernel = noise(3, 4, 1, 1)
    moments = InputMoments(Net((1, 4, 2, 2), "y = Conv(x, w)", w=kernel).network.layers[1].node, kernel.shape)
    moments.add(np.zeros((1, 4, 2, 2), np.float32))
    grid = Encoding.per_channel(kernel, 0)
    np.testing.assert_array_equal(moments.round(kernel, grid), grid.snap(kernel))
