import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from export_sdk.graph.discovery.endpoints import find_inputs, find_outputs
from tests.building import checkpoint, indexed, prepared, weight

LOSSES = {
    "focal": lambda y, labels: -tf.reduce_mean(labels * (1 - y) ** 2 * tf.log(y + 1e-8)),
    "dice": lambda y, labels: tf.reduce_sum(y * labels) / (tf.reduce_sum(y) + tf.reduce_sum(labels)),
    "slices": lambda y, labels: tf.reduce_sum(tf.sigmoid(y[:, :2]) * labels[:, :2] + tf.exp(y[:, 2:]) * labels[:, 2:]),
    "softmax": lambda y, labels: tf.losses.softmax_cross_entropy(labels, y),
    "sigmoid": lambda y, labels: tf.losses.sigmoid_cross_entropy(labels, y),
    "squares": lambda y, labels: tf.reduce_mean(tf.square(labels - y)),
    "by hand": lambda y, labels: -tf.reduce_sum(labels * tf.log(tf.clip_by_value(y, 1e-9, 1.0))),
}


def found(build):
    with tf.Graph().as_default() as graph:
        tf.train.AdamOptimizer().minimize(build())
        tf.train.Saver()
    graph = indexed(graph.as_graph_def(add_shapes=True))
    discovery = find_outputs(graph)
    return find_inputs(graph, discovery.chosen), discovery.chosen, discovery


def data(name):
    return tf.placeholder(tf.float32, [None, 4], name)


def layer(x, name):
    return tf.add(x @ weight(f"{name}_w", 4, 4), weight(f"{name}_b", 4), name=name)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_output_feeds_the_loss_and_the_label_is_no_input(loss):
    def build():
        labels, y = data("a"), layer(layer(data("b"), "c"), "d")
        tf.summary.scalar(
            "accuracy", tf.reduce_mean(tf.cast(tf.equal(tf.argmax(y, 1), tf.argmax(labels, 1)), tf.float32))
        )
        return LOSSES[loss](y, labels) + tf.nn.l2_loss(tf.trainable_variables()[0])

    assert found(build)[:2] == (["b"], ["d"])


def test_two_heads_and_a_residual_input():
    def build():
        trunk = layer(data("a"), "trunk")
        heads = layer(trunk, "first"), tf.add(layer(trunk, "inner"), data("b"), name="second")
        return sum(LOSSES["squares"](head, data("label")) for head in heads)

    assert found(build)[:2] == (["a", "b"], ["first", "second"])


def test_an_autoencoder():
    def build():
        x = data("a")
        return LOSSES["squares"](layer(x, "b"), x)

    assert found(build)[:2] == (["a"], ["b"])


def test_a_reader_gives_features_and_labels_on_its_ports():
    def build():
        labels, x = tf.py_func(lambda: None, [], [tf.float32] * 2, name="reader")
        return LOSSES["squares"](layer(x, "b"), labels)

    assert found(build)[:2] == (["reader:1"], ["b"])


def test_two_networks_are_the_users_choice(tmp_path):
    def build(x):
        loss = sum(
            LOSSES["squares"](layer(source, name), data("label")) for source, name in ((x, "p"), (data("z"), "q"))
        )
        tf.train.GradientDescentOptimizer(0.1).minimize(loss)
        return loss

    with pytest.raises(InputError, match=r"(?s)a\. 'p:0'.*export .* --output p:0.*b\. 'q:0'.* --output q:0"):
        prepared(checkpoint(tmp_path, build))


def test_a_mask_that_shapes_the_logits_is_an_input():
    def build():
        return LOSSES["softmax"](tf.multiply(layer(data("a"), "b"), data("mask"), name="c"), data("label"))

    assert found(build)[:2] == (["a", "mask"], ["c"])


def test_a_generator_is_offered_first_and_the_loss_never():
    def build():
        critic = weight("critic", 4, 1)
        return tf.reduce_mean(layer(data("noise"), "fake") @ critic) - tf.reduce_mean(data("real") @ critic)

    _, chosen, discovery = found(build)
    assert not chosen and list(discovery.ranked) == ["fake", "matmul_1", "matmul_2"]
