from export_sdk.quantize.fitting import Methods
from export_sdk.quantize.selection import proxy_tensors, select_methods
from tests.quantize.nets import Net, noise

WORTH = {"half": 2, "full": -1, "error_feedback": 3, "mean_shift": -0.5}


def worth(methods):
    return sum(WORTH.get(choice, 0) for choice in vars(methods).values())


def test_only_what_helps_is_kept():
    selection = select_methods(worth, ["spare_channels"], lambda: False)
    assert selection.methods == Methods(equalization="half", rounding="error_feedback")
    assert selection.gains == {"equalization": 2, "rounding": 3, "bias_correction": -0.5, "ranges": 0}


def test_what_was_not_measured_is_left_out():
    selection = select_methods(worth, ["spare_channels"], lambda: True)
    assert (selection.methods, selection.gains) == (Methods(), {})


def test_a_small_softmax_is_measured_at_its_scores_and_features():
    body = "c = Conv(x, w) f = Flatten(c) s = MatMul(f, dense) y = Softmax(s)"
    net = Net((1, 2, 8, 8), body, w=noise(4, 2, 1, 1), dense=noise(256, 3))
    assert proxy_tensors(net.network, 4) == ["s", "c"]
    assert proxy_tensors(net.network, 400) == ["s"]
