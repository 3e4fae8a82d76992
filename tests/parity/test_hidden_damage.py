"""Damage that a high SQNR hides, from the graph to the verdict. Rounding the output stands in for the target."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.options.config import ExportConfig
from export_sdk.parity.verdict import FP16_MARK, QUANTISED_MARK, judge, target_mark
from export_sdk.records import Task
from tests.building import const
from tests.parity.examining import IMAGE, ROW, conv, dense, examined

GAINS = np.float32([640, 640, 640, 640, 1, 1])


def rounded(expected, bits):
    values = np.stack([outputs["y0"] for outputs in expected]).astype(np.float64)
    step = (max(values.max(), 0) - min(values.min(), 0)) / (2**bits - 1)
    return [{"y0": np.float32(np.rint(value / step) * step)} for value in values]


def verdict(model, bits, mark=QUANTISED_MARK):
    tasks, expected, slices = model
    return judge("hop", expected, rounded(expected, bits), mark, tasks=tasks, slices=slices)


def correction(x, channels=3, seed=1):
    return conv(tf.nn.relu(conv(x, 4, seed)), channels, seed) / 20_000


def filtered(x, kernel):
    return tf.nn.conv2d(x, np.float32(kernel)[None, None], 1, "SAME")


def twice_corrected(x):
    first = tf.nn.relu(x + 5 + correction(x))
    return first + correction(first - 5, seed=2)


def corrected_luma(x):
    luma = tf.image.rgb_to_grayscale(x)
    return luma + correction(luma, 1)


def upsampled(x):
    return tf.depth_to_space(filtered(x, np.tile(np.eye(3), 4)) + correction(x, 12), 2)


SMALL, SIDE, CENTRED, VARIATION, ADDED = "small channels", "same side", "centred", "variation", "adds to its input"
FRAGILE = {
    "scaled sigmoids": (lambda x: tf.sigmoid(dense(x, 6) / 8) * GAINS, ROW, SMALL),
    "scales in the weights": (lambda x: tf.matmul(x, const(8, 6) * GAINS / 4), ROW, SMALL),
    "channels first": (lambda x: tf.transpose(conv(x, 6) * GAINS, [0, 3, 1, 2]), IMAGE, SMALL),
    "faint mask": (lambda x: tf.sigmoid(conv(x, 1) / 200), IMAGE, SIDE),
    "values of actions": (lambda x: tf.matmul(x, 1 + const(8, 5) / 100) + 20, ROW, CENTRED),
    "distances": (lambda x: -tf.reduce_sum(tf.square(x[:, None] + 3 - const(6, 8) / 200), -1), ROW, CENTRED),
    "scores of each pixel": (lambda x: conv(x) / 10 + 100, IMAGE, CENTRED),
    "regression": (lambda x: dense(x, 1) / 2 + 1013, ROW, VARIATION),
    "regression in a slice": (lambda x: tf.concat([dense(x, 1) / 2 + 1013, 20 * dense(x) + 600], 1), ROW, VARIATION),
    "fixed upsampler": (upsampled, IMAGE, ADDED),
    "luma": (corrected_luma, IMAGE, ADDED),
    "two stages": (twice_corrected, IMAGE, ADDED),
    "gain": (lambda x: x * (1 + correction(x)), IMAGE, ADDED),
    "colours changed back": (lambda x: filtered(x + correction(x), np.eye(3) + 0.2), IMAGE, ADDED),
}


@pytest.mark.parametrize(("build", "shape", "reason"), FRAGILE.values(), ids=FRAGILE)
def test_a_fragile_model_fails_in_8_bits_and_passes_in_16(build, shape, reason):
    model = examined(build, shape)
    hop = verdict(model, 8)
    assert hop.status == "failed" and reason in hop.reason
    assert verdict(model, 8, target_mark(ExportConfig(min_sqnr=20), quantised=True)).status == "passed"
    assert verdict(model, 16).status == "passed"


SOUND = {
    "mask": (lambda x: tf.sigmoid(conv(x, 1)), IMAGE),
    "rare classes": (lambda x: tf.sigmoid(dense(x, 4) / 4 + [0, 0, -9, -9]), ROW),
    "saturated sigmoid": (lambda x: tf.sigmoid(dense(x, 1) / 4 + 8), ROW),
    "saturated slice": (lambda x: tf.concat([tf.sigmoid(dense(x, 1) / 4 + 8), tf.tanh(dense(x))], 1), ROW),
    "idle features": (lambda x: tf.nn.relu(dense(x, 32) - np.linspace(-9, 9, 32, dtype="f")), ROW),
    "scores of each pixel": (lambda x: conv(x, 5), IMAGE),
    "regression": (lambda x: dense(x, 1) + 30, ROW),
    "pale picture": (lambda x: 128 + tf.nn.conv2d(x, 5 * const(3, 3, 3, 1) + const(3, 3, 3, 3) / 9, 1, "SAME"), IMAGE),
    "smooth forecast": (lambda x: tf.matmul(x, const(8, 1) * tf.linspace(1.0, 1.01, 12)) + 30, ROW),
    "gain": (lambda x: x * (1 + 100 * correction(x)), IMAGE),
}


@pytest.mark.parametrize(("build", "shape"), SOUND.values(), ids=SOUND)
def test_a_sound_model_passes_in_8_bits(build, shape):
    hop = verdict(examined(build, shape), 8)
    assert hop.status == "passed", hop.reason


@pytest.mark.parametrize("scale", [1, 255])
def test_a_mask_must_stay_on_its_side(scale):
    tasks, expected, _ = examined(lambda x: scale * tf.sigmoid(conv(x, 1) / 25), IMAGE)

    def shifted(by):
        actual = [{"y0": outputs["y0"] + np.float32(scale * by)} for outputs in expected]
        return judge("hop", expected, actual, QUANTISED_MARK, tasks=tasks)

    assert shifted(0.003).status == "passed"
    hop = shifted(0.012)
    assert hop.outputs[0].sqnr_db > 30 and SIDE in hop.reason


def test_the_unsure_part_of_a_sure_mask_may_not_all_flip():
    unsure = np.float32(np.arange(12) < 2)[:, None]
    tasks, expected, _ = examined(lambda x: tf.sigmoid(conv(x, 1) / 50 + 0.15 * unsure + 9 * (1 - unsure)), IMAGE)

    def lowered(by):
        actual = [{"y0": outputs["y0"] - by * unsure} for outputs in expected]
        return judge("hop", expected, actual, QUANTISED_MARK, tasks=tasks)

    assert lowered(0.01).status == "passed"
    assert "with those near it" in lowered(0.06).reason


def test_a_faint_mask_on_random_samples_decides_nothing():
    assert verdict(examined(*FRAGILE["faint mask"][:2], random=True), 8).status == "passed"


@pytest.mark.parametrize("samples", [{"random": True}, {"count": 2}])
def test_random_or_few_samples_show_no_variation(samples):
    assert verdict(examined(lambda x: dense(x, 1) / 9 + 1013, ROW, **samples), 12).outputs[0].passed


def test_scaled_sigmoids_are_judged_apart_on_one_sample():
    assert SMALL in verdict(examined(*FRAGILE["scaled sigmoids"][:2], count=1), 8).reason


@pytest.mark.parametrize(("error", "status"), [(0.001, "passed"), (0.05, "failed")])
def test_a_quiet_call_of_a_series_is_measured_against_the_usual_one(error, status):
    expected = [{"y0": np.float32([level])} for level in (0.2, 0.002, 0.3)]
    actual = [expected[0], {"y0": expected[1]["y0"] + np.float32(error)}, expected[2]]
    assert judge("hop", expected, actual, QUANTISED_MARK, tasks={"y0": Task("series", spread=0.2)}).status == status
    assert judge("hop", expected, actual, QUANTISED_MARK).status == "failed"


@pytest.mark.parametrize(
    ("scores", "error", "count", "status"),
    [
        ((9, 11), 0.05, 1, "passed"),
        ((9, 11), 0.05, 4, "failed"),
        ((9, 11), 0.08, 1, "failed"),
        ((-1, 1), 0.05, 1, "failed"),
    ],
)
def test_one_difference_of_scores_may_miss_by_chance_if_the_plain_sqnr_holds(scores, error, count, status):
    expected = [{"y0": np.float32([scores]) + index / 100} for index in range(count)]
    actual = [{"y0": one["y0"] + np.float32([error, -error])} for one in expected]
    assert judge("hop", expected, actual, FP16_MARK, tasks={"y0": Task("scores", spread=1.0)}).status == status
