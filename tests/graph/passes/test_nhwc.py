import tensorflow.compat.v1 as tf

from tests.building import (
    assert_close,
    checkpoint,
    cleaned,
    const,
    exported_result,
    fired,
    noise,
    ops_of,
    prepared,
    weight,
)

SHAPE = (1, 3, 8, 6)


def network(x):
    y = tf.nn.bias_add(tf.nn.conv2d(x, const(3, 2, 3, 4), [1, 1, 2, 1], "SAME", data_format="NCHW"), const(4), "NCHW")
    y = tf.nn.fused_batch_norm(y, const(4), const(4), const(4), const(4) + 2, data_format="NCHW", is_training=False)[0]
    y = tf.pad(tf.nn.relu(y) * const(4, 1, 1), [[0, 0], [0, 0], [1, 1], [0, 2]])
    y = tf.concat([y, y * tf.sigmoid(tf.reduce_mean(y, [2, 3], keepdims=True))], 1)
    y = tf.nn.max_pool2d(y, [3, 2], [1, 2], "SAME", data_format="NCHW")
    return tf.nn.conv2d_transpose(y, const(3, 3, 2, 8), [1, 2, 12, 8], 2, data_format="NCHW")


def on_xla(x):
    """XLA runs NCHW on the CPU, and shares nothing with this package."""
    with tf.Graph().as_default(), tf.Session() as session:
        return session.run(tf.function(network, jit_compile=True, autograph=False)(tf.constant(x)))


def test_only_the_two_ends_are_transposed():
    graph = cleaned(network, SHAPE, on_xla).graph
    assert ops_of(graph).count("Transpose") == 2
    assert not [node for node in graph if node.attr("data_format") == "NCHW"]


def test_the_reference_runs_nchw_too(tmp_path):
    result = prepared(checkpoint(tmp_path, lambda x: network(x) + 0 * weight("w", 1), SHAPE))
    assert_close(exported_result(result, noise(*SHAPE)), on_xla(noise(*SHAPE)))


def test_the_models_own_transposes_cancel():
    def build(x):
        return tf.transpose(tf.nn.bias_add(tf.transpose(x, [0, 3, 1, 2]), const(3), "NCHW"), [0, 2, 3, 1])

    assert ops_of(cleaned(build, (1, 4, 5, 3)).graph) == ["BiasAdd"]


def test_nhwc_stays():
    assert "nhwc" not in fired(cleaned(lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME"), SHAPE))
