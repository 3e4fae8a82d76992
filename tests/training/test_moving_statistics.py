import importlib

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk import ExportConfig, export
from export_sdk.errors import InputError
from export_sdk.training.choices import GIVEN
from tests.asking import decision
from tests.building import (
    assert_close,
    batch_norm,
    checkpoint,
    exported_result,
    inference_result,
    moving_pair,
    noise,
    ops_of,
    prepared,
    trained_session,
    weight,
)

IMAGE = (None, 4, 4, 3)
X = noise(1, 4, 4, 3)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("in_place", [True, False])
def test_baked_training_goes_over_to_the_moving_statistics(tmp_path, fused, in_place):
    path = checkpoint(tmp_path, lambda x: batch_norm(x, "bn", True, fused, in_place), IMAGE, resource=in_place)
    result = prepared(path, outputs="y")
    assert_close(exported_result(result, X), inference_result(lambda x: batch_norm(x, "bn", False), X))
    assert [change.name for change in result.changes if change.alters_meaning] == ["batch_norm"]


def batch_statistics(x):
    return (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-3)


@pytest.mark.parametrize("fused", [True, False])
def test_statistics_that_were_never_updated_are_refused(tmp_path, fused):
    with trained_session() as finish:
        tf.identity(batch_norm(tf.placeholder(tf.float32, IMAGE, "x"), "bn", True, fused), name="y")
        session = finish(untouched=tf.global_variables()[2:])
        scale, offset = session.run(tf.trainable_variables())
        path = tf.train.Saver().save(session, str(tmp_path / "model"))
    with pytest.raises(InputError, match=r"never updated.*--batch-norm batch"):
        prepared(path, outputs="y")
    result = prepared(path, outputs="y", batch_norm="batch")
    assert_close(exported_result(result, X), batch_statistics(X) * scale + offset)
    assert "FusedBatchNorm" not in ops_of(result.clean.graph)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.nn.fused_batch_norm(x, weight("a", 3), weight("b", 3))[0],
        lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), weight("b", 3), None, 1e-3),
        lambda x: x * weight("a", 3) / tf.sqrt(tf.reduce_mean(x**2, [0, 1, 2]) - tf.reduce_mean(x, [0, 1, 2]) ** 2),
    ],
)
def test_batch_norm_without_moving_statistics_is_refused(tmp_path, build):
    with pytest.raises(InputError, match=r"no moving statistics.*--batch-norm"):
        prepared(checkpoint(tmp_path, build, IMAGE))


def layer_norm(x):
    rows = tf.reshape(x, [1, -1, 48, 1])
    ones = tf.ones([tf.shape(x)[0]])
    return tf.reshape(tf.nn.fused_batch_norm(rows, ones, 0 * ones, data_format="NCHW")[0], tf.shape(x)) * weight("w", 3)


def instance_norm(x):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [1, 2], keep_dims=True), weight("b", 3), None, 1e-3)


@pytest.mark.parametrize("build", [layer_norm, instance_norm])
def test_layer_and_instance_norm_keep_their_meaning(tmp_path, build):
    result = prepared(checkpoint(tmp_path, build, IMAGE))
    assert_close(exported_result(result, X), inference_result(build, X))
    assert not any(change.alters_meaning for change in result.changes)
    assert "FusedBatchNorm" not in "".join(ops_of(result.clean.graph))


def normalised_with(update):
    """Baked batch norm, whose variables are written by update(variable, statistic)."""

    def build(x):
        statistics = tf.nn.moments(x, [0, 1, 2])
        for variable, statistic in zip(moving_pair("bn", 3), statistics, strict=True):
            update(variable, statistic)
        return tf.nn.batch_normalization(x, *statistics, weight("bn/offset", 3), weight("bn/scale", 3), 1e-3)

    return build


def with_fed_decay(old, new):
    decay = tf.placeholder(tf.float32, [])
    return tf.assign(old, old * decay + new * (1 - decay))


