import base64
import json
import sys
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from export_sdk.errors import InputError
from export_sdk.options.files import make_config
from export_sdk.sources.keras import known
from export_sdk.sources.user_code import imported
from tests.building import assert_close, exported_result, prepared
from tests.sources.keras_models import FORMS, X, make

LAYERS = """
import {library} as library

class Twice(library.layers.Layer):
    def call(self, x):
        return 2 * x

class Shift(library.layers.Layer):
    def build(self, shape):
        self.by = self.add_weight(name="by", shape=shape[-1:])

    def call(self, x):
        return x + self.by

def cubed(x):
    return x * x * x
"""
# How Python 3.7 marshals the start of `lambda y: y`.
PYTHON_3_7 = bytes.fromhex("e3 01000000 00000000 01000000 01000000 43000000 73 04000000 7c005300")


@pytest.fixture(autouse=True)
def forget_the_module():
    yield
    sys.modules.pop("team_layers", None)


def save_with_custom_layers(folder, library, name):
    """Returns what the model gives. Its code is in code/team_layers.py, and no longer imported."""
    (folder / "code").mkdir()
    (folder / "code/team_layers.py").write_text(LAYERS.format(library=library.__name__))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder / "code")
        with imported("team_layers", "the test") as module:
            model = make(library, lambda y: library.layers.Dense(3, module.cubed)(module.Shift()(module.Twice()(y))))
            model.save(folder / name)
    del sys.modules["team_layers"]
    return np.asarray(model(X))


@pytest.mark.parametrize(("library", "name"), FORMS)
def test_every_missing_object_is_named_and_can_be_given(tmp_path, library, name):
    expected = save_with_custom_layers(tmp_path, library, name)
    for trust_code in (False, True):
        with pytest.raises(InputError, match=r"'Twice', 'Shift', 'cubed'.*--custom-objects") as caught:
            prepared(tmp_path / name, trust_code=trust_code)
        assert "{" not in str(caught.value)
    result = prepared(tmp_path / name, custom_objects=str(tmp_path / "code/team_layers.py"))
    assert_close(exported_result(result, X), expected)


@pytest.mark.parametrize("library", [tf_keras, keras])
def test_the_module_that_a_file_names_is_imported_only_on_trust(tmp_path, monkeypatch, library):
    expected = save_with_custom_layers(tmp_path, library, "model.keras")
    monkeypatch.chdir(tmp_path / "code")
    with pytest.raises(InputError, match=r"team_layers.*--trust-code"):
        prepared(tmp_path / "model.keras")
    assert "team_layers" not in sys.modules
    assert_close(exported_result(prepared(tmp_path / "model.keras", trust_code=True), X), expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LAYERS.format(library="keras"), "built on keras, but this file is loaded by tf_keras"),
        (LAYERS.format(library="tf_keras").replace("shape[-1:]", "(9,)"), "make the stored weights"),
        ("import no_such_thing", "cannot be imported: ModuleNotFoundError"),
    ],
    ids=["other Keras", "other weights", "import"],
)
def test_objects_that_do_not_fit_are_refused(tmp_path, text, words):
    save_with_custom_layers(tmp_path, tf_keras, "model.h5")
    (tmp_path / "objects.py").write_text(text)
    with pytest.raises(InputError, match=words):
        prepared(tmp_path / "model.h5", custom_objects=str(tmp_path / "objects.py"))


@pytest.mark.parametrize(("library", "name"), FORMS)
def test_what_matters_only_in_training_needs_no_code(tmp_path, library, name):
    class Clip(library.constraints.Constraint):
        def get_config(self):
            return {}

    def penalty(weight):
        return 0.0

    def start(shape, dtype=None):
        return np.ones(shape, "float32")

    def own_loss(truth, prediction):
        return prediction

    extras = {"recurrent_constraint": Clip(), "kernel_regularizer": penalty, "bias_initializer": start}
    model = make(library, library.layers.GRU(3, **extras))
    model.compile("sgd", own_loss, metrics=[own_loss])
    model.save(tmp_path / name)
    assert_close(exported_result(prepared(tmp_path / name), X), np.asarray(model(X)))


