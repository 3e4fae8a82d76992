import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import assert_close, checkpoint, exported_result, noise, prepared, weight
from tests.training.stateful import CALLS, RESOURCE, STORED, accumulate, calls


@RESOURCE
@pytest.mark.parametrize("linked", [True, False])
def test_a_stored_activation_becomes_an_input_and_an_output(tmp_path, linked, resource):
    path = checkpoint(tmp_path, lambda x: accumulate(x, linked), (1, 4), resource)
    result = prepared(path, outputs="y")
    assert_close(calls(result), np.tanh(STORED + np.cumsum(CALLS, 0)))
    assert [(end.name, end.source) for end in result.clean.inputs] == [("x", "x:0"), ("state_0_in", "total")]
    assert result.clean.state == {"state_0_in": "state_0_out"}
    assert [one.option for one in result.decisions if one.kind == "state"] == ["--state"]
    assert any("not zeros" in finding.message for finding in result.findings)


@RESOURCE
@pytest.mark.parametrize("linked", [True, False])
def test_a_reset_starts_each_call_anew(tmp_path, linked, resource):
    result = prepared(
        checkpoint(tmp_path, lambda x: accumulate(x, linked), (1, 4), resource), outputs="y", state="reset"
    )
    assert_close(calls(result), np.tanh(STORED + CALLS))
    assert len(result.clean.inputs) == len(result.clean.outputs) == 1


@RESOURCE
def test_a_count_of_calls_that_chooses_a_branch_is_state(tmp_path, resource):
    def warming_up(x):
        count = tf.get_variable("count", initializer=0, trainable=False)
        is_warm = count >= 2
        with tf.control_dependencies([is_warm]), tf.control_dependencies([tf.assign_add(count, 1)]):
            return tf.where_v2(is_warm, 2 * x, x)

    path = checkpoint(tmp_path, warming_up, (1, 4), resource)
    with pytest.raises(InputError, match=r"keeps state.*'count'"):
        prepared(path, outputs="y")
    result = prepared(path, outputs="y", state="carry")
    assert_close(calls(result), np.stack(CALLS) * np.reshape([1, 1, 2, 2], (4, 1, 1)))


def test_a_constant_takes_the_place_of_the_state(tmp_path):
    result = prepared(checkpoint(tmp_path, accumulate, (1, 4)), outputs="y", consts="total=0")
    assert_close(exported_result(result, CALLS[0]), np.tanh(CALLS[0]))


@RESOURCE
def test_a_ring_buffer_in_a_local_variable_starts_from_its_initialiser(tmp_path, resource):
    def delayed(x):
        ring = tf.get_variable(
            "ring", (1, 12), initializer=tf.ones_initializer(), trainable=False, collections=["local"]
        )
        window = tf.concat([ring, x], 1)
        tf.assign(ring, window[:, 4:])
        return window[:, 4:8] + 0 * weight("w", 4)

    result = prepared(checkpoint(tmp_path, delayed, (1, 4), resource), outputs="y")
    assert_close(calls(result), np.stack([np.ones((1, 4), np.float32)] * 2 + CALLS[:2]))


@RESOURCE
def test_state_with_a_row_for_each_sample_follows_the_batch(tmp_path, resource):
    path = checkpoint(tmp_path, accumulate, (8, 4), resource)
    wanted = np.tanh(noise(8, 4, seed=sum(b"total"))[:1] + np.cumsum(CALLS, 0))
    for inputs in ((), "x:1,4"):
        assert_close(calls(prepared(path, outputs="y", inputs=inputs)), wanted)
    assert prepared(path, outputs="y", inputs="x:8,4").clean.initial_state["state_0_in"].shape == (8, 4)
    with pytest.raises(InputError, match="the batch that the model was built for"):
        prepared(path, outputs="y", inputs="x:16,4")


def running_sum(x):
    total = weight("total", 1, 4, trainable=False)
    with tf.control_dependencies([tf.assign_add(total, x)]):
        return tf.tanh(total.read_value())


def batch_maximum(x):
    total = weight("total", 1, 4, trainable=False)
    largest = tf.maximum(total, tf.reduce_max(x, 0, keepdims=True))
    tf.assign(total, largest)
    return x / largest


def power_iteration(x):
    total = weight("total", 1, 4, trainable=False)
    vector = tf.nn.l2_normalize(total @ weight("w", 4, 4))
    with tf.control_dependencies([tf.assign(total, vector)]):
        return x * vector


