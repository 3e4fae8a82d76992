import re

import keras
import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.training.choices import GIVEN
from tests.asking import asked, commands_in, decision, prepared_by
from tests.building import (
    assert_close,
    batch_norm,
    checkpoint,
    exported_result,
    inference_result,
    old_dropout,
    prepared,
)
from tests.training.choosing import (
    FORMS,
    X,
    alpha_dropout,
    assert_asks,
    assert_exports,
    choices_of,
    dense,
    mask,
    network,
    normal,
    questions_of,
    same,
    saved,
    uniform,
)


def rate(default=None):
    return tf.placeholder(tf.float32, [], "r") if default is None else tf.placeholder_with_default(default, [], "r")


def scaled(x):
    return 0.6 * x


def classic(x, keep):
    return tf.cond(tf.placeholder(tf.bool, []), lambda: x * mask(x, keep), lambda: x * keep)


def zoneout(x, keep):
    kept = mask(x, keep)
    return kept * x + (1 - kept) * tf.tanh(x)


def looped(x, step):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, step(y)), (0, x))[1]


def keep_as_flag(x):
    keep = rate()
    return old_dropout(batch_norm(x, "bn", keep < 1, fused=False), keep)


SETTLED = {
    "added noise": (lambda x: x + normal(x, 0.1), same),
    "subtracted noise": (lambda x: x - 0.1 * tf.truncated_normal(tf.shape(x)), same),
    "uniform noise": (lambda x: tf.random_uniform(tf.shape(x), -0.3, 0.3) + x, same),
    "noise for each channel": (lambda x: x + normal(x) * [0.1, 0.2, 0.3, 0.4], same),
    "noise at a random level": (lambda x: x + normal(x) * tf.random_uniform([], 0, 0.2), same),
    "relative noise": (lambda x: x + x * normal(x, 0.1), same),
    "fed noise": (lambda x: x + rate(0.1) * normal(x), same),
    "fed noise that multiplies": (lambda x: x * (1 + rate() * normal(x)), same),
    "a scale after the mask": (lambda x: (lambda keep: x * mask(x, keep) * keep**-1)(rate()), same),
    "a strict comparison": (lambda x: (lambda r: x * tf.cast(uniform(x) > r, tf.float32) / (1 - r))(rate()), same),
    "alpha dropout": (lambda x: alpha_dropout(x, rate()), same),
    "dropout in a loop": (lambda x: (lambda keep: looped(x, lambda y: old_dropout(y, keep)))(rate()), same),
    "a test branch that scales by the default": (lambda x: classic(x, rate(0.6)), scaled),
    "a rate that is the flag too": (keep_as_flag, lambda x: batch_norm(x, "bn", False, fused=False)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", SETTLED)
def test_noise_whose_mean_changes_nothing_goes(tmp_path, case, form):
    middle, expected = SETTLED[case]
    assert "noise" in {one.kind for one in assert_exports(saved(tmp_path, middle, form), expected).decisions}


UNSCALED = {
    "fed": (lambda x: x * mask(x, rate()), scaled, same),
    "a default": (lambda x: x * mask(x, rate(0.6)), scaled, same),
    "a default of 1": (lambda x: x * mask(x, rate(1.0)), scaled, same),
    "a fed drop rate": (lambda x: x * tf.cast(uniform(x) >= rate(), tf.float32), scaled, same),
    "one of two": (lambda x: (lambda keep: old_dropout(x, keep) * mask(x, keep))(rate()), scaled, same),
    "a scale that is undone": (lambda x: (lambda keep: old_dropout(x, keep) * keep)(rate()), scaled, same),
    "a test branch and a default of 1": (lambda x: classic(x, rate(1.0)), scaled, same),
    "a fixed scale": (lambda x: x * mask(x, rate()) * 2, lambda x: 1.2 * x, lambda x: 2 * x),
    "a test branch that scales": (lambda x: classic(x, rate()), scaled),
    "zoneout": (lambda x: zoneout(x, rate()), lambda x: 0.6 * x + 0.4 * tf.tanh(x), same),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", UNSCALED)
def test_dropout_without_a_rescale_is_asked_about_and_each_answer_is_right(tmp_path, case, form):
    middle, *expected = UNSCALED[case]
    assert assert_asks(saved(tmp_path, middle, form), *expected, KEEP=0.6, RATE=0.4).kind == "noise"


BAKED = {
    "a keep probability": (lambda x: x * mask(x, 0.6), 0.6),
    "a drop rate": (lambda x: tf.where(uniform(x) < 0.4, tf.zeros_like(x), x), 0.6),
    "twice": (lambda x: x * mask(x, 0.6) * tf.cast(uniform(x) > 0.5, tf.float32), 0.3),
    "in a loop": (lambda x: looped(x, lambda y: y * mask(y, 0.6)), 0.36),
    "in a branch": (lambda x: tf.cond(tf.constant(2) > 1, lambda: x * mask(x, 0.6), lambda: x), 0.6),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", BAKED)
def test_a_baked_mask_between_layers_becomes_its_mean_unless_told_otherwise(tmp_path, case, form):
    middle, mean = BAKED[case]
    path = saved(tmp_path, middle, form)
    other = decision(assert_exports(path, lambda x: mean * x), "noise").alternatives[0]
    assert_exports(path, same, consts=re.findall(r"[^ (]+=[\d.]+", other))


def test_a_baked_mask_whose_clean_tensor_a_loss_reads_is_asked_about(tmp_path):
    def corrupted(x):
        masked = x * mask(x, 0.6)
        tf.losses.mean_squared_error(x, dense(masked))
        return masked

    assert_asks(saved(tmp_path, corrupted), scaled, same)


def test_a_baked_mask_on_the_input_is_asked_about(tmp_path):
    path = checkpoint(tmp_path, lambda x: dense(x * mask(x, 0.6)))
    for answer, gain in zip(questions_of(path)[0].answers, (0.6, 1), strict=True):
        result = prepared(path, outputs="y", **answer.options)
        assert_close(exported_result(result, X), inference_result(dense, X * np.float32(gain)))


def test_a_mask_that_also_fills_in_is_not_pinned_to_keep_everything(tmp_path):
    def filled_in(x):
        kept = mask(x, rate())
        return x * kept + 0.5 * (1 - kept)

    path = saved(tmp_path, filled_in)
    ((whole, builder),) = [question.answers for question in questions_of(path)]
    assert_exports(path, same, **whole.options)
    assert list(builder.options) == ["builder"]


def test_a_mask_that_no_rate_stops_is_refused(tmp_path):
    def masked_mean(x):
        kept = mask(x, rate())
        return x * kept / tf.reduce_sum(kept)

    with pytest.raises(InputError, match="Random numbers remain"):
        prepared(saved(tmp_path, masked_mean), outputs="y")


def test_an_input_of_unknown_rank_is_no_noise_level(tmp_path):
    path = checkpoint(tmp_path, lambda x: dense(x + rate() * normal(x)), shape=None)
    result = prepared(path, inputs="x:1,4", outputs="y")
    assert result.pins == {"r:0": 0}
    assert_close(exported_result(result, X), inference_result(dense, X))


def test_an_inference_function_loses_its_noise_only_when_told_to(tmp_path):
    x = keras.Input((4,))
    noisy = keras.layers.GaussianNoise(0.1)(keras.layers.Dropout(0.5)(x, training=True), training=True)
    keras.Model(x, keras.layers.Rescaling(2)(noisy)).save(tmp_path / "model.keras")
    (command,) = commands_in(asked(tmp_path / "model.keras"))
    assert_close(exported_result(prepared_by(command), X), 2 * X)


def test_a_given_rate_is_a_decision(tmp_path):
    (decision,) = choices_of(saved(tmp_path, UNSCALED["fed"][0]), consts="r=0.6")
    assert (decision.kind, decision.subject, decision.chosen, decision.evidence) == ("noise", "r:0", "0.6", GIVEN)


READERS = {
    "a map of the level": lambda x, level: dense(x) + tf.ones_like(x) * level,
    "a scale that is 1 at level 0": lambda x, level: x * tf.rsqrt(1 + level**2),
    "a branch": lambda x, level: tf.cond(tf.greater(level, 0.2), lambda: tf.tanh(x), lambda: x),
    "a layer": lambda x, level: x + dense(tf.fill([1, 4], level)),
}


def denoiser(read, level):
    return lambda x: (lambda sigma: read(x + sigma * normal(x), sigma))(level())


def assert_takes_the_level(path, read, **options):
    assert not questions_of(path, **options)
    with TensorFlowRunner(prepared(path, outputs="y", **options).clean.graph) as runner:
        result = runner.run({"x": X, "r": np.float32(0.3)}, ["y"])["y"]
    assert_close(result, inference_result(network(lambda x: read(x, 0.3)), X))


@pytest.mark.parametrize("reader", READERS)
def test_a_noise_level_that_the_network_reads_stays_an_input(tmp_path, reader):
    assert_takes_the_level(saved(tmp_path, denoiser(READERS[reader], rate)), READERS[reader])


def test_such_a_level_with_a_default_is_asked_about(tmp_path):
    read = READERS["a map of the level"]
    path = saved(tmp_path, denoiser(read, lambda: rate(0.1)))
    ((fixed, fed, off),) = [question.answers for question in questions_of(path)]
    assert_exports(path, lambda x: read(x, 0.1), **fixed.options)
    assert_exports(path, lambda x: read(x, 0.0), **off.options)
    assert_takes_the_level(path, read, **fed.options)
