"""Which layers carry state."""

import pytest

from export_sdk.quantize.feedback import feedback_layers
from tests.quantize.nets import Net, noise

CASES = {
    "a gated sum": (
        "z = MatMul(x, w) g = Sigmoid(z) k = Mul(g, x) y = Add(k, b)",
        {"x:0", "g:node", "k:node", "y:node"},
    ),
    "through a dense layer": ("z = MatMul(x, w) y = Tanh(z)", set()),
    "packed with other state": (
        "h, c = Split <axis = 1> (x) k = Add(c, h) t = Tanh(k) y = Concat <axis = 1> (t, k)",
        {"x:0", "k:node", "t:node", "y:node"},
    ),
    "shifted along": ("h, c = Split <axis = 1> (x) y = Concat <axis = 1> (c, h)", set()),
    "only moved": ("y = Transpose(x)", set()),
}


@pytest.mark.parametrize(("body", "layers"), CASES.values(), ids=CASES)
def test_only_state_that_is_added_to_is_fed_back(body, layers):
    network = Net((4, 4), body, w=noise(4, 4), b=noise(4)).network
    assert feedback_layers(network, {"x": "y"}) == layers
    assert feedback_layers(network, {}) == set()
