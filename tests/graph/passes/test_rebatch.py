import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.errors import InputError
from tests.building import (
    assert_close,
    checkpoint,
    control_flow,
    exported_result,
    inference_result,
    noise,
    prepared,
    weight,
)


def recurrent(x, batch, looped):
    kernel, steps = weight("w", 7, 3), tf.transpose(tf.reshape(x, [batch, 4, 4]), [1, 0, 2])

    def step(state, row):
        return tf.tanh(tf.concat([row, state], 1) @ kernel)

    state = tf.zeros([batch, 3])
    if looped:
        return tf.reshape(tf.scan(step, steps, state)[-1], [batch, -1])
    for row in tf.unstack(steps):
        state = step(state, row)
    return state


MODELS = {
    "reshape": lambda x, batch: tf.reshape(x, [batch, -1]) @ weight("w", 16, 2),
    "transposed": lambda x, batch: tf.nn.conv2d_transpose(x, weight("w", 3, 3, 2, 1), [batch, 8, 8, 2], 2),
    "slice": lambda x, batch: tf.slice(x, [0, 1, 0, 0], [batch, 2, 2, 1]) * weight("w", 1),
    "time major": lambda x, batch: tf.reshape(
        tf.reshape(tf.transpose(x, [1, 0, 2, 3]), [-1, 4]) @ weight("w", 4, 4), [4, batch, 4]
    )[-1],
    "zero state": lambda x, batch: recurrent(x, batch, looped=False),
    "loop": lambda x, batch: recurrent(x, batch, looped=True),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("declared", "wanted"), [(4, 1), (4, 6), (None, 1)])
def test_a_baked_batch_becomes_the_requested_one(tmp_path, name, declared, wanted):
    with control_flow(1):
        path = checkpoint(tmp_path, lambda x: MODELS[name](x, 4), (declared, 4, 4, 1))
        x = noise(wanted, 4, 4, 1)
        expected = inference_result(lambda x: MODELS[name](x, wanted), x)
    result = prepared(path, inputs=f"x:{wanted},4,4,1", outputs="y")
    assert_close(exported_result(result, x), expected)
    assert result.source.batch.size == 4


def test_a_squeeze_keeps_the_new_batch_of_one(tmp_path):
    result = prepared(checkpoint(tmp_path, lambda x: tf.squeeze(x * weight("w", 3)), (4, 1, 3)))
    assert result.clean.outputs[0].shape == (1, 3)


def test_a_size_that_only_equals_the_batch_stays(tmp_path):
    result = prepared(checkpoint(tmp_path, lambda x: tf.reshape(x * weight("w", 16), [-1, 4, 4]), (4, 16)))
    assert exported_result(result, noise(1, 16)).shape == (1, 4, 4)


def test_a_first_axis_that_is_no_batch_is_kept(tmp_path):
    path = checkpoint(tmp_path, lambda x: tf.nn.conv2d(x[None], weight("w", 1, 1, 3, 2), 1, "SAME"), (5, 5, 3))
    assert prepared(path).clean.inputs[0].shape == (5, 5, 3)
    with pytest.raises(InputError, match="no batch"):
        prepared(path, inputs="x:1,5,3")


def test_lengths_follow_the_batch_and_steps_merge_with_it_after_a_loop(tmp_path):
    def build(x, batch, lengths):
        steps = tf.scan(lambda total, row: total + row * lengths[:, None], tf.transpose(x, [1, 0, 2]))
        return tf.reshape(tf.transpose(steps, [1, 0, 2]), [batch * 3, 2]) * weight("w", 2)

    with control_flow(1):
        path = checkpoint(tmp_path, lambda x: build(x, 4, tf.placeholder(tf.float32, [4], "n")), (4, 3, 2))
    result = export_sdk.export(path, outputs="y", out_dir=tmp_path / "out", dlc=False)
    assert result.passed
    assert [e.shape for e in (*result.manifest.inputs, *result.manifest.outputs)] == [(1, 3, 2), (1,), (3, 2)]
