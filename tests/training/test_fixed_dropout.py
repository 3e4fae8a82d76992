import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import (
    assert_close,
    checkpoint,
    exported_result,
    inference_result,
    noise,
    old_dropout,
    ops_of,
    prepared,
    weight,
)
from tests.training.choosing import alpha_dropout, uniform


@pytest.mark.parametrize(
    "dropout",
    [
        lambda x: old_dropout(x, 0.7),
        lambda x: tf.nn.dropout(x, rate=0.3),
        lambda x: x * tf.random_normal(tf.shape(x), 1.0, 0.2),
        lambda x: x * tf.cast(uniform(x) >= 0.2, tf.float32) * 1.25,
        lambda x: x * (tf.cast(uniform(x) < 0.8, tf.float32) / 0.8),
        lambda x: x * old_dropout(tf.ones_like(x), 0.5),
        lambda x: tf.where_v2(uniform(x) < 0.2, 0.0, x / 0.8),
        lambda x: x * uniform(x) * 2,
        lambda x: x * tf.random_uniform(tf.shape(x), 0.9, 1.1),
        lambda x: x * tf.where(uniform(x) < 0.8, tf.ones_like(x), tf.zeros_like(x)) / 0.8,
        lambda x: x * (1 - tf.cast(uniform(x) < 0.2, tf.float32)) / 0.8,
    ],
)
def test_dropout_with_a_fixed_rate_goes(tmp_path, dropout):
    result = prepared(checkpoint(tmp_path, lambda x: dropout(x @ weight("w", 4, 3))))
    assert ops_of(result.clean.graph) == ["MatMul"]
    assert_close(exported_result(result, noise(1, 4)), inference_result(lambda x: x @ weight("w", 4, 3), noise(1, 4)))
    assert [change.name for change in result.changes if change.alters_meaning] == ["dropout"]


@pytest.mark.parametrize(
    "sample",
    [
        lambda x: x + tf.random_normal(tf.shape(x), mean=0.5),
        lambda x: x * uniform(x) * 3,
        lambda x: x * tf.random_normal(tf.shape(x)),
        lambda x: x * tf.random_normal(tf.shape(x)) + weight("b", 3),
        lambda x: x + tf.exp(x @ weight("spread", 3, 3)) * tf.random_normal(tf.shape(x)),
        lambda x: x + tf.square(tf.random_normal(tf.shape(x))),
        lambda x: tf.reduce_sum(x[:, None] + tf.random_normal((16, 3)), 1),
        lambda x: alpha_dropout(x, 0.9),
    ],
    ids=["mean not 0", "mean not 1", "sampling", "sampling and bias", "VAE", "squared", "many draws", "alpha"],
)
def test_other_randomness_is_refused(tmp_path, sample):
    with pytest.raises(InputError, match="Random numbers remain"):
        prepared(checkpoint(tmp_path, lambda x: sample(x @ weight("w", 4, 3))))
