import keras
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import tf_keras

import export_sdk
from export_sdk.bundle.samples import read_samples
from export_sdk.errors import InputError
from export_sdk.feeds.calls import in_a_row
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import assert_close, checkpoint, control_flow, inference_result, noise, prepared, weight
from tests.runners.emulator import needs_emulator

SEQUENCE = noise(1, 12, 3)


def model_of(*layers, library=keras, steps=None):
    y = x = library.Input((steps, 3), name="x")
    for layer in layers:
        y = layer(y)
    return library.Model(x, library.layers.Dense(2, name="y")(y))


def in_calls(clean, steps):
    feeds = ({"x": part} | clean.initial_state for part in np.split(SEQUENCE, 12 // steps, 1))
    with TensorFlowRunner(clean.graph) as runner:
        return [one["y"] for one in in_a_row(runner.run, feeds, ["y"], clean.state)]


@pytest.mark.parametrize(("library", "declared", "steps"), [(keras, None, 1), (keras, 12, 3), (tf_keras, 12, 1)])
def test_calls_give_what_keras_gives_for_the_sequence(library, declared, steps):
    layers = library.layers.LSTM(4, return_sequences=True), library.layers.GRU(5, return_sequences=True)
    model = model_of(*layers, library=library, steps=declared)
    result = prepared(None, model, inputs=f"x:1,{steps},3", stream=True)
    assert_close(np.concatenate(in_calls(result.clean, steps), 1), model(SEQUENCE).numpy())
    assert [value.shape for value in result.clean.initial_state.values()] == [(1, 4), (1, 4), (1, 5)]
    assert any("calls in a row give what the source gives" in one.evidence for one in result.decisions)


def test_the_last_call_gives_an_output_of_the_last_step():
    model = model_of(keras.layers.GRU(4))
    assert_close(in_calls(prepared(None, model, inputs="x:1,2,3", stream=True).clean, 2)[-1], model(SEQUENCE).numpy())


def scanned(x):
    kernel, memory = weight("kernel", 3, 4), weight("memory", 4, 4)
    steps = tf.scan(lambda h, row: tf.tanh(row @ kernel + h @ memory / 4), tf.transpose(x, [1, 0, 2]), tf.ones([1, 4]))
    return tf.transpose(steps, [1, 0, 2])


def test_a_tensorflow_1_loop_starts_from_its_own_constant(tmp_path):
    with control_flow(1):
        path, wanted = checkpoint(tmp_path, scanned, (1, None, 3)), inference_result(scanned, SEQUENCE)
    clean = prepared(path, inputs="x:1,1,3", outputs="y", stream=True).clean
    assert_close(np.concatenate(in_calls(clean, 1), 1), wanted)


def recurrent():
    return keras.layers.SimpleRNN(4, return_sequences=True)


NOT_CAUSAL = {
    "bidirectional": lambda: [keras.layers.Bidirectional(recurrent())],
    "centred window": lambda: [keras.layers.Conv1D(3, 3, padding="same"), recurrent()],
    "distant past": lambda: [keras.layers.Conv1D(3, 2, padding="causal", dilation_rate=100), recurrent()],
    "window on 16-bit sound": lambda: [
        keras.layers.Rescaling(2**-15),
        keras.layers.Conv1D(3, 3, padding="same"),
        recurrent(),
        keras.layers.Activation("sigmoid"),
    ],
    "window above a threshold": lambda: [
        keras.layers.ReLU(threshold=2),
        keras.layers.Conv1D(3, 3, padding="same"),
        recurrent(),
    ],
    "mean over time": lambda: [recurrent(), keras.layers.GlobalAveragePooling1D()],
}


@pytest.mark.parametrize("kind", NOT_CAUSAL)
def test_a_model_that_mixes_steps_outside_its_loops_is_refused_and_exports_whole(kind):
    model = model_of(*NOT_CAUSAL[kind]())
    with pytest.raises(InputError, match=r"looks ahead.*Leave out --stream"):
        prepared(None, model, inputs="x:1,2,3", stream=True)
    assert not prepared(None, model, inputs="x:1,12,3").clean.state


def test_what_has_nothing_to_stream_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs a recurrent loop"):
        prepared(None, model_of(), inputs="x:1,1,3", stream=True)
    with pytest.raises(InputError, match="a model that has none"):
        prepared(None, model_of(recurrent()), inputs="x:1,1,3", stream=True, state="reset")
    with control_flow(1), pytest.raises(InputError, match="axis of time whose size is open"):
        prepared(checkpoint(tmp_path, scanned, (1, 12, 3)), outputs="y", stream=True)


@needs_emulator
def test_the_emulator_gives_the_sequence_a_step_at_a_time(tmp_path):
    keras.utils.set_random_seed(0)
    model = model_of(keras.layers.GRU(8, return_sequences=True), steps=12)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "steps.npy", SEQUENCE.reshape(12, 1, 1, 3))
    options = {"inputs": "x:1,1,3", "samples": tmp_path / "steps.npy", "out_dir": tmp_path / "out"}
    result = export_sdk.export(tmp_path / "model.keras", stream=True, **options)
    expected = [one["y"] for one in read_samples(result.bundle, result.manifest)[1]]
    assert result.deployable
    assert_close(np.concatenate(expected, 1), model(SEQUENCE).numpy())
    assert export_sdk.compare(tmp_path / "model.keras", result.bundle).status == "passed"
