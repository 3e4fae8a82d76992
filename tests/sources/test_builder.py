import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import assert_close, checkpoint, exported_result, inference_result, noise, prepared, weight

X = noise(1, 4)
CODE = """
import tensorflow.compat.v1 as tf

def nested(x):
    y = x @ tf.get_variable("w", [4, 3])
    return {"heads": [y, (tf.negative(y),)]}

def misfit(x):
    return x @ tf.get_variable("w", [4, 2]) * tf.get_variable("gain", [2]) + tf.get_variable("bias", [2])

def broken(x):
    return 1 / 0

def text(x):
    return "y"
"""


@pytest.fixture
def code(tmp_path):
    (tmp_path / "net code.py").write_text(CODE)
    return tmp_path / "net code.py"


def test_a_checkpoint_without_a_graph(tmp_path, code):
    path = checkpoint(tmp_path, lambda x: x @ weight("w", 4, 3))
    Path(path + ".meta").unlink()
    result = prepared(path, builder=f"{code}:nested", inputs="x:1,4")
    assert [output.name for output in result.clean.outputs] == ["heads_0", "heads_1_0"]
    assert_close(exported_result(result, X), inference_result(lambda x: x @ weight("w", 4, 3), X))


@pytest.mark.parametrize(("attribute", "name"), [("kernel", "w"), ("w", None)])
def test_an_object_based_checkpoint(tmp_path, code, attribute, name):
    path = tf.train.Checkpoint(**{attribute: tf.compat.v2.Variable(noise(4, 3), name=name)}).save(
        str(tmp_path / "ckpt")
    )
    assert_close(exported_result(prepared(path, builder=f"{code}:nested", inputs="x:1,4"), X), X @ noise(4, 3))


def test_two_stored_variables_of_one_name_are_not_guessed_between(tmp_path, code):
    twins = {key: tf.compat.v2.Variable(noise(4, 3), name="w") for key in "ab"}
    with pytest.raises(InputError, match="'w' is missing"):
        prepared(tf.train.Checkpoint(**twins).save(str(tmp_path / "ckpt")), builder=f"{code}:nested", inputs="x:1,4")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("misfit", r"'w' is \[4, 2\] in the graph but \[4, 3\].*'gain' is missing.*'bias' is missing"),
        ("broken", r"ZeroDivisionError at .*net code.py:12"),
        ("text", "no tensor"),
        ("nestd", "Did you mean 'nested'"),
    ],
)
def test_faults_are_all_listed(tmp_path, code, function, words):
    with pytest.raises(InputError, match=words):
        prepared(checkpoint(tmp_path, lambda x: x @ weight("w", 4, 3)), builder=f"{code}:{function}", inputs="x:1,4")


KERAS_CODE = """
import tensorflow as tf
import LIBRARY as keras

def network():
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, activation="tanh"), keras.layers.Dense(4)])

def plain(x):
    return network()(x)

def second(x):
    global saved_as
    saved_as = tf.train.Checkpoint(second=network())
    return saved_as.second(x)
"""


@pytest.mark.parametrize("library", ["tf_keras", "keras"])
def test_a_keras_model_is_matched_by_its_structure(tmp_path, code, library):
    code.write_text(KERAS_CODE.replace("LIBRARY", library))
    first, second = (runpy.run_path(str(code))["network"]() for _ in range(2))
    expected = np.asarray(second(X))
    alone = tf.train.Checkpoint(net=second).save(str(tmp_path / "alone"))
    both = tf.train.Checkpoint(first=first, second=second).save(str(tmp_path / "both"))
    assert_close(exported_result(prepared(alone, builder=f"{code}:plain", inputs="x:1,4"), X), expected)
    with pytest.raises(InputError, match=r"several networks.*'first', 'second'"):
        prepared(both, builder=f"{code}:plain", inputs="x:1,4")
    assert_close(exported_result(prepared(both, builder=f"{code}:second", inputs="x:1,4"), X), expected)
    assert_close(np.asarray(second(X)), expected)
