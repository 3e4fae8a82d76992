import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import (
    assert_close,
    checkpoint,
    cleaned,
    const,
    control_flow,
    exported_result,
    inference_result,
    noise,
    ops_of,
    prepared,
    weight,
)


def test_shape_arithmetic_becomes_constants():
    result = cleaned(lambda x: tf.reshape(x, [tf.raw_ops.Shape(input=x)[0], -1]) * tf.exp(const(6)), (1, 2, 3))
    assert ops_of(result.graph) == ["Reshape", "Mul"]


def test_a_large_result_is_not_folded():
    result = cleaned(lambda x: x + tf.reduce_sum(tf.raw_ops.Fill(dims=[5000, 1000], value=0.5), 0)[:3], (1, 3))
    assert "Fill" in ops_of(result.graph)


def test_a_tensor_past_the_limit_is_refused_before_it_is_made():
    with pytest.raises(InputError, match="past the limit"):
        cleaned(lambda x: x + tf.reduce_sum(tf.raw_ops.Fill(dims=[10**6, 10**6], value=0.5)), (1, 3))


def test_fake_quantisation_of_weights_stays():
    result = cleaned(lambda x: x @ tf.fake_quant_with_min_max_args(const(3, 2), -1, 1), (1, 3))
    assert ops_of(result.graph) == ["FakeQuantWithMinMaxArgs", "MatMul"]


def test_weights_stored_in_eight_bits_are_unpacked():
    def build(x):
        return x @ tf.quantization.dequantize(tf.constant(np.arange(6).reshape(3, 2), tf.quint8), -1.0, 1.0)

    assert ops_of(cleaned(build, (1, 3)).graph) == ["MatMul"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_condition_on_a_shape_is_resolved_and_one_on_data_is_not(tmp_path, version):
    def build(x):
        scale = weight("w", 4)
        y = tf.cond(tf.raw_ops.Size(input=x) > 2, lambda: x * scale, lambda: x + 1)
        return tf.cond(tf.reduce_sum(y) > 0, lambda: tf.abs(y) + 2, lambda: tf.zeros_like(y) + 3)

    with control_flow(version):
        result = prepared(checkpoint(tmp_path, build, resource=True))
        assert ops_of(result.clean.graph).count("Merge") == 1
        for x in (noise(1, 4), -noise(1, 4)):
            assert_close(exported_result(result, x), inference_result(build, x))
