"""The reference model as a builder, for a checkpoint that has no graph.

python -m export_sdk export export_out/checkpoint --builder samples/builder.py:build \\
    --input image:1,6,6,3 --out-dir built
"""

import tensorflow.compat.v1 as tf


def build(image):
    """Gets one placeholder for each --input. Variables are found in the checkpoint by their names."""
    features = tf.nn.conv2d(image, tf.get_variable("conv_weight", [3, 3, 3, 3]), 1, "SAME")
    scores = tf.reshape(features, [-1, 108]) @ tf.get_variable("fc_weight", [108, 10])
    return {"features": features, "scores": scores + tf.get_variable("fc_bias", [1, 10])}
