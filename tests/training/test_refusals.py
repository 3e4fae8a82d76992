import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import (
    checkpoint,
    exported_result,
    noise,
    ops_of,
    prepared,
    weight,
)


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
