"""Each spelling becomes one op with the same numbers, near misses stay, and the emulator loses nothing by it."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from export_sdk.lowering.fusions.order import fused_layers
from export_sdk.lowering.lower import lower, write_onnx
from export_sdk.parity.verdict import Mark, judge, worst_sqnr_db
from export_sdk.runners.onnx import OnnxRunner, tensor_names
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.qualcomm.tiny import tiny, weights
from tests.runners.emulator import needs_emulator

nn = tf.nn
SHAPE = (2, 3, 8, 8)
SLOPES, SCALE, OFFSET = weights(8) / 2, weights(1, 8)[0] + 2, weights(1, 1, 8)[0, 0]
NORM = "LayerNormalization"


def spread(x):
    """Values that meet every bound."""
    return x * 6 + tf.abs(x) * x


def mean(x, axis=-1):
    return tf.reduce_mean(x, axis, keepdims=True)


def variance(x, axis=-1):
    return mean(tf.square(x - mean(x, axis)), axis)


def normal(x, axis=-1):
    return (x - mean(x, axis)) * tf.math.rsqrt(variance(x, axis) + 1e-3)


def keras_norm(library, epsilon):
    """The layer's own code, with constants for weights."""

    def call(x):
        layer = library.layers.LayerNormalization(epsilon=epsilon)
        layer.add_weight = lambda *_, name, **__: tf.constant(SCALE if name == "gamma" else OFFSET)
        layer.build(x.shape)
        return layer.call(x)

    return call


MATCHES = {
    "relu6 of keras 1": (lambda x: tf.clip_by_value(nn.relu(x), 0, 6), "Clip"),
    "bounds in either order": (lambda x: tf.minimum(2.0, tf.maximum(-1.0, x)), "Clip"),
    "bounds of the negative": (lambda x: -tf.clip_by_value(-x, -1, 3), "Clip"),
    "prelu by abs": (lambda x: nn.relu(x) + SLOPES * (x - tf.abs(x)) * 0.5, "PRelu"),
    "prelu of keras": (lambda x: nn.relu(x) + -SLOPES * nn.relu(-x), "PRelu"),
    "prelu by the rest": (lambda x: (top := nn.relu(x)) + SLOPES * (x - top), "PRelu"),
    "prelu for each position": (lambda x: tf.maximum(x, 0) + weights(3, 8, 8) * tf.minimum(x, 0), "PRelu"),
    "leaky relu by maximum": (lambda x: tf.maximum(x, 0.1 * x), "PRelu"),
    "leaky relu by abs": (lambda x: 0.6 * x + 0.4 * tf.abs(x), "PRelu"),
    "hard sigmoid of keras 2": (tf_keras.activations.hard_sigmoid, "HardSigmoid"),
    "hard sigmoid of keras 3": (keras.activations.hard_sigmoid, "HardSigmoid"),
    "hard sigmoid whose shift was folded": (lambda x: nn.relu6(x) * (1 / 6), "HardSigmoid"),
    "hard swish of keras 2": (lambda x: x * (nn.relu6(x + 3) * (1 / 6)), "HardSwish"),
    "hard swish of keras 3": (keras.activations.hard_swish, "HardSwish"),
    "hard swish divided last": (lambda x: nn.relu6(3 + x) * x / 6, "HardSwish"),
    "hard swish divided first": (lambda x: x / 6 * tf.clip_by_value(x + 3, 0, 6), "HardSwish"),
    "layer norm of keras 2": (keras_norm(tf_keras, 1e-3), NORM),
    "layer norm of keras 2 with a tiny epsilon": (keras_norm(tf_keras, 1e-9), NORM),
    "layer norm of keras 3": (keras_norm(keras, 1e-3), NORM),
    "layer norm without weights": (normal, NORM),
    "layer norm by division": (lambda x: SCALE * (x - mean(x)) / tf.sqrt(variance(x) + 1e-5) + OFFSET, NORM),
    "layer norm with the root of keras 2": (lambda x: (x - mean(x)) / tf_keras.backend.sqrt(variance(x) + 1e-7), NORM),
    "layer norm with a clipped root": (
        lambda x: (x - mean(x)) / tf.sqrt(tf.clip_by_value(variance(x) + 1e-7, 0, np.inf)),
        NORM,
    ),
    "layer norm by powers": (lambda x: (x - mean(x)) * (mean(x**2) - mean(x) ** 2 + 0.1) ** -0.5, NORM),
}
# With the fusions that are still right for a part of each.
NEAR_MISSES = {
    "one bound": (lambda x: tf.maximum(nn.relu(x), 1.0), []),
    "a bound for each channel": (lambda x: tf.minimum(nn.relu(x), SCALE), []),
    "crossed bounds": (lambda x: tf.maximum(tf.minimum(x, 1.0), 2.0), []),
    "bounds on a scaled value": (lambda x: tf.minimum(nn.relu(x) * 2, 6.0), []),
    "a bound that adds an axis": (lambda x: tf.minimum(nn.relu(x[0]), np.full((1, 1, 1, 1), 6, "f")), []),
    "a step that is an output": (lambda x: [step := nn.relu(x), tf.minimum(step, 6.0)], []),
    "a slope of 2 above zero": (lambda x: 2 * nn.relu(x) - SLOPES * nn.relu(-x), []),
    "a kink beside zero": (lambda x: nn.relu(x) - SLOPES * nn.relu(1 - x), []),
    "two sources": (lambda x: nn.relu(x) - SLOPES * nn.relu(-tf.sin(x)), []),
    "a straight line": (lambda x: 0.5 * x + x * 0.5, []),
    "a sigmoid that ends short of 1": (lambda x: nn.relu6(x + 3) * 0.1667, []),
    "a falling sigmoid": (lambda x: nn.relu6(3 - x) / 6, ["HardSigmoid"]),
    "a swish with a rounded factor": (lambda x: x * nn.relu6(x + 3) * 0.16667, ["HardSwish"]),
    "a swish with another slope": (lambda x: x * tf.clip_by_value(0.2 * x + 0.5, 0, 1), ["HardSigmoid"]),
    "a swish with another shift": (lambda x: x * (nn.relu6(x + 2) / 6), ["HardSigmoid"]),
    "a gate on another tensor": (lambda x: tf.sin(x) * (nn.relu6(x + 3) / 6), ["HardSigmoid"]),
    "a norm over another axis of that size": (lambda x: normal(x, 2), []),
    "a norm with a bounded variance": (lambda x: (x - mean(x)) / tf.sqrt(tf.minimum(variance(x) + 0.1, 9.0)), []),
    "a norm over two axes": (lambda x: normal(x, [2, 3]), []),
    "moments of different axes": (lambda x: (x - mean(x)) * tf.math.rsqrt(variance(x, 2) + 1e-3), []),
    "means that broadcast along the wrong axis": (
        lambda x: ((y := x[0, 0]) - tf.reduce_mean(y, 1)) * tf.math.rsqrt(variance(y) + 1e-3),
        [],
    ),
    "no centring": (lambda x: x * tf.math.rsqrt(variance(x) + 1e-3), []),
    "a root mean square": (lambda x: (x - mean(x)) * tf.math.rsqrt(mean(x * x) + 1e-3), []),
    "epsilon outside the root": (lambda x: (x - mean(x)) / (tf.sqrt(variance(x)) + 0.1), []),
    "a floor on the variance": (lambda x: (x - mean(x)) * tf.math.rsqrt(tf.maximum(variance(x), 20.0) + 1e-3), []),
    "an unbiased variance": (lambda x: (x - mean(x)) * tf.math.rsqrt(variance(x) * (8 / 7) + 1e-3), []),
    "a scale that differs by row": (lambda x: normal(x) * weights(8, 1), [NORM]),
    "a norm that is read twice": (lambda x: (y := normal(x)) * SCALE + tf.sin(y), [NORM, NORM]),
    "a reshape to other rows": (lambda x: tf.reshape(normal(x), (-1, 4)) * weights(4), [NORM]),
}
CASES = MATCHES | NEAR_MISSES


