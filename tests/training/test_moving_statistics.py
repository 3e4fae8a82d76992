import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import (
    assert_close,
    batch_norm,
    checkpoint,
    exported_result,
    inference_result,
    noise,
    ops_of,
    prepared,
    trained_session,
    weight,
)

IMAGE = (None, 4, 4, 3)
X = noise(1, 4, 4, 3)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("in_place", [True, False])
def test_baked_training_goes_over_to_the_moving_statistics(tmp_path, fused, in_place):
    path = checkpoint(tmp_path, lambda x: batch_norm(x, "bn", True, fused, in_place), IMAGE, resource=in_place)
    result = prepared(path, outputs="y")
    assert_close(exported_result(result, X), inference_result(lambda x: batch_norm(x, "bn", False), X))
    assert [change.name for change in result.changes if change.alters_meaning] == ["batch_norm"]


def batch_statistics(x):
    return (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-3)


@pytest.mark.parametrize("fused", [True, False])
def test_statistics_that_were_never_updated_are_refused(tmp_path, fused):
    with trained_session() as finish:
        tf.identity(batch_norm(tf.placeholder(tf.float32, IMAGE, "x"), "bn", True, fused), name="y")
        session = finish(untouched=tf.global_variables()[2:])
        scale, offset = session.run(tf.trainable_variables())
        path = tf.train.Saver().save(session, str(tmp_path / "model"))
    with pytest.raises(InputError, match=r"never updated.*--batch-norm batch"):
        prepared(path, outputs="y")
    result = prepared(path, outputs="y", batch_norm="batch")
    assert_close(exported_result(result, X), batch_statistics(X) * scale + offset)
    assert "FusedBatchNorm" not in ops_of(result.clean.graph)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.nn.fused_batch_norm(x, weight("a", 3), weight("b", 3))[0],
        lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), weight("b", 3), None, 1e-3),
        lambda x: x * weight("a", 3) / tf.sqrt(tf.reduce_mean(x**2, [0, 1, 2]) - tf.reduce_mean(x, [0, 1, 2]) ** 2),
    ],
)
def test_batch_norm_without_moving_statistics_is_refused(tmp_path, build):
    with pytest.raises(InputError, match=r"no moving statistics.*--batch-norm"):
        prepared(checkpoint(tmp_path, build, IMAGE))


def layer_norm(x):
    rows = tf.reshape(x, [1, -1, 48, 1])
    ones = tf.ones([tf.shape(x)[0]])
    return tf.reshape(tf.nn.fused_batch_norm(rows, ones, 0 * ones, data_format="NCHW")[0], tf.shape(x)) * weight("w", 3)


def instance_norm(x):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [1, 2], keep_dims=True), weight("b", 3), None, 1e-3)


@pytest.mark.parametrize("build", [layer_norm, instance_norm])
def test_layer_and_instance_norm_keep_their_meaning(tmp_path, build):
    result = prepared(checkpoint(tmp_path, build, IMAGE))
    assert_close(exported_result(result, X), inference_result(build, X))
    assert not any(change.alters_meaning for change in result.changes)
    assert "FusedBatchNorm" not in "".join(ops_of(result.clean.graph))
