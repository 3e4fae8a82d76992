"""Files that Keras loads without an error, as another model than the one that was saved."""

import sys

import h5py
import keras
import numpy as np
import pytest
import tf_keras

from export_sdk.errors import InputError
from export_sdk.sources.keras.namesakes import ALWAYS_STORED
from export_sdk.sources.user_code import imported
from tests.building import assert_close, exported_result, noise, prepared

X = noise(1, 4)
LIBRARIES = pytest.mark.parametrize("library", [tf_keras, keras])


def filled(model):
    model.set_weights([noise(*one.shape, seed=at) for at, one in enumerate(model.get_weights())])
    return model


def chain(library, *layers):
    return filled(library.Sequential([library.Input((4,)), *layers]))


def branches(library, step):
    x = library.Input((4,))
    both = [library.layers.Dense(4, "tanh", name="a")(x), library.layers.Dense(4, name="b")(x)]
    return filled(library.Model(x, library.layers.Add()(both[::step]), name="branches"))


def assert_exports(model, path, **options):
    result = prepared(path, **options)
    assert_close(exported_result(result, X), np.asarray(model(X)))
    return result


def code(path, library, text):
    path.write_text(f"import tensorflow as tf\nimport {library.__name__} as library\n{text}\n")
    with imported(str(path), "the test") as module:
        return module


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("library", "name"), [(tf_keras, "w.h5"), (keras, "w.weights.h5")])
def test_weights_in_another_order_are_refused(tmp_path, library, name, nested):
    model, other = (chain(library, branches(library, step)) if nested else branches(library, step) for step in (1, -1))
    model.save_weights(str(tmp_path / name))
    (tmp_path / "net.json").write_text(other.to_json())
    with pytest.raises(InputError, match=r"another order.*'a.*' into 'b"):
        prepared(tmp_path / name)
    (tmp_path / "net.json").write_text(model.to_json())
    assert_exports(model, tmp_path / name)


def test_a_layer_that_was_frozen_after_the_architecture_was_written(tmp_path):
    base = chain(tf_keras, *(tf_keras.layers.Dense(4, "tanh", name=name) for name in "ab"))
    model = chain(tf_keras, base)
    (tmp_path / "net.json").write_text(model.to_json())
    base.layers[0].trainable = False
    model.save_weights(str(tmp_path / "w.h5"))
    with pytest.raises(InputError, match=r"another order.*same layers frozen"):
        prepared(tmp_path / "w.h5")
    (tmp_path / "net.json").write_text(model.to_json())
    assert_exports(model, tmp_path / "w.h5")


def test_custom_code_that_makes_its_weights_in_another_order(tmp_path):
    text = """
class Affine(library.layers.Layer):
    def build(self, shape):
        for name in {}:
            setattr(self, name, self.add_weight(name=name, shape=(4,)))
    def call(self, x):
        return x * self.gain + self.shift"""
    model = chain(tf_keras, code(tmp_path / "then.py", tf_keras, text.format(["gain", "shift"])).Affine())
    model.save(tmp_path / "model.h5")
    code(tmp_path / "now.py", tf_keras, text.format(["shift", "gain"]))
    with pytest.raises(InputError, match="'gain' into 'shift'"):
        prepared(tmp_path / "model.h5", custom_objects=str(tmp_path / "now.py"))


def test_an_architecture_takes_no_weights_from_another_whole_model(tmp_path):
    model = branches(tf_keras, 1)
    model.save(tmp_path / "model.h5")
    (tmp_path / "net.json").write_text(model.to_json())
    assert_exports(model, tmp_path / "net.json")
    (tmp_path / "net.json").write_text(model.to_json().replace("tanh", "relu"))
    with pytest.raises(InputError, match=r"a model of its own.*--graph"):
        prepared(tmp_path / "net.json")


def test_weights_without_layer_names_must_be_named(tmp_path):
    model = branches(tf_keras, 1)
    model.save_weights(str(tmp_path / "w.weights.h5"))
    (tmp_path / "net.json").write_text(model.to_json())
    with pytest.raises(InputError, match="does not name its layers") as caught:
        prepared(tmp_path / "net.json")
    assert_exports(model, tmp_path / "net.json", graph=caught.value.fix.split("--graph ")[1].removesuffix("."))


