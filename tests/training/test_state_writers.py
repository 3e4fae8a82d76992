"""State that the caller stores, or that only other state reads, against TensorFlow's own calls."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import assert_close, control_flow, exported_result, prepared, trained_session, weight
from tests.training.stateful import CALLS, RESOURCE, calls


def saved(folder, build, resource=False, batch=1):
    """The checkpoint of y, updates = build(x), and y for each call when the updates run after it."""
    with control_flow(1), trained_session(resource) as finish:
        x = tf.placeholder(tf.float32, (batch, 4), "x")
        y, updates = build(x)
        y, session, wanted = tf.identity(y, "y"), finish(), []
        path = tf.train.Saver().save(session, str(folder / "model.ckpt"))
        for call in CALLS:
            feed = {x: call.repeat(batch or 1, 0)}
            wanted.append(session.run(y, feed)[:1].copy())
            session.run(updates, feed)
    return path, np.stack(wanted)


def memory(x, name="h"):
    return weight(name, *x.shape, trainable=False)


def cell(x):
    h = memory(x)
    return h, tf.tanh(x @ weight("w", 4, 4) + h)


def leaky(x):
    h, y = cell(x)
    return y, tf.assign(h, (h + y) / 2)


def summed(x):
    h, y = cell(x)
    return y, tf.assign_add(h, y)


def read_before_the_cell(x):
    h, new = cell(x)
    return x + h, tf.assign(h, new)


def counted(x):
    h, y = cell(x)
    count = tf.get_variable("count", (), tf.int32, tf.zeros_initializer(), trainable=False)
    return y / tf.cast(count + 1, tf.float32), [tf.assign(h, y), tf.assign_add(count, 1)]


def chained(x):
    near, far = memory(x, "near"), memory(x, "far")
    passed_on = tf.tanh(near)
    with tf.control_dependencies([passed_on]):
        return x + far, [tf.assign(far, passed_on), tf.assign(near, x)]


def chained_by_the_output(x):
    near, far = memory(x, "near"), memory(x, "far")
    y, passed_on = x + far, tf.tanh(near)
    with tf.control_dependencies([y, passed_on]):
        updates = [tf.assign(far, passed_on), tf.assign(near, x)]
    with tf.control_dependencies(updates):
        return tf.identity(y), []


def template(x):
    h = memory(x)
    return x * h, tf.assign(h, x)


@RESOURCE
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "build", [leaky, summed, read_before_the_cell, counted, chained, chained_by_the_output, template]
)
def test_it_is_asked_about_and_both_answers_work(tmp_path, build, batch, resource):
    path, wanted = saved(tmp_path, build, resource, batch)
    with pytest.raises(InputError, match=r"--state carry.*--state reset"):
        prepared(path, outputs="y")
    assert_close(calls(prepared(path, outputs="y", state="carry")), wanted)
    reset = prepared(path, outputs="y", inputs=f"x:{batch},4", state="reset")
    assert_close(exported_result(reset, CALLS[0].repeat(batch, 0))[:1], wanted[0])


def through_a_tuple(x):
    h, y = cell(x)
    return y, tf.assign(h, tf.identity_n([y, x])[0])


def turned(x):
    h = weight("h", 4, 1, trainable=False)
    y = tf.tanh(x + tf.transpose(h))
    return y, tf.assign(h, tf.transpose(y))


def primed_by_another_op(x):
    h, y = cell(x)
    with tf.control_dependencies([tf.assign(h, y)]):
        y = tf.identity(y)
    tf.assign(h, x)
    return y, []


def scaled_by_the_longest(x):
    h = memory(x)
    y = x + h / tf.cast(tf.reduce_max(tf.argmax(x, 1), 0) + 1, tf.float32)
    return y, tf.assign(h, y)


@RESOURCE
@pytest.mark.parametrize("build", [through_a_tuple, turned, primed_by_another_op, scaled_by_the_longest])
def test_an_activation_that_is_stored_as_it_is_needs_no_question(tmp_path, build, resource):
    path, wanted = saved(tmp_path, build, resource)
    assert_close(calls(prepared(path, outputs="y")), wanted)


def in_part(x):
    h, y = cell(x)
    return y, tf.scatter_update(h, [0], y)


def in_a_branch(x):
    h, y = cell(x)
    return y, tf.cond(tf.reduce_sum(x) > 0, lambda: tf.assign(h, y), lambda: y)


def by_either_op(x):
    h, y = cell(x)
    return y, [tf.assign(h, y), tf.assign(h, x)][0]


@pytest.mark.parametrize(
    ("build", "reason"), [(in_part, "only a part"), (in_a_branch, "or a branch"), (by_either_op, "whether a call runs")]
)
def test_what_cannot_be_carried_is_refused_and_can_be_reset(tmp_path, build, reason):
    path, wanted = saved(tmp_path, build)
    with pytest.raises(InputError, match=f"{reason}.*--state reset"):
        prepared(path, outputs="y", state="carry")
    assert_close(calls(prepared(path, outputs="y", state="reset"))[0], wanted[0])


def codebook(x):
    codes = weight("codes", 4, 4, trainable=False)
    shares = tf.nn.softmax(x @ codes)
    tf.assign(codes, 0.9 * codes + 0.1 * (tf.transpose(x) @ shares))
    return shares, []


def descent(x):
    kernel = weight("kernel", 4, 4, trainable=False)
    y = x @ kernel
    tf.assign_sub(kernel, tf.gradients(y * y, kernel)[0])
    return y, []


def annealed(x):
    step = tf.train.get_or_create_global_step()
    tf.assign_add(step, 1)
    return x * tf.cast(step + 1, tf.float32), []


@pytest.mark.parametrize("build", [codebook, descent, annealed])
def test_trainings_updates_are_no_state_and_carry_says_so(tmp_path, build):
    path, wanted = saved(tmp_path, build, batch=None)
    assert_close(exported_result(prepared(path, outputs="y"), CALLS[0]), wanted[0])
    assert any("found no variable" in one.message for one in prepared(path, outputs="y", state="carry").findings)


def centred(x, near, far):
    y = x - near
    near.assign(0.9 * near + 0.1 * tf.reduce_mean(x, 0))
    return y


def delayed(x, near, far):
    y = x + far
    far.assign(near)
    near.assign(x[0])
    return y


@pytest.mark.parametrize("step", [centred, delayed])
def test_a_signature_carries_all_that_it_reads_and_writes(tmp_path, step):
    module = tf.Module()
    module.state = [tf.Variable(tf.zeros(4), trainable=False) for _ in range(2)]
    function = tf.function(lambda x: step(x, *module.state), input_signature=[tf.TensorSpec((1, 4), name="x")])
    tf.saved_model.save(module, str(tmp_path), function.get_concrete_function())
    assert_close(calls(prepared(tmp_path)), np.stack([function(call) for call in CALLS]))
