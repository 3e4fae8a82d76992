import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import (
    assert_close,
    batch_norm,
    checkpoint,
    control_flow,
    exported_result,
    inference_result,
    noise,
    old_dropout,
    ops_of,
    prepared,
    weight,
)

IMAGE = (None, 4, 4, 3)
X = noise(1, 4, 4, 3)
FLAGS = {
    "is_training": (lambda: tf.placeholder(tf.bool, name="s"), False),
    "is_test": (lambda: tf.logical_not(tf.placeholder(tf.bool, [], "s")), True),
    "default true": (lambda: tf.placeholder_with_default(True, [], "s"), False),
    "variable": (lambda: tf.identity(tf.get_variable("s", initializer=True, trainable=False)), False),
    "constant": (lambda: tf.constant(True, name="s"), False),
    "mode": (lambda: tf.equal(tf.placeholder(tf.int32, [], "s"), 0), 1),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", FLAGS)
def test_a_flag_is_pinned_by_what_it_does(tmp_path, kind, version):
    flag, value = FLAGS[kind]
    with control_flow(version):
        path = checkpoint(tmp_path, lambda x: batch_norm(x, "bn", flag(), in_place=True), IMAGE, resource=version == 2)
    result = prepared(path, outputs="y")
    assert result.pins == {"s:0": value}
    assert_close(exported_result(result, X), inference_result(lambda x: batch_norm(x, "bn", False), X))
    assert ops_of(result.clean.graph) == ["Mul", "Add"]
    assert any(change.alters_meaning for change in result.changes) == (kind in ("variable", "constant"))


def number():
    return tf.placeholder(tf.float32, name="s")


@pytest.mark.parametrize(
    ("disturb", "value"),
    [
        (lambda y: old_dropout(y, number()), 1),
        (lambda y: old_dropout(y, 1 - number()), 0),
        (lambda y: tf.nn.dropout(y, rate=number()), 0),
        (lambda y: old_dropout(y, tf.placeholder_with_default(0.5, [], "s")), 1),
        (lambda y: old_dropout(y, tf.where(tf.placeholder(tf.bool, [], "s"), 0.5, 1.0)), False),
        (lambda y: y + tf.random_normal(tf.shape(y), stddev=number()), 0),
    ],
)
def test_rates_are_pinned_where_they_change_nothing(tmp_path, disturb, value):
    result = prepared(checkpoint(tmp_path, lambda x: disturb(x @ weight("w", 4, 3))), outputs="y")
    assert result.pins == {"s:0": value} and ops_of(result.clean.graph) == ["MatMul"]
    assert_close(exported_result(result, noise(1, 4)), inference_result(lambda x: x @ weight("w", 4, 3), noise(1, 4)))


def test_the_reference_keeps_its_switch(tmp_path):
    with control_flow(1):
        path = checkpoint(tmp_path, lambda x: batch_norm(x, "bn", tf.placeholder(tf.bool, name="s")), IMAGE)
    source = prepared(path, outputs="y").source
    assert {"Switch", "Merge", "VariableV2", "FusedBatchNormV3"} <= set(ops_of(source.graph)) and source.fed == {
        "s": False
    }


def test_a_flag_that_has_nothing_to_do_with_training_is_left_to_the_user(tmp_path):
    path = checkpoint(
        tmp_path, lambda x: tf.cond(tf.placeholder(tf.bool, [], "s"), lambda: x * 2, lambda: -x) * weight("w", 4)
    )
    with pytest.raises(InputError, match="--const s:0=VALUE"):
        prepared(path, outputs="y")
    on, off = (
        exported_result(prepared(path, outputs="y", consts={"s": value}), noise(1, 4)) for value in (True, False)
    )
    assert_close(on, -2 * off)


def test_a_switch_is_no_input(tmp_path):
    path = checkpoint(tmp_path, lambda x: old_dropout(x * weight("w", 4), number()))
    with pytest.raises(InputError, match="keep probability, not data"):
        prepared(path, inputs=["x", "s:0:1"], outputs="y")


@pytest.mark.parametrize("queued", [True, False])
def test_a_source_inside_the_training_branch_is_no_input(tmp_path, queued):
    def build(x):
        flag, queue = tf.placeholder(tf.bool, []), tf.FIFOQueue(1, [tf.float32], [(4,)])
        train = (lambda: queue.dequeue_many(2)) if queued else (lambda: tf.placeholder(tf.float32, [None, 4]))
        return tf.cond(flag, lambda: old_dropout(train(), 0.5), lambda: x) @ weight("w", 4, 3)

    with control_flow(1):
        result = prepared(checkpoint(tmp_path, build), outputs="y")
    assert [endpoint.name for endpoint in result.clean.inputs] == ["x"]
    assert_close(exported_result(result, noise(1, 4)), inference_result(lambda x: x @ weight("w", 4, 3), noise(1, 4)))


def test_a_flag_among_conditions_that_must_all_hold(tmp_path):
    def build(x):
        crop = tf.reduce_all([tf.placeholder(tf.bool, [], "s"), tf.shape(x)[0] > 0])
        return tf.cond(crop, lambda: tf.random_shuffle(x), lambda: x) * weight("w", 4)

    assert prepared(checkpoint(tmp_path, build), outputs="y").pins == {"s:0": False}
