import pytest
import tensorflow.compat.v1 as tf

from tests.building import (
    cleaned,
    const,
    fired,
    ops_of,
)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("size", "taps", "rate"), [(12, 3, 2), (11, 3, 3), (9, 2, 3)])
def test_three_ops_become_one(padding, size, taps, rate):
    result = cleaned(lambda x: tf.nn.atrous_conv2d(x, const(taps, taps, 2, 3), rate, padding), (1, size, size + 1, 2))
    assert ops_of(result.graph) == ["Conv2D"] and result.graph["y"].attr("dilations") == [1, rate, rate, 1]


def test_one_dimension():
    result = cleaned(lambda x: tf.nn.convolution(x, const(3, 2, 3), "SAME", dilation_rate=[4]), (1, 17, 2))
    assert ops_of(result.graph) == ["ExpandDims", "Conv2D", "Squeeze"]


@pytest.mark.parametrize(("rate", "count"), [(2, 1), (6, 3)])
def test_depthwise_spreads_only_a_small_kernel(rate, count):
    result = cleaned(
        lambda x: tf.nn.depthwise_conv2d(x, const(3, 3, 2, 1), [1] * 4, "SAME", [rate] * 2), (1, 12, 12, 2)
    )
    assert len(ops_of(result.graph)) == count


def between(inner, paddings=((0, 0), (0, 0))):
    return lambda x: tf.batch_to_space_nd(inner(tf.space_to_batch_nd(x, [2, 2], paddings)), [2, 2], [[0, 0], [0, 0]])


def test_other_padding_becomes_a_pad():
    build = between(lambda x: tf.nn.conv2d(x, const(3, 3, 2, 2), 1, "VALID"), [[4, 0], [0, 2]])
    assert ops_of(cleaned(build, (1, 8, 8, 2)).graph) == ["Pad", "Conv2D"]


@pytest.mark.parametrize(("stride", "padding"), [(2, "VALID"), (1, "SAME")])
def test_near_misses_stay(stride, padding):
    assert "dilated" not in fired(
        cleaned(between(lambda x: tf.nn.conv2d(x, const(3, 3, 2, 2), stride, padding)), (1, 12, 12, 2))
    )