@functools.cache
def case(name):
    return tiny(lambda x: CASES[name][0](spread(x)), SHAPE)


@pytest.mark.parametrize("name", MATCHES)
def test_a_spelling_becomes_one_op(name):
    model = case(name).model
    lowered = lower(model)
    assert fused_layers(lowered) == {"y0": MATCHES[name][1]}
    assert len(lowered.graph) <= len(lower(tiny(spread, SHAPE).model).graph) + 1
    assert fused_layers(lower(model, fusing=False)) == {}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays(name):
    assert list(fused_layers(lower(case(name).model)).values()) == NEAR_MISSES[name][1]


@pytest.mark.parametrize("name", CASES)
def test_every_tensor_that_is_left_has_tensorflows_values(name, tmp_path):
    model, feed, path = case(name).model, case(name).samples[0], tmp_path / "model.onnx"
    write_onnx(model, path)
    inner = [tensor for tensor in tensor_names(path) if tensor not in feed]
    with TensorFlowRunner(model.graph) as reference, OnnxRunner(path) as runner:
        expected = {**reference.run(feed, inner), **case(name).expected[0]}
        actual = runner.run(feed, list(expected))
    assert judge("onnx", [expected], [actual], Mark(max_relative_error=5e-6)).reason == ""


@needs_emulator
@pytest.mark.parametrize("name", MATCHES)
def test_the_emulator_is_no_less_accurate(name, worker, tmp_path):
    figures = {}
    for fusing in (False, True):
        path = tmp_path / f"{fusing}.onnx"
        write_onnx(case(name).model, path, fusing=fusing)
        _, actual = worker.ask("emulate", case(name).samples[0], path=str(path), soc_model=57, fetch=["y0"])
        figures[fusing] = worst_sqnr_db(judge("hexagon", case(name).expected, [actual], Mark(min_sqnr_db=40)))
    assert figures[True] > max(40, figures[False] - 1)
