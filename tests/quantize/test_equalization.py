import numpy as np
import pytest

from tests.quantize.nets import Net, noise, uneven

SHAPE = (1, 3, 6, 6)
CONSTANTS = {
    "w": uneven(4, 3, 1, 1),
    "other": uneven(4, 3, 1, 1) * np.float32([[[[-1]], [[2]], [[1]]]]),
    "undo": noise(5, 4, 1, 1) * np.logspace(2, -2, 4).reshape(4, 1, 1),
    "wide": noise(5, 8, 1, 1),
    "depthwise": noise(8, 1, 3, 3),
    "dense": noise(144, 2),
    "pooled": noise(4, 2),
    "one": 1.0,
}
FIRST = "c = Conv(x, w) r = Relu(c)"
PASSING = {
    "relu": f"{FIRST} y = Conv(r, undo)",
    "depthwise": f"{FIRST} y = Conv<group=4>(r, depthwise)",
    "residual": f"{FIRST} d = Conv(x, other) s = Add(r, d) y = Conv(s, undo)",
    "concatenation": f"{FIRST} d = Conv(x, other) s = Concat<axis=1>(r, d) y = Conv(s, wide)",
    "flatten": f"{FIRST} t = Transpose<perm=[0,2,3,1]>(r) f = Flatten(t) y = MatMul(f, dense)",
    "pool": f"{FIRST} p = GlobalAveragePool(r) f = Flatten(p) y = MatMul(f, pooled)",
}
BLOCKING = {
    "output": "c = Conv(x, w) y = Relu(c)",
    "sigmoid": "c = Conv(x, w) s = Sigmoid(c) y = Conv(s, undo)",
    "offset": f"{FIRST} s = Add(r, one) y = Conv(s, undo)",
    "square": f"{FIRST} s = Mul(r, r) y = Conv(s, undo)",
    "a second reader": f"{FIRST} a = Conv(r, undo) m = ReduceMean<axes=[1]>(r) y = Add(a, m)",
    "channels as rows": f"{FIRST} t = Transpose<perm=[0,2,1,3]>(r) y = Conv(t, across)",
}


@pytest.mark.parametrize("name", [*PASSING, *BLOCKING])
def test_equalising_never_changes_the_function(name):
    net = Net(SHAPE, {**PASSING, **BLOCKING}[name], **CONSTANTS, across=noise(2, 6, 1, 1))
    recipe = net.fit(equalization="full")
    assert bool(recipe.gains) == (name in PASSING)
    assert net.exact_db(recipe.floats) > 100


def test_it_rescues_uneven_channels():
    net = Net(SHAPE, PASSING["relu"], **CONSTANTS)
    assert net.quantized_db(net.fit()) < 10
    assert net.quantized_db(net.fit(equalization="full")) > 28


def test_a_relu6_cuts_nothing_that_calibration_saw():
    net = Net(SHAPE, "c = Conv(x, w) r = Clip(c, zero, six) y = Conv(r, undo)", **CONSTANTS, zero=0.0, six=6.0)
    recipe = net.fit(equalization="full")
    assert recipe.gains
    for feed in net.samples:
        before, after = (
            net.simulation.run(net.simulation.exact(constants), feed, ["y:0"])["y:0"]
            for constants in (net.network.constants, recipe.floats)
        )
        np.testing.assert_allclose(after, before, rtol=0, atol=1e-4)
