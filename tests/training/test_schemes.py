"""Training schemes that have a clear inference form, each against that form built apart."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk import inspect
from export_sdk.errors import InputError
from tests.building import (
    assert_close,
    batch_norm,
    checkpoint,
    control_flow,
    exported_result,
    inference_result,
    moving_pair,
    noise,
    prepared,
    trained_session,
    weight,
)
from tests.training.stateful import CALLS, RESOURCE, STORED, accumulate, calls

IMAGE = noise(1, 3, 3, 4)
ROW = CALLS[0]


def evidence(result):
    return " ".join(decision.evidence for decision in result.decisions)


def counted_step(stored):
    step = tf.get_variable("step", initializer=np.int64(stored), trainable=False)
    return tf.identity(tf.assign_add(step, 1))


def rounded(x, step, bound):
    fake = tf.fake_quant_with_min_max_vars(x, -bound, bound)
    return fake if step is None else tf.cond(step >= 5, lambda: fake, lambda: x)


def folded_for_training(x, stored_step=20):
    """As tf.contrib.quantize writes it, with quant_delay and freeze_bn_delay."""
    kernel, gamma, beta = weight("w", 1, 1, 4, 4), weight("gamma", 4), weight("beta", 4)
    moving_mean, moving_variance = moving_pair("norm", 4)
    step, unfolded = counted_step(stored_step), tf.nn.conv2d(x, kernel, 1, "SAME")
    _, mean, variance = tf.nn.fused_batch_norm(unfolded, gamma, beta, epsilon=1e-3)
    is_frozen = step >= 10
    rate = tf.cond(is_frozen, lambda: 0.0, lambda: 0.1)
    for old, new in (moving_mean, mean), (moving_variance, variance):
        tf.assign_sub(old, (old - new) * rate)
    count = tf.cast(tf.size(unfolded) / 4, tf.float32)
    of_batch, of_all = tf.rsqrt(variance * ((count - 1) / count) + 1e-3), tf.rsqrt(moving_variance + 1e-3)
    correction, offset = of_all / of_batch, gamma * (mean * of_batch - moving_mean * of_all)
    y = tf.nn.conv2d(x, rounded(correction * kernel * (gamma * of_batch), step, 1.0), 1, "SAME")
    y *= tf.cond(is_frozen, lambda: tf.ones(4), lambda: 1 / correction)
    y += tf.cond(is_frozen, lambda: offset, lambda: tf.zeros(4))
    return rounded(y + (beta - mean * (gamma * of_batch)), step, 2.0)


def folded_for_evaluation(x, rounding=rounded):
    kernel, gamma, beta = weight("w", 1, 1, 4, 4), weight("gamma", 4), weight("beta", 4)
    mean, variance = moving_pair("norm", 4)
    factor = gamma * tf.rsqrt(variance + 1e-3)
    return rounding(tf.nn.conv2d(x, rounding(kernel * factor, None, 1.0), 1, "SAME") + beta - mean * factor, None, 2.0)


def qat_checkpoint(folder, step, resource=False):
    with control_flow(1):
        return checkpoint(folder, lambda x: folded_for_training(x, step), (None, 3, 3, 4), resource)


@RESOURCE
@pytest.mark.parametrize(("step", "words"), [(20, "past that"), (7, "past that"), (2, "stopped at 2")])
def test_the_training_graph_of_qat_gives_the_numbers_of_its_evaluation_graph(tmp_path, step, words, resource):
    result = prepared(qat_checkpoint(tmp_path, step, resource), outputs="y")
    assert_close(exported_result(result, IMAGE), inference_result(folded_for_evaluation, IMAGE))
    assert words in evidence(result)
    assert ("stored_switch" in [change.name for change in result.changes]) == (step < 5)


@RESOURCE
def test_a_step_of_0_leaves_the_rounding_off(tmp_path, resource):
    result = prepared(qat_checkpoint(tmp_path, 20, resource), outputs="y", consts="step=0")
    unrounded = inference_result(lambda x: folded_for_evaluation(x, lambda y, *_: y), IMAGE)
    assert_close(exported_result(result, IMAGE), unrounded)


def test_a_counter_that_does_more_than_delay_is_asked_about(tmp_path):
    def fading(x):
        step = counted_step(20)
        return rounded(x * weight("w", 4), step, 1.0) / tf.cast(step, tf.float32)

    with control_flow(1), pytest.raises(InputError, match=r"keeps state.*'step'"):
        prepared(checkpoint(tmp_path, fading), outputs="y")


@RESOURCE
@pytest.mark.parametrize(("stored", "start"), [(0, 3), (20, 21)])
def test_a_counter_that_will_still_switch_something_else_is_asked_about(tmp_path, stored, start, resource):
    def warming_up(x):
        step = counted_step(stored)
        y = rounded(x * weight("w", 4), step, 1.0)
        return tf.cond(step >= start, lambda: 2 * y, lambda: y)

    with control_flow(1), pytest.raises(InputError, match=r"keeps state.*'step'"):
        prepared(checkpoint(tmp_path, warming_up, resource=resource), outputs="y")
    result = prepared(tmp_path, outputs="y", consts="step=30")
    assert_close(
        exported_result(result, ROW), inference_result(lambda x: 2 * rounded(x * weight("w", 4), None, 1.0), ROW)
    )


def updated(x, update, store=True):
    kernel = weight("w", 4, 4)
    return x @ (tf.identity(tf.assign(kernel, update(kernel))) if store else update(kernel))


def masked(kernel):
    return kernel * tf.cast(weight("mask", 4, 4, trainable=False) > 0, tf.float32)


def spectral(x, store=True):
    kernel, u = weight("k", 4, 4), weight("u", 1, 4, trainable=False)
    v = tf.nn.l2_normalize(tf.matmul(u, kernel, transpose_b=True))
    new = tf.nn.l2_normalize(v @ kernel)
    with tf.control_dependencies([tf.assign(u, new)] if store else []):
        return x @ (kernel / tf.reduce_sum((v @ kernel) * new))


UPKEEP = {
    "pruning mask": lambda x, store=True: updated(x, masked, store),
    "clipped weights": lambda x, store=True: updated(x, lambda w: tf.clip_by_value(w, -0.5, 0.5), store),
    "spectral norm": spectral,
}


@RESOURCE
@pytest.mark.parametrize("name", UPKEEP)
def test_upkeep_of_the_weights_is_worked_out_once(tmp_path, name, resource):
    result = prepared(checkpoint(tmp_path, UPKEEP[name], (1, 4), resource), outputs="y")
    assert_close(exported_result(result, ROW), inference_result(lambda x: UPKEEP[name](x, False), ROW))
    assert (len(result.clean.inputs), "no input reaches" in evidence(result)) == (1, True)


def test_upkeep_is_carried_if_the_user_says_so(tmp_path):
    result = prepared(checkpoint(tmp_path, spectral, (1, 4)), outputs="y", state="carry")
    assert [end.source for end in result.clean.inputs] == ["x:0", "u"]


@pytest.mark.parametrize("state", [None, "carry"])
def test_state_beside_upkeep_is_still_carried(tmp_path, state):
    path = checkpoint(tmp_path, lambda x: accumulate(spectral(x)), (1, 4))
    result = prepared(path, outputs="y", state=state)
    steps = [inference_result(lambda x: spectral(x, False), call) for call in CALLS]
    assert_close(calls(result), np.tanh(STORED + np.cumsum(steps, 0)))
    assert [end.source for end in result.clean.inputs] == ["x:0", "total"]


def first_call_differs(x):
    gain = weight("gain", 4, trainable=False)
    y = x * gain
    with tf.control_dependencies([y]), tf.control_dependencies([tf.assign(gain, tf.ones(4))]):
        return tf.identity(y)


def oscillator(x):
    phase = weight("phase", 1, 4, trainable=False)
    return x * tf.assign(phase, tf.nn.l2_normalize(phase @ weight("a", 4, 4) @ weight("b", 4, 4)))


@pytest.mark.parametrize("build", [first_call_differs, oscillator, lambda x: updated(x, lambda w: w * 0.9)])
def test_an_update_that_changes_later_calls_is_asked_about(tmp_path, build):
    with pytest.raises(InputError, match="keeps state"):
        prepared(checkpoint(tmp_path, build, (1, 4), resource=True), outputs="y")


def frozen(folder, build, shape, ops=None):
    with trained_session() as finish:
        tf.identity(build(tf.placeholder(tf.float32, shape, "x")), name="y")
        session = finish()
        graph_def = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    for node in graph_def.node:
        if ops and node.op in ops:
            node.op = ops[node.op]
            node.attr.pop("use_locking", None)
    (folder / "model.pb").write_bytes(graph_def.SerializeToString())
    return folder / "model.pb"


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("repair", [None, {"AssignSub": "Sub"}])
def test_updates_that_were_frozen_lead_to_the_moving_statistics(tmp_path, repair, fused):
    path = frozen(tmp_path, lambda x: batch_norm(x, "norm", True, fused, in_place=True), (None, 3, 3, 4), repair)
    result = prepared(path, outputs="y")
    assert_close(exported_result(result, IMAGE), inference_result(lambda x: batch_norm(x, "norm", False), IMAGE))
    assert {"norm/scale", "norm/mean"} <= {variable.name for variable in inspect(path).variables}


def test_spectral_norm_that_was_frozen_with_its_update(tmp_path):
    result = prepared(frozen(tmp_path, spectral, (1, 4)), outputs="y")
    assert_close(exported_result(result, ROW), inference_result(lambda x: spectral(x, False), ROW))


@pytest.mark.parametrize("high", [1e-37, 2.0])
def test_weights_that_were_stored_in_8_bits(tmp_path, high):
    integers = np.array([0, 51, 102, 255], np.uint8)

    def build(x):
        stored = tf.constant(integers.astype(tf.quint8.as_numpy_dtype), tf.quint8)
        return x + tf.raw_ops.Dequantize(input=stored, min_range=0.0, max_range=high, mode="MIN_FIRST")

    result = prepared(frozen(tmp_path, build, (1, 4)), outputs="y")
    assert_close(exported_result(result, ROW), ROW + integers / 255 * high)
    assert ("empty_ranges" in [change.name for change in result.changes]) == (high < 1)
    assert "Dequantize" not in [node.op for node in result.clean.graph]