@RESOURCE
@pytest.mark.parametrize("build", [running_sum, batch_maximum, power_iteration])
def test_an_update_that_may_be_trainings_is_asked_about_and_both_answers_work(tmp_path, build, resource):
    path = checkpoint(tmp_path, build, (1, 4), resource)
    with pytest.raises(InputError, match=r"keeps state.*'total'.*--state carry.*--state reset"):
        prepared(path, outputs="y")
    carried, reset = (calls(prepared(path, outputs="y", state=choice)) for choice in ("carry", "reset"))
    assert_close(carried[0], reset[0])
    assert not np.allclose(carried, reset)


def test_writes_and_reads_keep_their_order(tmp_path):
    def twice(x):
        total = weight("total", 1, 4, trainable=False)
        before = total.read_value()
        with tf.control_dependencies([before]):
            first = total.assign_add(x, read_value=False)
        with tf.control_dependencies([first]):
            between = total.read_value() * 2
        with tf.control_dependencies([total.assign_sub(between, read_value=False)]):
            return before + 10 * between + 100 * total.read_value()

    values = calls(prepared(checkpoint(tmp_path, twice, (1, 4), resource=True), outputs="y", state="carry"))
    assert_close(values[0], STORED + (20 - 100) * (STORED + CALLS[0]))


def test_a_variable_that_is_written_before_it_is_read_is_no_state(tmp_path):
    def scratch(x):
        total = weight("total", 1, 4, trainable=False)
        with tf.control_dependencies([total.assign(tf.tanh(x), read_value=False)]):
            return total.read_value() + x

    result = prepared(checkpoint(tmp_path, scratch, (1, 4), resource=True), outputs="y", inputs="x", state="carry")
    assert not result.clean.state
    assert_close(calls(result), np.tanh(CALLS) + CALLS)


def in_part(x):
    total = weight("total", 1, 4, trainable=False)
    with tf.control_dependencies([tf.scatter_update(total, [0], x)]):
        return total.read_value() + x


def racing(x):
    total = weight("total", 1, 4, trainable=False)
    unordered = total.read_value() + x
    with tf.control_dependencies([total.assign(x, read_value=False)]):
        return tf.identity(unordered)


def on_a_condition(x):
    total = weight("total", 1, 4, trainable=False)
    return tf.cond(tf.reduce_sum(x) > 0, lambda: total.assign_add(x) + x, lambda: total + x)


@pytest.mark.parametrize(
    ("build", "reason"), [(in_part, "only a part"), (racing, "does not say whether"), (on_a_condition, "or a branch")]
)
def test_state_that_no_value_can_stand_for_is_refused_with_the_reason(tmp_path, build, reason):
    with pytest.raises(InputError, match=f"'total' cannot become an input and an output.*{reason}"):
        prepared(checkpoint(tmp_path, build, (1, 4), resource=True), outputs="y", state="carry")


def test_other_effects_of_the_source_never_run(tmp_path):
    def logged(x):
        y = accumulate(x)
        with tf.control_dependencies([tf.py_func(pytest.fail, [y], []), tf.Assert(tf.reduce_sum(y) > 99, [y])]):
            return tf.identity(y)

    assert_close(
        calls(prepared(checkpoint(tmp_path, logged, (1, 4)), outputs="y")), np.tanh(STORED + np.cumsum(CALLS, 0))
    )


def with_fed_state(x):
    return tf.tanh(x + tf.placeholder(tf.float32, (1, 4), "h") * weight("w", 4), "next")[:, :2]


def test_a_declared_pair_starts_from_zeros(tmp_path):
    path = checkpoint(tmp_path, with_fed_state, (1, 4))
    clean = prepared(path, outputs=["y", "next"], state_pair="h:0=next").clean
    assert clean.state == {"h": "next"} and not clean.initial_state["h"].any()
    assert [end.name for end in clean.own_inputs] == ["x"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"state_pair": "h"}, "is not IN=OUT"),
        ({"state_pair": "next=h"}, "is no input"),
        ({"state_pair": "h=y"}, "does not fit"),
        ({"state_pair": ["h=next", "x=next"]}, "in another pair"),
        ({"state_pair": "h=next", "state": "reset"}, "carries no state"),
        ({"state_pair": "h=next", "consts": "x=1"}, "Every input is state"),
    ],
)
def test_a_pair_that_cannot_be_is_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        prepared(checkpoint(tmp_path, with_fed_state, (1, 4)), outputs=["y", "next"], **options)
