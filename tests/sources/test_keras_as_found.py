import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import export_sdk
from export_sdk.errors import InputError
from tests.building import assert_close, exported_result, noise, prepared
from tests.sources.keras_models import FORMS, X, make


def save_pair(folder, library, weights="weights.h5"):
    model = make(library, library.layers.Activation("tanh"))
    (folder / "net.json").write_text(model.to_json())
    model.save_weights(str(folder / weights))
    return model


@pytest.mark.parametrize(
    ("library", "name"), [(tf_keras, "w.h5"), (tf_keras, "net.weights.h5"), (keras, "w.weights.h5")]
)
def test_either_file_of_a_pair_names_the_model(tmp_path, library, name):
    expected = np.asarray(save_pair(tmp_path, library, name)(X))
    (tmp_path / "history.json").write_text('{"loss": [1]}')
    for model in (tmp_path / name, tmp_path / "net.json", tmp_path):
        result = prepared(model)
        assert_close(exported_result(result, X), expected)
        assert {file.name for file in result.model.files} == {name, "net.json"}


def test_an_architecture_is_not_guessed(tmp_path):
    expected = np.asarray(save_pair(tmp_path, tf_keras)(X))
    text = (tmp_path / "net.json").read_text()
    (tmp_path / "other.json").write_text(json.dumps(text.replace("tanh", "relu")))
    with pytest.raises(InputError, match=r"Several files.*'net.json', 'other.json'.*--graph"):
        prepared(tmp_path / "weights.h5")
    assert_close(exported_result(prepared(tmp_path / "weights.h5", graph=tmp_path / "net.json"), X), expected)
    assert_close(exported_result(prepared(tmp_path / "net.json", graph=tmp_path / "weights.h5"), X), expected)
    (tmp_path / "other.json").unlink()
    (tmp_path / "net.json").write_text(text.replace("first", "second"))
    with pytest.raises(InputError, match=r"other names in 'net.json'.*--graph"):
        prepared(tmp_path / "weights.h5")


@pytest.mark.parametrize(("library", "name"), [(tf_keras, "w.h5"), (keras, "w.weights.h5")])
def test_weights_of_a_larger_model_are_refused(tmp_path, library, name):
    save_pair(tmp_path, library, name)
    make(library, library.layers.LayerNormalization()).save_weights(str(tmp_path / name))
    with pytest.raises(InputError, match="does not fit the architecture"):
        prepared(tmp_path / name, graph=tmp_path / "net.json")


def test_other_json_is_no_model(tmp_path):
    (tmp_path / "model.json").write_text('{"format": "layers-model"}')
    with pytest.raises(InputError, match="no Keras architecture"):
        prepared(tmp_path / "model.json")


def test_a_gru_from_before_reset_after_keeps_its_arithmetic(tmp_path):
    model = make(tf_keras, tf_keras.layers.GRU(3, reset_after=False))
    model.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace(', "reset_after": false', "")
        assert "reset_after" not in file.attrs["model_config"]
    assert_close(exported_result(prepared(tmp_path / "model.h5"), X), np.asarray(model(X)))
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["backend"] = "theano"
    with pytest.raises(InputError, match="Theano"):
        prepared(tmp_path / "model.h5")


def under_policy(library, policy):
    layers = library.layers
    library.mixed_precision.set_global_policy(policy)
    try:
        return make(library, lambda y: layers.GRU(3)(layers.BatchNormalization()(layers.Rescaling(0.25)(y))))
    finally:
        library.mixed_precision.set_global_policy("float32")


@pytest.mark.parametrize(
    ("library", "name", "policy"),
    [
        *((library, name, "mixed_float16") for library, name in FORMS),
        (keras, "saved", "mixed_float16"),
        (tf_keras, "saved", "mixed_float16"),
        (keras, "saved", "mixed_bfloat16"),
        (keras, None, "mixed_float16"),
    ],
)
def test_mixed_precision_is_exported_in_float32(tmp_path, library, name, policy):
    model = under_policy(library, policy)
    if name:
        (model.export if name == "saved" else model.save)(str(tmp_path / name))
    result = prepared(tmp_path / name) if name else prepared(None, model)
    assert_close(exported_result(result, X), np.asarray(under_policy(library, "float32")(X)))
    assert [change.name for change in result.changes if change.alters_meaning] == ["mixed_precision"]


def test_weights_that_are_rounded_on_purpose_stay_so():
    kernel = tf.Variable(noise(4, 3))
    function = tf.function(
        lambda x: x @ tf.cast(tf.cast(kernel, tf.float16), tf.float32), input_signature=[tf.TensorSpec((1, 6, 4))]
    )
    assert_close(exported_result(prepared(None, function), X), function(X).numpy())


@pytest.mark.parametrize("library", [tf_keras, keras])
def test_augmentation_left_on_is_called_that_and_each_fix_works(tmp_path, library):
    layers, image = library.layers, noise(1, 6, 6, 3)
    stack = [layers.RandomFlip(), layers.RandomRotation(0.1), layers.Conv2D(2, 3)]
    model = library.Sequential([library.Input((6, 6, 3)), *stack])
    module = tf.Module()
    module.held = [variable.value for variable in model.variables] if library is keras else model
    serve = tf.function(lambda x: model(x, training=True), input_signature=[tf.TensorSpec((None, 6, 6, 3))])
    tf.saved_model.save(module, str(tmp_path / "saved"), serve)
    with pytest.raises(InputError, match="augmentation") as caught:
        prepared(tmp_path / "saved")
    fixes = [finding.fix for finding in export_sdk.check(tmp_path / "saved").findings]
    assert caught.value.fix in fixes and not any("Paste" in fix for fix in fixes)
    cut = caught.value.fix.split("--input ")[1].split(", ")[0]
    model.save(tmp_path / "model.keras")
    for result in (prepared(tmp_path / "saved", inputs=cut), prepared(tmp_path / "model.keras")):
        assert_close(exported_result(result, image), np.asarray(model(image, training=False)))


@pytest.mark.parametrize(
    "noisy",
    [
        lambda x, layer: layer(tf.concat([x[..., :2], tf.random.normal((1, 6, 2))], -1)),
        lambda x, layer: layer(tf.exp(layer(x) * tf.random.normal((1, 6, 4)))),
    ],
    ids=["generator", "sampling"],
)
def test_a_models_own_noise_is_no_augmentation(noisy):
    kernel = tf.Variable(noise(4, 4))
    function = tf.function(lambda x: noisy(x, lambda y: y @ kernel), input_signature=[tf.TensorSpec((1, 6, 4))])
    with pytest.raises(InputError, match="Random numbers remain"):
        prepared(None, function)


def test_a_convolutional_lstm_is_unrolled(tmp_path):
    model = keras.Sequential([keras.Input((3, 5, 5, 2)), keras.layers.ConvLSTM2D(2, 3)])
    model.save(tmp_path / "model.keras")
    result, frames = prepared(tmp_path / "model.keras"), noise(1, 3, 5, 5, 2)
    assert_close(exported_result(result, frames), np.asarray(model(frames)))
    assert "loops" in {change.name for change in result.changes}
