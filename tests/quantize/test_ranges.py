import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export_sdk.quantize.encodings import Encoding
from export_sdk.quantize.ranges import FOLDS, Observer, widened_under_noise
from tests.quantize.nets import Net, noise


def observed(samples):
    observer = Observer(FOLDS)
    for step in (observer.add_extremes, observer.add_counts):
        for index, values in enumerate(samples):
            step(index, values)
    return observer


@given(st.floats(-1e6, 1e6), st.floats(1e-9, 1e6), st.sampled_from([8, 16]))
def test_a_grid_holds_zero_and_covers_its_range(low, width, bits):
    grid = Encoding.covering(low, low + width, bits)
    ends = np.float32([low, low + width, 0])
    assert 0 <= grid.zero < 2**bits
    assert grid.snap(ends)[2] == 0
    assert np.abs(grid.snap(ends) - ends).max() <= 0.52 * grid.step


def test_a_few_values_get_headroom_and_saturated_ones_none():
    few = observed([noise(5, seed=seed) for seed in range(8)])
    assert few.range("widened")[1] > 1.2 * few.extremes[1]
    pixels = observed([np.clip(noise(1000, seed=seed), 0, 1) for seed in range(8)])
    assert pixels.range("widened") == (0, 1)


def test_rare_outliers_among_many_values_are_clipped():
    many = observed([np.append(noise(400_000, seed=seed), 12) for seed in range(8)])
    assert 4 < many.range("clipped")[1] < 11
    assert many.range("none")[1] == 12


def test_infinity_and_nan_do_not_reach_the_range():
    assert observed([np.float32([-1, 2, np.inf, np.nan])] * 2).range("extremes") == (-1, 2)


def test_what_a_relu_after_a_sum_would_erase_is_left_out_at_no_loss():
    body = "r = Sigmoid(x) c = Conv(x, w, b) s = Add(r, c) y = Relu(s)"
    net = Net((1, 2, 8, 8), body, w=noise(2, 2, 1, 1), b=[0.0, -40.0])
    plain, trimmed = net.fit(), net.fit(ranges="extremes")
    assert plain.ranges["c"][0] < -40
    assert trimmed.ranges["c"][0] > -1
    assert net.quantized_db(trimmed) > net.quantized_db(plain) + 6


GATES = "c = Conv(x, w, b) r = Tanh(x) s = Add(c, r) p, q = Split<axis = 1>(s) g = Sigmoid(p) h = {}(q) y = Mul(g, h)"


def test_a_product_that_only_gates_read_keeps_the_range_in_which_they_change():
    net = Net((1, 2, 8, 8), GATES.format("Tanh"), w=noise(2, 2, 1, 1) * 100, b=[0.0, 0.0])
    plain, trimmed = net.fit(), net.fit(ranges="extremes")
    assert plain.ranges["c"][1] > 100 and trimmed.ranges["c"][1] < 8.1 and trimmed.extremes["c"][0] > -8.1
    assert net.quantized_db(trimmed, "w8a16") > 35


def test_one_reader_that_does_not_saturate_keeps_the_whole_range():
    net = Net((1, 2, 8, 8), GATES.format("Abs"), w=noise(2, 2, 1, 1) * 100, b=[0.0, 0.0])
    assert net.fit(ranges="extremes").ranges["c"] == net.fit().ranges["c"]


def test_an_output_gets_the_room_that_its_noise_hides():
    assert widened_under_noise((-1, 1), 1e-9) == (-1, 1)
    low, high = widened_under_noise((-1, 1), 2e-4)
    assert (low, ((high - low) / 255) ** 2 / 12) == pytest.approx((-high, 2e-5))
    assert widened_under_noise((0, 1), 1) == (0, 3)
