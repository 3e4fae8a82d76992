import re

import pytest
import tensorflow.compat.v1 as tf

from export_sdk.training.choices import GIVEN
from export_sdk.training.flag_names import NameHint, name_hint
from tests.building import batch_norm, old_dropout, prepared, weight
from tests.training.choosing import (
    FORMS,
    alpha_dropout,
    assert_asks,
    assert_exports,
    choices_of,
    dense,
    mask,
    normal,
    questions_of,
    same,
    saved,
)


def flag(name="s", default=None, dtype=tf.bool):
    if default is None:
        return tf.placeholder(dtype, [], name)
    return tf.placeholder_with_default(tf.constant(default, dtype), [], name)


def stored(name, value):
    """TensorFlow cannot freeze a variable that goes straight into a condition."""
    return ~~tf.get_variable(name, initializer=value, trainable=False)


def either(condition, x, then, otherwise=same):
    return tf.cond(condition, lambda: then(x), lambda: otherwise(x))


def blend(share, one, other):
    return share * one + (1 - share) * other


def drop(x):
    return old_dropout(x, 0.7)


def norm(x, training=False):
    return batch_norm(x, "bn", training, fused=False)


def flips(x):
    return tf.reduce_mean(tf.stack([dense(x), dense(tf.reverse(x, [1]))]), 0)


def clip(x):
    return tf.clip_by_value(x, -0.1, 0.1)


def with_layer(build):
    """TensorFlow 2's conditions cannot make variables."""
    return lambda x: (dense(x), build(x))[1]


def twice(x, condition, *pairs):
    for then, otherwise in pairs:
        x = either(condition, x, then, otherwise)
    return x


def text_mode(x, default=None):
    mode = flag("s", default, tf.string)
    return norm(either(tf.equal(mode, "train"), x, drop), tf.not_equal(mode, "test"))


def optional_norm(x):
    normalised = norm(x, flag())
    return tf.cond(flag("a", True), lambda: normalised, lambda: x)


def noisy_or_sign(x, training):
    return blend(training, tf.tanh(x + training * normal(x)), tf.sign(x))


def nested(x, option):
    training = flag("t")
    return either(option, x, lambda y: either(training, tf.tanh(y), drop))