@pytest.mark.parametrize(("library", "name"), [(tf_keras, "model.h5"), (keras, "model.h5")])
def test_a_custom_layer_with_the_name_of_one_of_keras(tmp_path, library, name):
    text = """
class LayerNormalization(library.layers.Layer):
    def build(self, shape):
        self.gamma, self.beta = (self.add_weight(name=name, shape=(4,)) for name in ("gamma", "beta"))
    def call(self, x):
        return self.gamma * x / (tf.math.reduce_std(x) + 0.1) + self.beta"""
    model = chain(library, code(tmp_path / "own.py", library, text).LayerNormalization())
    model.save(tmp_path / name)
    with pytest.raises(InputError, match=r"its own 'LayerNormalization'.*--custom-objects"):
        prepared(tmp_path / name)
    assert_exports(model, tmp_path / name, custom_objects=str(tmp_path / "own.py"))


@LIBRARIES
def test_keras_stores_the_settings_by_which_its_layers_are_known(library):
    for kind, keys in ALWAYS_STORED.items():
        sizes = dict.fromkeys(keys & {"height", "width", "num_heads", "key_dim"}, 2)
        layer = library.layers.Rescaling(2) if kind == "Rescaling" else getattr(library.layers, kind)(**sizes)
        assert keys <= layer.get_config().keys()


@LIBRARIES
@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_given_activation_with_the_name_of_one_of_keras_is_used(tmp_path, library, name):
    own = code(tmp_path / "own.py", library, "def gelu(x): return x * tf.sigmoid(1.702 * x)")
    model = chain(library, library.layers.Dense(4, own.gelu))
    model.save(tmp_path / name)
    assert_exports(model, tmp_path / name, custom_objects=str(tmp_path / "own.py"))


def test_a_gelu_from_before_keras_had_one_is_asked_for(tmp_path):
    model = chain(tf_keras, tf_keras.layers.Dense(4, "gelu"))
    model.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["keras_version"] = "2.2.4"
    with pytest.raises(InputError, match="its own 'gelu'"):
        prepared(tmp_path / "model.h5")
    code(tmp_path / "own.py", tf_keras, "gelu = library.activations.gelu")
    assert_exports(model, tmp_path / "model.h5", custom_objects=str(tmp_path / "own.py"))


@LIBRARIES
def test_classes_of_one_name_from_two_modules(tmp_path, monkeypatch, library):
    monkeypatch.syspath_prepend(tmp_path)
    blocks = []
    for module, result in ("up", "2 * x"), ("down", "x - 1"):
        monkeypatch.delitem(sys.modules, module, raising=False)
        text = f"class Block(library.layers.Layer):\n def call(self, x): return {result}"
        (tmp_path / f"{module}.py").write_text(f"import {library.__name__} as library\n{text}")
        blocks.append(__import__(module).Block(name=module))
    model = chain(library, library.layers.Dense(4), *blocks)
    model.save(tmp_path / "model.keras")
    assert_exports(model, tmp_path / "model.keras", trust_code=True)
    (tmp_path / "one.py").write_text("from up import *\nfrom down import *")
    with pytest.raises(InputError, match="imports them as 'up_Block', 'down_Block'"):
        prepared(tmp_path / "model.keras", custom_objects=str(tmp_path / "one.py"))
    (tmp_path / "both.py").write_text("from up import Block as up_Block\nfrom down import Block as down_Block")
    assert_exports(model, tmp_path / "model.keras", custom_objects=str(tmp_path / "both.py"))


@pytest.mark.parametrize(("library", "name"), [(tf_keras, "model.h5"), (keras, "model.keras")])
def test_lambdas_of_one_name_each_need_their_function(tmp_path, library, name):
    inner = chain(library, library.layers.Lambda(lambda x: 2 * x, name="step"))
    model = chain(library, inner, library.layers.Dense(4), library.layers.Lambda(lambda x: x - 1, name="step"))
    model.save(tmp_path / name)
    (tmp_path / "one.py").write_text("def step(x): return 2 * x")
    with pytest.raises(InputError, match="step_no2"):
        prepared(tmp_path / name, custom_objects=str(tmp_path / "one.py"))
    (tmp_path / "both.py").write_text("def step(x): return 2 * x\ndef step_no2(x): return x - 1")
    assert_exports(model, tmp_path / name, custom_objects=str(tmp_path / "both.py"))
