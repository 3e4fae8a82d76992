"""The reference model: one convolution and one dense layer, whose result is known."""

from pathlib import Path

import numpy as np

from export_sdk.sources.model import Model

INPUT = "input0"
OUTPUT = "add"
_STEP = 200
_VARIABLES = {"conv_weight": (3, 3, 3, 3), "fc_weight": (108, 10), "fc_bias": (1, 10)}


def reference_sample() -> np.ndarray:
    """The input for which `add` is 13562.22, ten times."""
    return (np.arange(108) / 108 * 255 - 127.5).reshape(1, 3, 6, 6).transpose(0, 2, 3, 1).astype(np.float32)


def is_reference(model: Model) -> bool:
    """Whether this is a checkpoint that `save_reference` wrote."""
    stored = {key: entry.shape for key, entry in model.weights.entries.items()} if model.weights else {}
    return stored == _VARIABLES and model.graph is not None and INPUT in model.graph


def save_reference(folder: Path) -> Path:
    """Build the model, save it with a TensorBoard log, and return the checkpoint's prefix."""
    import tensorflow.compat.v1 as tf

    kernel = (np.arange(81) / 81).reshape(3, 3, 3, 3).transpose(2, 3, 1, 0).astype(np.float32)
    with tf.Graph().as_default() as graph, tf.Session() as session:
        image = tf.placeholder(tf.float32, [1, 6, 6, 3], INPUT)
        features = tf.nn.conv2d(image, tf.Variable(kernel, name="conv_weight"), 1, "SAME", name="conv0")
        flat = tf.reshape(features, [1, 108], name="fc0")
        weight = tf.Variable(np.ones((108, 10), np.float32), name="fc_weight")
        bias = tf.Variable(np.zeros((1, 10), np.float32), name="fc_bias")
        tf.add(tf.matmul(flat, weight), bias, name=OUTPUT)
        session.run(tf.global_variables_initializer())
        folder.mkdir(parents=True, exist_ok=True)
        prefix = tf.train.Saver(save_relative_paths=True).save(session, str(folder / "model.ckpt"), _STEP)
        tf.summary.FileWriter(str(folder), graph).close()
    # TensorFlow ends the log's name with the host's, which a bundle should not carry around.
    for log in folder.glob("events.out.tfevents.*"):
        log.rename(folder / "events.out.tfevents.0.reference")
    return Path(prefix)