SETTLED = {
    "dropout": (lambda x: either(flag(), x, drop), same),
    "dropout at a fed rate": (
        lambda x: either(flag(), x, lambda y: tf.nn.dropout(y, rate=flag("r", 0.5, "float"))),
        same,
    ),
    "alpha dropout": (lambda x: either(flag(), x, lambda y: alpha_dropout(y, 0.9)), same),
    "noise": (lambda x: either(flag(default=True), x, lambda y: y + normal(y)), same),
    "a VAE's sample": (with_layer(lambda x: either(flag(), x, lambda y: y + tf.exp(dense(y)) * normal(y))), same),
    "shuffle": (lambda x: either(flag(), x, lambda y: tf.gather(y, tf.random_shuffle(tf.range(4)), axis=1)), same),
    "where": (lambda x: tf.where(flag(), drop(x), x), same),
    "multiplied in": (lambda x: blend(tf.cast(flag(), tf.float32), drop(x), x), same),
    "a float multiplied in": (lambda x: blend(flag("s", 1, "float"), drop(x), x), same),
    "a float compared": (lambda x: norm(x, flag("s", 1, "float") > 0.5), norm),
    "an integer compared": (lambda x: norm(x, tf.not_equal(flag("s", 3, "int32"), 7)), norm),
    "a stored integer": (lambda x: norm(x, tf.cast(tf.get_variable("is_training", initializer=1), tf.bool)), norm),
    "text": (text_mode, norm),
    "text with a default": (lambda x: text_mode(x, "train"), norm),
    "a default that is a flag": (lambda x: norm(x, tf.placeholder_with_default(flag(), [])), norm),
    "two towers": (with_layer(lambda x: either(flag(), x, lambda y: dense(drop(y)), dense)), dense),
    "training and not frozen": (lambda x: norm(x, flag() & ~flag("frozen", False)), norm),
    "training or forced": (lambda x: norm(x, flag() | flag("forced", False)), norm),
    "a test branch that scales": (
        lambda x: either(flag(), x, lambda y: y * mask(y, 0.6), lambda y: y * 0.6),
        lambda x: x * 0.6,
    ),
    "dropout, and sign at test": (lambda x: twice(x, flag(default=True), (drop, same), (tf.tanh, tf.sign)), tf.sign),
    "dropout, and flips at test": (with_layer(lambda x: twice(x, flag(), (drop, same), (dense, flips))), flips),
    "dropout or flips": (with_layer(lambda x: either(flag(), x, lambda y: drop(dense(y)), flips)), flips),
    "flips, by name": (with_layer(lambda x: either(flag("is_training"), x, dense, flips)), flips),
    "sign, by name": (lambda x: either(flag("is_training", True), x, tf.tanh, tf.sign), tf.sign),
    "sign, by an inverted name": (lambda x: either(flag("isTest", False), x, tf.sign, tf.tanh), tf.sign),
    "sign, behind a constant": (lambda x: either(tf.constant(True, name="training"), x, tf.tanh, tf.sign), tf.sign),
    "sign, behind a variable": (lambda x: either(stored("training", True), x, tf.tanh, tf.sign), tf.sign),
    "sign, multiplied in": (lambda x: blend(flag("training", 1, "float"), tf.tanh(x), tf.sign(x)), tf.sign),
    "a float for noise and sign": (lambda x: noisy_or_sign(x, flag("training", dtype="float")), tf.sign),
    "a default for inference": (lambda x: either(flag("is_training", False), x, tf.tanh), same),
    "optional batch norm": (optional_norm, norm),
    "an optional block": (with_layer(lambda x: either(flag(default=True), x, lambda y: dense(drop(y)))), dense),
    "a block behind a constant": (with_layer(lambda x: either(tf.constant(True), x, lambda y: dense(drop(y)))), dense),
    "a block behind a variable": (with_layer(lambda x: either(stored("s", True), x, lambda y: dense(drop(y)))), dense),
    "a block that is stored off": (with_layer(lambda x: either(stored("s", False), x, lambda y: dense(drop(y)))), same),
    "a gated block": (lambda x: x + tf.cast(flag(default=True), tf.float32) * dense(drop(x)), lambda x: x + dense(x)),
    "a block without weights": (lambda x: nested(x, flag("use_tanh", True)), tf.tanh),
    "an option that is off": (lambda x: either(flag("use_tanh", False), x, tf.tanh), same),
    "an option that is on": (lambda x: either(flag("use_tanh", True), x, tf.tanh), tf.tanh),
    "a temperature": (lambda x: x / flag("s", 2, "float"), lambda x: x / 2),
    "a mixing weight": (lambda x: blend(flag("s", 0.25, "float"), x, tf.tanh(x)), lambda x: blend(0.25, x, tf.tanh(x))),
    "stopped gradients": (lambda x: either(flag(), x, tf.stop_gradient), same),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", SETTLED)
def test_what_the_graph_settles_is_not_asked(tmp_path, case, form):
    if (case, form) == ("a stored integer", "frozen"):
        pytest.skip("Frozen, an integer is a constant like any other, and the batch norm has no update ops.")
    middle, expected = SETTLED[case]
    assert_exports(saved(tmp_path, middle, form), expected)


def batched_flips(x, training):
    both = dense(either(training, x, same, lambda y: tf.concat([y, tf.reverse(y, [1])], 0)))
    return either(training, both, same, lambda y: tf.reduce_mean(tf.reshape(y, [2, -1, 4]), 0))


def centred(x):
    return x - tf.reduce_mean(x, 0) / 2


def three_ways(x):
    mode = flag("s", 0, "int32")
    return either(tf.equal(mode, 0), x, drop, lambda y: either(tf.equal(mode, 1), y, tf.tanh, tf.nn.relu))


OPEN = {
    "sign": (lambda x: either(flag(default=True), x, tf.tanh, tf.sign), tf.sign, tf.tanh),
    "inverted sign": (lambda x: either(flag(default=False), x, tf.sign, tf.tanh), tf.sign, tf.tanh),
    "flips": (with_layer(lambda x: either(flag(), x, dense, flips)), flips, dense),
    "flips in one batch": (lambda x: batched_flips(x, flag(default=True)), flips, dense),
    "one step or another": (lambda x: either(flag(None, False), x, tf.nn.relu, tf.tanh), tf.tanh, tf.nn.relu),
    "a default of true": (lambda x: either(flag(default=True), x, tf.tanh), tf.tanh, same),
    "a float with no default": (lambda x: blend(flag(dtype="float"), tf.tanh(x), tf.sign(x)), tf.sign, tf.tanh),
    "a scale that may be for test time": (
        lambda x: either(flag(default=False), x, lambda y: y / 2),
        same,
        lambda x: x / 2,
    ),
    "a clip": (lambda x: either(flag(default=False), x, clip), same, clip),
    "only a name": (lambda x: either(flag("is_test", False), x, tf.tanh), tf.tanh, same),
    "a name on a number": (lambda x: x + flag("is_training", 1, "float") * x, same, lambda x: 2 * x),
    "text": (lambda x: either(tf.equal(flag("s", "train", tf.string), "train"), x, tf.tanh), same, tf.tanh),
    "a name against the structure": (lambda x: either(flag("is_training"), x, tf.tanh, drop), same, tf.tanh),
    "a block with no default": (with_layer(lambda x: either(flag(), x, lambda y: dense(drop(y)))), dense, same),
    "a trained block that is off": (with_layer(lambda x: either(flag(default=False), x, dense)), same, dense),
    "no weights": (lambda x: either(flag(default=True), x, lambda y: drop(tf.tanh(y))), tf.tanh, same),
    "a gain": (lambda x: either(flag(default=True), x, lambda y: drop(3 * y)), lambda x: 3 * x, same),
    "nested": (lambda x: nested(x, flag(default=True)), tf.tanh, same),
    "three ways": (three_ways, tf.tanh, tf.nn.relu, same),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", OPEN)
def test_what_it_leaves_open_is_asked_and_each_answer_is_right(tmp_path, case, form):
    middle, *expected = OPEN[case]
    assert assert_asks(saved(tmp_path, middle, form), *expected).kind == "switch"


def test_a_mean_over_the_batch_is_no_sign_of_training_by_itself(tmp_path):
    (question,) = questions_of(saved(tmp_path, lambda x: either(flag(default=True), x, same, centred)))
    assert [answer.options["consts"] for answer in question.answers] == [("s:0=true",), ("s:0=false",)]


def test_an_answer_does_not_take_away_the_evidence_on_another_flag(tmp_path):
    def middle(x):
        training = flag("t", True)
        x = either(flag(), x, lambda y: dense(either(training, y, drop)))
        return either(training, x, tf.tanh, clip)

    assert_asks(saved(tmp_path, with_layer(middle)), lambda x: clip(dense(x)), clip)


def test_each_pin_has_its_evidence(tmp_path):
    path = saved(tmp_path, optional_norm)
    training, option = choices_of(path)
    assert (training.subject, training.chosen, training.alternatives) == ("s:0", "false", ("true",))
    assert "batch's statistics" in training.evidence and training.option == "--const"
    assert (option.subject, option.chosen) == ("a:0", "true") and "would leave the weights 'bn/" in option.evidence
    given = choices_of(path, consts="a=false")[0]
    assert (given.kind, given.subject, given.chosen, given.evidence) == ("switch", "a:0", "false", GIVEN)


@pytest.mark.parametrize("at_zero", ["block/b$", "block/w/Momentum"])
def test_a_block_that_never_had_a_gradient_stays_off(tmp_path, at_zero):
    path = saved(tmp_path, with_layer(lambda x: either(flag(default=False), x, dense)))
    assert questions_of(path)
    with tf.Graph().as_default(), tf.Session() as session:
        saver = tf.train.import_meta_graph(path + ".meta")
        saver.restore(session, path)
        session.run([v.initializer for v in tf.global_variables() if re.match(at_zero, v.op.name)])
        saver.save(session, path, write_meta_graph=False)
    assert_exports(path, same)


def test_a_flag_that_is_fed_is_not_asked_about(tmp_path):
    path = saved(tmp_path, lambda x: either(flag(), x, tf.tanh) * weight("w", 4))
    assert questions_of(path) and not questions_of(path, inputs="s")
    assert {end.name for end in prepared(path, outputs="y", inputs="s").clean.inputs} == {"s", "x"}


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("tower/isTraining_1", NameHint(True, True)),
        ("keras_learning_phase", NameHint(True, True)),
        ("IS_TEST", NameHint(False, True)),
        ("not_training", NameHint(False, True)),
        ("train_backbone", NameHint(None, True)),
        ("use_batch_norm", NameHint(is_option=True)),
        ("PlaceholderWithDefault_1", NameHint()),
        ("train/constraint", NameHint()),
    ],
)
def test_what_a_name_suggests(name, hint):
    assert name_hint(name) == hint
