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


@pytest.mark.parametrize("resize", [tf.image.resize_bilinear, tf.image.resize_nearest_neighbor])
@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_a_resize_to_the_same_size_goes(resize, options):
    result = cleaned(lambda x: resize(resize(x, (5, 7), **options), (7, 5), **options), (1, 5, 7, 2))
    assert len(ops_of(result.graph)) == 1


def test_a_resize_that_also_casts_stays():
    assert "neutral" not in fired(
        cleaned(lambda x: tf.image.resize_bilinear(tf.cast(x * 9, tf.int32), (5, 7)), (1, 5, 7, 2))
    )