def with_bessels_correction(old, new):
    count = tf.cast(tf.size(tf.placeholder(tf.float32)), tf.float32)
    return tf.assign(old, old * 0.999 + 0.001 * (new * count / (count - 1) if "variance" in old.name else new))


def over_all_steps(old, new):
    return tf.assign_add(old, (new - old) / tf.cast(tf.train.get_or_create_global_step() + 1, tf.float32))


@pytest.mark.parametrize("update", [with_fed_decay, with_bessels_correction, over_all_steps])
def test_any_kind_of_average_is_used(tmp_path, update):
    result = prepared(checkpoint(tmp_path, normalised_with(update), IMAGE), outputs="y")
    assert_close(exported_result(result, X), inference_result(lambda x: batch_norm(x, "bn", False), X))
    assert decision(result, "statistics").chosen == "moving"


@pytest.mark.parametrize(
    "update",
    [
        pytest.param(lambda old, new: tf.assign(old, old * 0.99 + new), id="Caffe's"),
        pytest.param(lambda old, new: tf.assign(old, old * 0.5 + new), id="with a quick decay"),
        pytest.param(lambda old, new: tf.assign(old, old + new), id="plain"),
        pytest.param(lambda old, new: tf.assign(old, old * 0.9 + 0.1 * new**2), id="of squares"),
    ],
)
def test_running_sums_are_not_taken_for_averages(tmp_path, update):
    path = checkpoint(tmp_path, normalised_with(update), IMAGE)
    with pytest.raises(InputError, match=r"not averages.*--builder"):
        prepared(path, outputs="y")
    assert decision(prepared(path, outputs="y", batch_norm="batch"), "statistics").evidence == GIVEN


def test_sums_of_a_fused_op_are_not_taken_for_averages(tmp_path):
    def build(x):
        y, *statistics = tf.nn.fused_batch_norm(x, weight("a", 3), weight("b", 3))
        for variable, statistic in zip(moving_pair("bn", 3), statistics, strict=True):
            tf.assign_add(variable, statistic)
        return y

    with pytest.raises(InputError, match="not averages"):
        prepared(checkpoint(tmp_path, build, IMAGE), outputs="y")


def test_ema_weights_include_the_shadows_of_the_statistics(tmp_path):
    with trained_session(resource=True) as finish:
        tf.identity(batch_norm(tf.placeholder(tf.float32, IMAGE, "x"), "bn", True), name="y")
        variables, ema = tf.global_variables(), tf.train.ExponentialMovingAverage(0.9)
        ema.apply(variables)
        session = finish()
        scale, offset, mean, variance = session.run([ema.average(variable) for variable in variables])
        path = tf.train.Saver().save(session, str(tmp_path / "model"))
    result = prepared(path, outputs="y", weights="ema")
    assert_close(exported_result(result, X), (X - mean) / np.sqrt(variance + 1e-3) * scale + offset)
    assert decision(prepared(path, outputs="y"), "weights").chosen == "raw"


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_keras_batch_norm_that_is_called_in_training_keeps_its_meaning(tmp_path, package):
    keras = importlib.import_module(package)
    image, layer = keras.Input(IMAGE[1:]), keras.layers.BatchNormalization()
    model = keras.Model(image, layer(image, training=True))
    layer.set_weights([np.ones(3), np.zeros(3), np.full(3, 0.5), np.full(3, 2.0)])
    model.save(path := str(tmp_path / "model.keras"))
    moving = (X - 0.5) / np.sqrt(2 + 1e-3)
    assert_close(exported_result(prepared(path), X), model.predict(X, verbose=0))
    assert_close(exported_result(prepared(path, batch_norm="moving"), X), moving)

    first = export(path, config=ExportConfig(dlc=False), out_dir=tmp_path / "first")
    again = export(config=first.bundle, out_dir=tmp_path / "again")
    assert first.manifest.config.batch_norm == "batch"
    assert again.manifest.files["model.pb"] == first.manifest.files["model.pb"]
