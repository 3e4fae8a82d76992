"""Seeded small recurrent models, each against its own framework over several calls."""

import random
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import export_sdk
from export_sdk.bundle.samples import read_samples
from export_sdk.feeds.calls import in_a_row
from export_sdk.graph.loops import has_loop
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import assert_close, control_flow, noise, prepared
from tests.runners.emulator import needs_emulator

CHOICES = {
    "cell": ["LSTM", "GRU", "SimpleRNN"],
    "direction": ["forward", "backward", "both"],
    "masked": [False, True],
    "depth": [1, 2],
    "stateful": [False, True],
    "last_step": [False, True],
}
FRAMEWORKS = ["keras 3", "keras 2", "saved model", "tensorflow 1"]
STEPS, FEATURES, UNITS = 4, 3, 5
LENGTHS = (4, 2, 3)


def draw(seed):
    generator = random.Random(seed)
    return {"framework": FRAMEWORKS[seed % 4]} | {name: generator.choice(values) for name, values in CHOICES.items()}


def frames():
    """One array for each call, padded with zeros after its length."""
    masks = [np.arange(STEPS)[:, None] < length for length in LENGTHS]
    return [noise(1, STEPS, FEATURES, seed=at) * mask for at, mask in enumerate(masks)]


def in_keras(recipe, folder):
    library = keras if recipe["framework"] == "keras 3" else tf_keras
    library.utils.set_random_seed(0)
    y = x = library.Input(batch_shape=(1, STEPS, FEATURES), name="x")
    y = library.layers.Masking()(y) if recipe["masked"] else y
    for level in range(recipe["depth"]):
        is_last = recipe["last_step"] and level == recipe["depth"] - 1
        options = {"stateful": recipe["stateful"], "go_backwards": recipe["direction"] == "backward"}
        layer = getattr(library.layers, recipe["cell"])(UNITS, return_sequences=not is_last, **options)
        y = (library.layers.Bidirectional(layer) if recipe["direction"] == "both" else layer)(y)
    model = library.Model(x, library.layers.Dense(2, name="y")(y))
    path = folder / {"keras 3": "model.keras", "keras 2": "model.h5", "saved model": "model"}[recipe["framework"]]
    model.save(str(path))
    return {"model": path}, [{"x": x} for x in frames()], [model(x).numpy() for x in frames()]


def dynamic_layer(x, lengths, recipe, updates):
    kind = {"LSTM": legacy_cells.LSTMCell, "GRU": legacy_cells.GRUCell, "SimpleRNN": legacy_cells.BasicRNNCell}
    new_cell = partial(kind[recipe["cell"]], UNITS)
    if recipe["direction"] == "both":
        sides, _ = tf.nn.bidirectional_dynamic_rnn(new_cell(), new_cell(), x, lengths, dtype=tf.float32)
        return tf.concat(sides, 2)
    cell = new_cell()
    start = cell.zero_state(1, tf.float32)
    if recipe["stateful"]:
        start = tf.nest.map_structure(lambda zeros: tf.Variable(zeros, trainable=False), start)
    x = tf.reverse(x, [1]) if recipe["direction"] == "backward" else x
    y, end = tf.nn.dynamic_rnn(cell, x, lengths, tf.nest.map_structure(tf.identity, start))
    if recipe["stateful"]:
        updates += map(tf.assign, tf.nest.flatten(start), tf.nest.flatten(end))
    return y


def in_tensorflow_1(recipe, folder):
    feeds = [{"x": x, "lengths": np.int32([length])} for x, length in zip(frames(), LENGTHS, strict=True)]
    feeds = feeds if recipe["masked"] else [{"x": feed["x"]} for feed in feeds]
    with control_flow(1), tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        y, updates = tf.placeholder(tf.float32, (1, STEPS, FEATURES), "x"), []
        lengths = tf.placeholder(tf.int32, (1,), "lengths") if recipe["masked"] else None
        for level in range(recipe["depth"]):
            with tf.variable_scope(f"level_{level}"):
                y = dynamic_layer(y, lengths, recipe, updates)
        y = tf.identity(y[:, 1] if recipe["last_step"] else y, "y")
        session.run(tf.global_variables_initializer())
        path = tf.train.Saver().save(session, str(folder / "model.ckpt"))
        wanted = [session.run([y, updates], {f"{name}:0": feed[name] for name in feed})[0] for feed in feeds]
    return {"model": path, "outputs": "y"}, feeds, wanted


def build(seed, folder):
    recipe = draw(seed)
    return (in_tensorflow_1 if recipe["framework"] == "tensorflow 1" else in_keras)(recipe, folder)


@pytest.mark.parametrize("seed", range(12))
def test_a_recurrent_model_is_unrolled_and_equals_its_source(tmp_path, seed):
    options, feeds, wanted = build(seed, tmp_path)
    clean = prepared(**options).clean
    assert not has_loop(clean.graph), draw(seed)
    with TensorFlowRunner(clean.graph) as runner:
        results = in_a_row(runner.run, (feed | clean.initial_state for feed in feeds), ["y"], clean.state)
        assert_close(np.stack([result["y"] for result in results]), np.stack(wanted))


@needs_emulator
@pytest.mark.parametrize("seed", range(19, 24))
def test_a_recurrent_model_passes_on_the_emulator(tmp_path, seed):
    options, feeds, wanted = build(seed, tmp_path)
    np.savez(tmp_path / "calls.npz", **{name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]})
    result = export_sdk.export(**options, samples=tmp_path / "calls.npz", out_dir=tmp_path / "out")
    assert result.deployable, (draw(seed), result.manifest.undeployable_reason)
    assert_close(np.stack([one["y"] for one in read_samples(result.bundle, result.manifest)[1]]), np.stack(wanted))
