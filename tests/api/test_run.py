import json

import numpy as np
import pytest
import tensorflow as tf

from export_sdk.api.inspect import inspect
from export_sdk.api.run import run
from export_sdk.errors import InputError
from export_sdk.sources.reference import reference_sample
from tests.api.small_models import command, frozen, reference_bundle, reference_checkpoint, v1
from tests.building import control_flow
from tests.shared import model_path, needs_shared


def test_an_inner_tensor_of_the_reference_model(capsys):
    status, out = command(capsys, "run", reference_checkpoint(), "--fetch", "conv0", "--fetch", "add:0", "--json")
    document = json.loads(out)
    (sample,) = document["samples"]
    kernel = (np.arange(81) / 81).reshape(3, 3, 3, 3).transpose(2, 3, 1, 0).astype("float32")
    expected = tf.nn.conv2d(reference_sample(), kernel, 1, "SAME")
    np.testing.assert_allclose(sample["tensors"]["conv0"]["values"], expected, rtol=1e-4, atol=1e-3)
    assert status == 0 and sample["tensors"]["add:0"]["mean"] == pytest.approx(13562.22)
    assert document["seconds_per_run"] > 0


def test_with_no_model_and_no_fetch_it_prints_the_reference_result(capsys):
    status, out = command(capsys, "run")
    assert status == 0 and "13562.2" in out and "ms per run" in out


@pytest.mark.parametrize("name", ["input0", "fc_weight"])
def test_inputs_and_variables_are_tensors_too(name):
    values = run(reference_checkpoint(), fetch=name).samples[0].tensors[name].values
    assert np.array_equal(values, reference_sample() if name == "input0" else np.ones((108, 10)))


def scaled(x):
    early = tf.negative(x, "early")
    tf.multiply(early, v1.placeholder(tf.float32, (), "gain"), "y")


def test_samples_and_constants_are_fed_and_the_results_saved(tmp_path):
    data = np.arange(12, dtype="float32").reshape(3, 4)
    np.save(tmp_path / "data.npy", data)
    options = {"samples": tmp_path / "data.npy", "consts": ["gain=2"], "save": tmp_path / "out.npz"}
    run(frozen(tmp_path / "m.pb", scaled), fetch=["early", "y"], **options)
    with np.load(tmp_path / "out.npz") as saved:
        assert np.array_equal(saved["y"], -2 * data[:, None]) and np.array_equal(saved["early"], -data[:, None])


def switched(x):
    flag = v1.placeholder(tf.bool, (), "is_training")

    def normalised():
        mean, variance = tf.nn.moments(x, 0)
        return (x - mean) * tf.math.rsqrt(variance) + tf.random.uniform((), 0, 1e-6)

    keep = v1.placeholder(tf.float32, (), "keep")
    tf.identity(tf.nn.dropout(tf.cond(flag, normalised, lambda: x), 1 - keep), "y")


def test_a_constant_that_turns_training_on_runs_the_training_branch(tmp_path):
    path = frozen(tmp_path / "m.pb", switched)

    def values(*consts):
        result = run(path, inputs=["x:64,4"], fetch=["x", "y"], consts=consts)
        assert any("Training mode" in note for note in result.notes) == (consts != ("is_training=false",))
        return [tensor.values for tensor in result.samples[0].tensors.values()]

    x, y = values("is_training=false")
    assert np.array_equal(x, y)
    x, y = values("is_training=true")
    np.testing.assert_allclose(y, (x - x.mean(0)) / x.std(0), atol=1e-4)
    x, y = values("keep=0.5")
    assert 0.3 < (y == 0).mean() < 0.7 and np.allclose(y[y != 0], 2 * x[y != 0])


def test_an_input_that_the_fetch_does_not_need_is_no_error(tmp_path):
    path = frozen(tmp_path / "m.pb", lambda x: tf.negative(x, "early") + v1.placeholder(tf.float32, (1, 4), "other"))
    assert run(path, fetch="early", inputs=["x:4", "other:1,4"]).samples[0].tensors["early"].shape == (1, 4)


def test_the_seed_decides_the_data(tmp_path):
    path = frozen(tmp_path / "m.pb", lambda x: tf.negative(x, "y"))
    first, again, other = (run(path, seed=seed).samples[0].tensors["y"].mean for seed in (1, 1, 2))
    assert first == again != other and len(run(path, sample_count=3).samples) == 3


@pytest.mark.parametrize("part", ["", "model.onnx"])
def test_a_bundle_runs_on_its_own_first_sample(part):
    assert run(reference_bundle() / part).samples[0].tensors["add"].mean == pytest.approx(13562.22)


@pytest.mark.parametrize("model", [reference_checkpoint, reference_bundle])
def test_a_wrong_name_gets_the_nearest(model):
    with pytest.raises(InputError, match=r"--fetch 'conv'.*'conv0'"):
        run(model(), fetch="conv")


@needs_shared
def test_a_layer_inside_a_function_of_a_saved_model():
    path = model_path("mlperf-kws-sm2")
    nodes = inspect(path, nodes=True, endpoints=False).nodes
    name = next(node.name for node in nodes if node.op == "Conv2D")
    assert run(path, fetch=name).samples[0].tensors[name].shape == (1, 25, 5, 64)


@needs_shared
def test_a_tensor_inside_a_loop_is_refused_and_its_exit_is_not():
    path, loop = model_path("kws-lstm-pb"), "LSTM-Layer/lstm/rnn/while"
    with pytest.raises(InputError, match="inside a while loop"):
        run(path, inputs=["Mfcc:25,10"], fetch=f"{loop}/rnn/lstm_cell/add")
    assert run(path, inputs=["Mfcc:25,10"], fetch=f"{loop}/Exit_3").samples[0].tensors[f"{loop}/Exit_3"].std > 0


@pytest.mark.parametrize("version", [1, 2])
def test_what_follows_an_inner_loop_still_lies_in_the_outer_one(tmp_path, version):
    def twice(step, x):
        return v1.while_loop(lambda count, _: count < 2, lambda count, value: (count + 1, step(value)), (0, x))[1]

    with control_flow(version):
        path = frozen(tmp_path / "m.pb", lambda x: tf.abs(twice(lambda value: tf.sin(twice(tf.tanh, value)), x)))
    (sine,) = (node.name for node in inspect(path, nodes=True, endpoints=False).nodes if node.op == "Sin")
    with pytest.raises(InputError, match="inside a while loop"):
        run(path, fetch=sine)
