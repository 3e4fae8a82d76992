import pytest
import tensorflow.compat.v1 as tf

from tests.building import (
    cleaned,
    fired,
    ops_of,
)


def test_ops_that_change_nothing_go():
    result = cleaned(lambda x: tf.nn.relu(tf.reshape((x * 1.0 + 0.0) / tf.ones([3]) - 0.0, [-1, 3])), (2, 3))
    assert ops_of(result.graph) == ["Relu"]


@pytest.mark.parametrize(
    "build",
    [lambda x: x * tf.ones([4, 3, 3]), lambda x: 0.0 - x, lambda x: 1.0 / x, lambda x: x + tf.zeros([3]), tf.transpose],
    ids=["broadcast", "negation", "reciprocal", "bias of zeros", "square transpose"],
)
def test_near_misses_stay(build):
    assert "neutral" not in fired(cleaned(build, (3, 3)))
