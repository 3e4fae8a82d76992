"""Each rewrite leaves fewer roundings and the same numbers."""

import numpy as np
import pytest

from tests.quantize.nets import Net, noise

CONV = "c = Conv(x, w)"
NUMBERS = {"w": noise(3, 2, 1, 1), "a": noise(3, 1, 1), "zero": 0.0, "half": 0.5, "one": 1.0, "root": 2**0.5}
CASES = {
    "relu6 as min and max": (f"{CONV} r = Relu(c) m = Min(r, one) y = Max(zero, m)", ["Conv"]),
    "relu behind a transpose": (f"{CONV} t = Transpose<perm=[0,2,3,1]>(c) y = Relu(t)", ["Conv"]),
    "a clip that excludes zero stays": (f"{CONV} y = Clip(c, half, one)", ["Conv", "Clip"]),
    "a relu of something read twice stays": (f"{CONV} r = Relu(c) y = Mul(r, c)", ["Conv", "Relu", "Mul"]),
    "prelu by abs": (
        f"{CONV} r = Relu(c) b = Abs(c) d = Sub(c, b) m = Mul(a, d) h = Mul(m, half) y = Add(r, h)",
        ["Conv", "PRelu"],
    ),
    "prelu by neg": (f"{CONV} r = Relu(c) n = Neg(c) s = Relu(n) m = Mul(a, s) y = Sub(r, m)", ["Conv", "PRelu"]),
    "leaky relu by max": (f"{CONV} m = Mul(c, half) y = Max(c, m)", ["Conv", "PRelu"]),
    "a sum that is no prelu": (f"{CONV} r = Relu(c) y = Add(r, c)", ["Conv", "Relu", "Add"]),
    "gelu": ("h = Mul(half, x) d = Div(x, root) e = Erf(d) s = Add(one, e) y = Mul(h, s)", ["Gelu"]),
    "almost gelu": (
        "h = Mul(half, x) d = Div(x, half) e = Erf(d) s = Add(one, e) y = Mul(h, s)",
        ["Mul", "Div", "Erf", "Add", "Mul"],
    ),
    "whole average pool": ("y = AveragePool<kernel_shape=[5,4]>(x)", ["GlobalAveragePool"]),
    "padded average pool": ("y = AveragePool<kernel_shape=[3,3], pads=[1,0,1,1], strides=[2,2]>(x)", ["Mul"]),
    "pad with a value": ("y = Pad(x, pads, half)", ["Add"]),
    "split with an unread part": ("p, y = Split<axis=1>(x)", []),
    "dense on a sequence": ("y = MatMul(x, matrix)", ["Gemm"]),
}


@pytest.mark.parametrize(("body", "ops"), CASES.values(), ids=CASES)
def test_rewrite(body, ops):
    net = Net((1, 2, 5, 4), body, **NUMBERS, pads=np.array([0, 0, 1, 0, 0, 0, 0, 2]), matrix=noise(4, 3))
    assert net.ops == ["Input", *ops]
    assert net.exact_db() > 100


def test_multiply_accumulates_are_counted():
    body = "c = Conv<group=2>(x, w) f = Flatten(c) y = MatMul(f, matrix)"
    net = Net((1, 2, 5, 4), body, w=noise(4, 1, 3, 3), matrix=noise(24, 7))
    assert [layer.macs for layer in net.network.layers] == [0, 24 * 9, 24 * 7]