@pytest.mark.parametrize(("library", "name"), FORMS)
def test_a_function_takes_the_place_of_a_lambda_without_trust(tmp_path, library, name):
    layer = library.layers.Lambda(lambda y, by: y * by, lambda shape: shape, arguments={"by": 3}, name="lambda")
    model = make(library, layer)
    model.save(tmp_path / name)
    (tmp_path / "objects.py").write_text("def lambda_(y, by):\n    return by * y\n")
    result = prepared(tmp_path / name, custom_objects=str(tmp_path / "objects.py"))
    assert_close(exported_result(result, X), np.asarray(model(X)))


def test_bytecode_of_another_python_is_called_that(tmp_path):
    make(tf_keras, tf_keras.layers.Lambda(lambda y: y, name="same")).save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        description = json.loads(file.attrs["model_config"])
        description["config"]["layers"][3]["config"]["function"][0] = base64.b64encode(PYTHON_3_7).decode()
        file.attrs["model_config"] = json.dumps(description)
    with pytest.raises(InputError, match=r"bytecode of another Python 3.*--custom-objects.*named 'same'"):
        prepared(tmp_path / "model.h5", trust_code=True)


def test_a_config_names_its_objects_from_its_own_folder(tmp_path):
    (tmp_path / "config.json").write_text('{"custom_objects": "objects.py"}')
    assert make_config(tmp_path / "config.json").custom_objects == str(tmp_path / "objects.py")


GAIN = 3.0


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_trusted_lambda_finds_tf_and_the_custom_objects(tmp_path, name):
    shift = 0.5
    model = make(keras, keras.layers.Lambda(lambda y, by=2: tf.sin(y) * GAIN * by + shift, name="wave"))
    model.save(tmp_path / name)
    with pytest.raises(InputError, match=r"'GAIN' is not defined\. If a Lambda.*--custom-objects.*'wave'"):
        prepared(tmp_path / name, trust_code=True)
    (tmp_path / "objects.py").write_text("GAIN = 3.0")
    result = prepared(tmp_path / name, trust_code=True, custom_objects=str(tmp_path / "objects.py"))
    assert_close(exported_result(result, X), np.asarray(model(X)))


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_operators_and_tensorflows_activations_need_no_code(tmp_path, name):
    def middle(y):
        y = keras.layers.Subtract()([y / 2 - 9, 1 - y[:, ::-1]])
        return keras.layers.Activation(tf.nn.leaky_relu)(-keras.layers.Activation("relu")(-y)) + y

    model = make(keras, middle)
    model.save(tmp_path / name)
    assert_close(exported_result(prepared(tmp_path / name), X), np.asarray(model(X)))


def test_tfmots_wrappers_come_from_its_scopes_on_trust(tmp_path, monkeypatch):
    class PruneLowMagnitude(tf_keras.layers.Layer):
        def call(self, x):
            return -x

    model = make(tf_keras, PruneLowMagnitude())
    model.save(tmp_path / "model.h5")
    monkeypatch.setattr(known, "_TFMOT", "team_layers")
    with pytest.raises(InputError, match=r"'PruneLowMagnitude'.*pip install.*--trust-code"):
        prepared(tmp_path / "model.h5", trust_code=True)

    def scope():
        return tf_keras.utils.custom_object_scope({"PruneLowMagnitude": PruneLowMagnitude})

    part = SimpleNamespace(keras=SimpleNamespace(quantize_scope=scope, prune_scope=scope, cluster_scope=scope))
    sys.modules["team_layers"] = SimpleNamespace(quantization=part, sparsity=part, clustering=part, __spec__=part)
    with pytest.raises(InputError, match="--trust-code"):
        prepared(tmp_path / "model.h5")
    assert_close(exported_result(prepared(tmp_path / "model.h5", trust_code=True), X), np.asarray(model(X)))
