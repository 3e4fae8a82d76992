import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import (
    assert_close,
    checkpoint,
    exported_result,
    noise,
    ops_of,
    prepared,
    weight,
)


def accumulate(x, linked):
    total = weight("total", 1, 4, trainable=False)
    y = x + total
    update = tf.assign(total, y)
    with tf.control_dependencies([update] if linked else []):
        return tf.tanh(y)


@pytest.mark.parametrize("linked", [True, False])
@pytest.mark.parametrize("resource", [True, False])
def test_state_between_calls_is_refused_by_name(tmp_path, linked, resource):
    path = checkpoint(tmp_path, lambda x: accumulate(x, linked), (1, 4), resource)
    with pytest.raises(InputError, match=r"keeps state.*'total'"):
        prepared(path, outputs="y")
    assert_close(exported_result(prepared(path, outputs="y", consts="total=0"), noise(1, 4)), np.tanh(noise(1, 4)))


def test_updates_and_asserts_that_the_outputs_do_not_read_go(tmp_path):
    def build(x):
        calls = tf.get_variable("calls", initializer=0, trainable=False)
        with tf.control_dependencies([tf.assign_add(calls, 1), tf.Assert(tf.reduce_sum(x) > 99, [x])]):
            return tf.check_numerics(x, "x") * weight("w", 4)

    result = prepared(checkpoint(tmp_path, build), outputs="y")
    assert ops_of(result.clean.graph) == ["Mul"] and exported_result(result, noise(1, 4)).any()


def test_python_and_files_never_run(tmp_path):
    calls = []
    path = checkpoint(tmp_path / "py", lambda x: tf.py_func(calls.append, [x @ weight("w", 4, 2)], tf.float32))
    with pytest.raises(InputError, match=r"calls Python.*--output 'matmul:0'"):
        prepared(path, inputs="x", outputs="y")
    path = checkpoint(tmp_path / "file", lambda x: x * weight("w", 4) + tf.decode_raw(tf.read_file("a"), tf.float32))
    with pytest.raises(InputError, match=r"reads or writes files.*--input 'DecodeRaw:0'"):
        prepared(path, inputs="x", outputs="y")
    assert not calls


def test_a_side_effect_on_a_file_is_dropped_unrun(tmp_path):
    def build(x):
        with tf.control_dependencies([tf.write_file(str(tmp_path / "written"), "text")]):
            return x * weight("w", 4)

    exported_result(prepared(checkpoint(tmp_path, build), outputs="y"), noise(1, 4))
    assert not (tmp_path / "written").exists()
