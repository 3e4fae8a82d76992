import pytest
import tensorflow.compat.v1 as tf

from tests.building import (
    cleaned,
    const,
    fired,
    ops_of,
)

IMAGE = (1, 6, 6, 3)
LAYERS = {
    "conv": lambda x: tf.nn.conv2d(x, const(3, 3, 3, 6), 1, "SAME"),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, const(3, 3, 3, 2), [1] * 4, "SAME"),
    "transposed": lambda x: tf.nn.conv2d_transpose(x, const(3, 3, 6, 3), [1, 12, 12, 6], 2),
    "dense": lambda x: tf.reshape(tf.matmul(tf.reshape(x, [1, -1]), const(6, 108), transpose_b=True), [1, 1, 1, 6]),
}


def norm(x):
    return tf.nn.fused_batch_norm(x, const(6), const(6, seed=2), const(6, seed=3), const(6) + 2, is_training=False)[0]


@pytest.mark.parametrize("layer", LAYERS)
def test_batch_norm_and_scales_fold_into_each_layer(layer):
    result = cleaned(lambda x: 2 - norm(LAYERS[layer](x) + const(6)) * const(1, 1, 1, 6) / 3, IMAGE)
    assert [op for op in ops_of(result.graph) if op != "Reshape"][1:] == ["BiasAdd"]


@pytest.mark.parametrize(
    "tail",
    [
        lambda y: norm(y) + y,
        lambda y: y * const(6, 1),
        lambda y: norm(tf.nn.relu(y)),
        lambda y: y + const(6),
        lambda y: const(6) / y,
    ],
    ids=["second reader", "scale by row", "activation between", "bias alone", "divisor"],
)
def test_near_misses_stay(tail):
    assert "scales" not in fired(cleaned(lambda x: tail(LAYERS["conv"](x)), IMAGE))


def test_a_shared_kernel_is_not_changed_for_its_other_reader():
    def build(x):
        kernel = const(1, 1, 3, 6)
        return norm(tf.nn.conv2d(x, kernel, 1, "SAME")) + tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME"))

    assert "scales" in fired(cleaned(build, IMAGE))
