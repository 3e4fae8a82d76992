import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from tests.building import assert_close, exported_result, noise, prepared, trained_session, weight

X = noise(1, 4)


class Dense(tf.Module):
    def __init__(self):
        self.w = tf.compat.v2.Variable(noise(4, 3), name="w")
        self.steps = tf.compat.v2.Variable(0, trainable=False)

    def predict(self, features):
        return {"scores": features @ self.w, "best": tf.argmax(features @ self.w, 1)}


def signature(function):
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None, 4], name="features"))


def test_a_tf2_signature_keeps_its_names(tmp_path):
    module = Dense()
    signatures = {"predict": signature(module.predict), "negate": signature(lambda features: {"minus": -features})}
    tf.saved_model.save(module, str(tmp_path), signatures)
    with pytest.raises(InputError, match="--signature with one of 'negate', 'predict'"):
        prepared(tmp_path)
    result = prepared(tmp_path / "saved_model.pb", signature="predict", outputs="scores")
    assert [(e.name, e.source) for e in (*result.clean.inputs, *result.clean.outputs)] == [
        ("features",) * 2,
        ("scores",) * 2,
    ]
    assert_close(exported_result(result, X), X @ noise(4, 3))
    assert result.source.graph.functions and result.model.trainable == {"w"}
    assert [e.dtype for e in prepared(tmp_path, signature="predict").clean.outputs] == ["int64", "float32"]


@pytest.mark.parametrize("as_text", [False, True])
def test_a_tf1_saved_model_by_its_tag(tmp_path, as_text):
    with trained_session() as finish:
        x = tf.placeholder(tf.float32, [None, 4], "x")
        y, session = tf.matmul(x, weight("w", 4, 3), name="y"), finish()
        builder = tf.saved_model.Builder(str(tmp_path / "saved"))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(["serve", "gpu"], {"run": tf.saved_model.predict_signature_def({"in": x}, {"out": y})})
        builder.save(as_text)
        expected = session.run(y, {x: X})
    with pytest.raises(InputError, match="--tag with one of"):
        prepared(tmp_path)
    result = prepared(tmp_path, tag="gpu, serve", inputs="in")
    assert [e.source for e in (*result.clean.inputs, *result.clean.outputs)] == ["x:0", "y:0"]
    assert_close(exported_result(result, X), expected)


def test_a_live_function():
    function = tf.function(Dense().predict)
    assert_close(exported_result(prepared(None, function, inputs="features:1,4", outputs="scores"), X), X @ noise(4, 3))
    with pytest.raises(InputError, match="whole shape"):
        prepared(None, function)
    with pytest.raises(InputError, match="A dict cannot be exported"):
        prepared(None, {})


@pytest.mark.parametrize("resource", [True, False])
def test_a_live_session_is_left_as_it_was(resource):
    with trained_session(resource) as finish:
        y = tf.placeholder(tf.float32, [None, 4], "x") @ weight("w", 4, 3)
        with pytest.raises(InputError, match="no value for the variable 'w'"):
            prepared(None, tf.get_default_session(), outputs=y.name)
        session = finish()
        session.graph.finalize()
        assert_close(exported_result(prepared(None, session, outputs=y.name), X), session.run(y, {"x:0": X}))
