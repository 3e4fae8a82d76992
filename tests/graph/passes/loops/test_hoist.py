import pytest
import tensorflow.compat.v1 as tf

from tests.building import cleaned, const, fired, ops_of


def products(x, layer):
    return tf.stack([tf.tanh(layer(step)) for step in tf.unstack(x)])


def test_a_convolution_of_every_step_is_one():
    def build(x):
        kernel, bias = const(3, 3, 2, 4), const(4)
        return products(x, lambda step: tf.nn.bias_add(tf.nn.conv2d(step, kernel, 2, "SAME"), bias))

    found = ops_of(cleaned(build, (3, 2, 6, 6, 2)).graph)
    assert found.count("Conv2D") == found.count("BiasAdd") == 1


def test_a_product_that_is_also_read_without_its_bias_keeps_both():
    def build(x):
        kernel, bias = const(4, 4), const(4)
        return products(x, lambda step: (lambda y: tf.nn.bias_add(y, bias) * y)(step @ kernel))

    found = ops_of(cleaned(build, (3, 2, 4)).graph)
    assert (found.count("MatMul"), found.count("BiasAdd")) == (1, 3)


@pytest.mark.parametrize("has_bias", [True, False])
def test_the_inputs_part_of_a_joined_product_is_one(has_bias):
    def build(x):
        kernel, bias, state = const(7, 3), const(3), tf.reduce_sum(x, 0)[:, :3]
        for step in tf.unstack(x):
            product = tf.concat([step, state], 1) @ kernel
            state = tf.tanh(tf.nn.bias_add(product, bias) if has_bias else product)
        return state

    found = ops_of(cleaned(build, (3, 2, 4)).graph)
    assert "ConcatV2" not in found and found.count("MatMul") == 1 + 3


def other_weights_each_step(x):
    return tf.stack([step @ const(4, 4, seed=at) for at, step in enumerate(tf.unstack(x))])


def across_the_rows(x):
    kernel = const(4, 4)
    return products(x, lambda step: tf.matmul(step, kernel, transpose_a=True))


def joined_by_rows(x):
    kernel = const(4, 4)
    return products(x, lambda step: tf.concat([step, x[0]], 0) @ kernel)


@pytest.mark.parametrize("build", [other_weights_each_step, across_the_rows, joined_by_rows])
def test_a_near_miss_stays(build):
    assert fired(cleaned(build, (3, 4, 4))).isdisjoint(["hoist", "joined"])
