import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import assert_close, checkpoint, exported_result, inference_result, noise, prepared, weight


def quantised(x, training, use=tf.fake_quant_with_min_max_vars):
    low, high = (
        tf.get_variable(name, initializer=bound, trainable=False) for name, bound in (("lo", -0.3), ("hi", 0.4))
    )
    if training:
        low, high = tf.assign(low, tf.reduce_min(x)), tf.assign(high, tf.reduce_max(x))
    return use(x * weight("w", 4), low, high)


def test_a_range_that_training_updates_is_the_stored_one(tmp_path):
    result = prepared(checkpoint(tmp_path, lambda x: quantised(x, True)), outputs="y")
    assert_close(exported_result(result, noise(1, 4)), inference_result(lambda x: quantised(x, False), noise(1, 4)))
    assert [change.name for change in result.changes if change.alters_meaning] == ["stored_ranges"]


def test_the_same_updates_before_another_op_are_state(tmp_path):
    with pytest.raises(InputError, match="keeps state"):
        prepared(checkpoint(tmp_path, lambda x: quantised(x, True, tf.clip_by_value)), outputs="y")
