"""The user's code for one model of a batch does not reach the next."""

import sys

import numpy as np

from export_sdk import batch
from tests.api.batches import batch_file, outcomes
from tests.building import checkpoint, weight

LAYERS = """import keras
from factors import FACTOR

@keras.saving.register_keras_serializable("mine")
class Scale(keras.layers.Layer):
    def call(self, x):
        return x * FACTOR
"""


def test_each_model_gets_its_own_code_and_a_change_in_what_that_imports_counts(tmp_path):
    import keras

    class Scale(keras.layers.Layer):
        def call(self, x):
            return x

    keras.Sequential([keras.Input((4,), name="x"), keras.layers.Dense(3), Scale(name="y")]).save(tmp_path / "net.keras")
    for name, factor in (("two", 2), ("six", 6)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "layers.py").write_text(LAYERS)
        (tmp_path / name / "factors.py").write_text(f"FACTOR = {factor}")
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    models = {name: {"custom_objects": f"{name}/layers.py"} for name in ("two", "six")}
    file = batch_file(tmp_path, {**models, "script": {"custom_objects": "script.py"}}, model="net.keras")

    def ratio():
        two, six = (np.fromfile(next(tmp_path.glob(f"out/{name}/*/expected/Result_0/*")), "<f4") for name in models)
        return six / two

    result = batch(file)
    assert np.allclose(ratio(), 3) and "sys.exit" in result.entries[2].error
    assert "factors" not in sys.modules and keras.saving.get_registered_object("mine>Scale") is None
    (tmp_path / "six/factors.py").write_text("FACTOR = 10")
    assert outcomes(batch(file))[:2] == ["unchanged", "exported"] and np.allclose(ratio(), 5)
    (tmp_path / "two/layers.py").write_text(LAYERS + "# More.\n")
    assert outcomes(batch(file))[:2] == ["exported", "unchanged"]


BUILDER = """import os, keras, tensorflow.compat.v1 as tf
from factors import FACTOR
tf.flags.DEFINE_float("gain", {gain}, "")
tf.RegisterGradient("StraightThrough")(lambda op, gradient: gradient)
{script}

def build(x):
    terms = [FACTOR, tf.flags.FLAGS["gain"].value, keras.backend.epsilon(), float(os.environ.get("SHIFT", 0))]
    layer = keras.layers.ReLU()
    terms += [keras.backend.image_data_format() == "channels_first", layer.compute_dtype == "float16"]
    return {{layer.name: tf.concat([x * tf.get_variable("w", [4]), tf.constant([list(map(float, terms))])], 1)}}
"""
SCRIPT = """os.chdir(os.path.dirname(os.path.abspath(__file__)))
os.environ["SHIFT"] = "1"
keras.backend.set_epsilon(0.5)
keras.backend.set_image_data_format("channels_first")
keras.mixed_precision.set_global_policy("mixed_float16")
"""


def test_what_a_script_sets_does_not_reach_the_next_model(tmp_path, monkeypatch):
    prefix = checkpoint(tmp_path / "run", lambda x: x * weight("w", 4))
    for name, number, script in (("first", 2, SCRIPT), ("second", 3, "")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "net.py").write_text(BUILDER.format(gain=number, script=script))
        (tmp_path / name / "factors.py").write_text(f"FACTOR = {number}")
    models = {name: {"builder": f"{name}/net.py:build"} for name in ("first", "second")}
    file = batch_file(tmp_path, models, model=str(prefix), input="x:1,4")
    # The project is on the path, and is not the working directory.
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path / "run")
    assert batch(file, out_dir="out").passed
    first, second = (
        np.fromfile(next(tmp_path.glob(f"run/out/{name}/*/expected/Result_0/re_lu_0.raw")), "<f4")[4:]
        for name in models
    )
    np.testing.assert_allclose([first, second], [[2, 2, 0.5, 1, 1, 1], [3, 3, 1e-7, 0, 0, 0]])
