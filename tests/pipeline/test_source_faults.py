import keras
import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.cli.summary import summary
from export_sdk.graph import protos
from export_sdk.parity.proofs import weak_outputs
from tests.building import checkpoint, const, graph_of, old_dropout, weight


def head(x):
    return tf.nn.softmax(tf.matmul(x, const(6, 3)))


def saved(folder, build):
    protos.write(graph_of(lambda x: head(build(x)), (1, 6)), folder / "source.pb")
    return folder / "source.pb"


def failed(folder, model, **options):
    """The hop's reason and the finding, of an export that must say nothing misleading."""
    result = export_sdk.export(model, out_dir=folder / "out", **options)
    text, hop = summary(result.bundle, result.manifest), result.manifest.parity[0]
    assert (hop.status, hop.first_divergence) == ("failed", None)
    for words in ("saturated", "constant over", "two runs", "fp16", "--tolerance"):
        assert words not in text
    (finding,) = [one for one in result.manifest.findings if "NaN" in one.message]
    return hop.reason, finding


def harmless_overflow(x):
    return 1 / (1 + tf.exp(x * 1e4))


def looped(x):
    return tf.while_loop(lambda y: tf.reduce_min(y) < 0, tf.sqrt, [x], return_same_structure=True)[0]


@pytest.mark.parametrize(
    ("build", "node", "words"),
    [
        (lambda x: tf.log(x, name="log"), "log", "gives NaN is 'log' (Log)"),
        (lambda x: harmless_overflow(x) + tf.sqrt(x, name="root"), "root", "gives NaN is 'root' (Sqrt)"),
        (lambda x: tf.map_fn(tf.tanh, tf.sqrt(x, name="root")), "root", "gives NaN is 'root' (Sqrt)"),
        (lambda x: tf.exp(x * 1e4, name="big") * tf.nn.relu(-x), "mul_1", "gives infinity is 'big' (Exp)"),
        (lambda x: tf.map_fn(tf.sqrt, x), None, "Sqrt/step_0' (Sqrt)"),
        (looped, None, "or one in the loop before it"),
    ],
)
def test_the_first_node_is_named(tmp_path, build, node, words):
    reason, finding = failed(tmp_path, saved(tmp_path, build))
    assert words in reason and words in finding.message and node in (None, finding.node)
    assert "--samples" in finding.fix


def test_a_range_is_offered_only_if_it_works(tmp_path):
    assert "--input-range" not in failed(tmp_path, saved(tmp_path, lambda x: tf.log(x - 2)))[1].fix
    source = saved(tmp_path, tf.log)
    assert "--input-range 0.01,1 " in failed(tmp_path, source)[1].fix
    assert export_sdk.export(source, out_dir=tmp_path / "out", dlc=False, input_range="0.01,1").passed


def test_a_real_sample_is_named(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((1, 6), np.float32))
    np.save(tmp_path / "b.npy", -np.ones((1, 6), np.float32))
    (tmp_path / "model").mkdir()
    finding = failed(tmp_path, saved(tmp_path / "model", tf.sqrt), samples=tmp_path)[1]
    assert "1 of 2 samples" in finding.message and "b.npy" in finding.fix and "Random" not in finding.fix


def test_no_samples_are_asked_for_where_the_weights_hold_nan(tmp_path):
    weights = np.where(np.eye(6), np.nan, 1).astype(np.float32)
    finding = failed(tmp_path, saved(tmp_path, lambda x: tf.matmul(x, tf.constant(weights, name="kernel"))))[1]
    assert "'kernel'" in finding.message and "diverged" in finding.fix and "--samples" not in finding.fix


def test_a_node_inside_a_function_is_named(tmp_path):
    x = keras.Input((6,))
    keras.Model(x, keras.layers.Dense(2)(keras.ops.log(x))).export(str(tmp_path / "saved"))
    assert "(Log)" in failed(tmp_path, tmp_path / "saved")[0]


def test_nan_is_not_taken_for_randomness(tmp_path):
    model = checkpoint(tmp_path / "model", lambda x: tf.sqrt(old_dropout(x * weight("w", 4), 0.5)))
    assert "(Sqrt)" in failed(tmp_path, model)[0]


def test_compare_names_it_too(tmp_path):
    source = saved(tmp_path, tf.log)
    result = export_sdk.compare(source, source)
    assert result.status == "failed" and "'Log' (Log)" in result.reason and "saturated" not in str(result.notes)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_such_an_output_is_neither_saturated_nor_constant(value):
    assert weak_outputs([{"y": np.array([value, 0.5])}] * 2) == []
