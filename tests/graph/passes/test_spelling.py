import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.graph.passes.attributes import too_new
from tests.building import (
    cleaned,
    const,
    ops_of,
)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: x + x, ["Add"]),
        (lambda x: tf.raw_ops.BatchMatMulV3(x=x, y=x, Tout=tf.float32), ["BatchMatMul"]),
        (lambda x: tf.raw_ops.BatchMatMulV3(x=x, y=const(4, 2), Tout=tf.float32), ["BatchMatMulV2"]),
        (lambda x: tf.where_v2(x > 0, x, -x), ["Greater", "Neg", "Select"]),
        (lambda x: tf.where_v2(x > 0, x, 0.0), ["Greater", "SelectV2"]),
        (lambda x: tf.nn.conv2d(x, const(3, 3, 4, 2), 1, [[0, 0], [1, 2], [0, 1], [0, 0]]), ["Pad", "Conv2D"]),
        (lambda x: tf.raw_ops.Conv(input=x, filter=const(3, 3, 4, 2), strides=[1] * 4, padding="SAME"), ["Conv2D"]),
    ],
)
def test_older_spellings_are_used_where_they_mean_the_same(build, expected):
    graph = cleaned(build, (1, 4, 4, 4)).graph
    assert ops_of(graph) == expected and not too_new(graph)


@pytest.mark.parametrize(
    "index", [np.s_[..., 1], np.s_[:, None, ..., 1:3, None], np.s_[0, ..., ::-1], np.s_[:, 1, :, ..., :2]]
)
def test_an_ellipsis_is_spelt_out(index):
    assert cleaned(lambda x: x[index], (1, 2, 3, 4)).graph["y"].attr("ellipsis_mask") == 0


def test_newer_attributes_go_at_their_default():
    graph = cleaned(lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME"), (1, 4, 4, 1)).graph
    assert set(graph["y"].attrs) == {"T", "ksize", "strides", "padding", "data_format"}


def test_what_has_no_older_form_is_reported():
    graph = cleaned(
        lambda x: tf.math.erfinv(tf.nn.max_pool2d(x, 2, 2, [[0, 0], [1, 0], [0, 0], [0, 0]])), (1, 4, 4, 1)
    ).graph
    pool, erfinv = too_new(graph)
    assert "'explicit_paddings' of MaxPool" in pool.message and "the op Erfinv" in erfinv.message
