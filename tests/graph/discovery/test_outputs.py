import pytest
import tensorflow.compat.v1 as tf
from tensorboard.compat.proto.graph_pb2 import GraphDef

from export_sdk.graph.discovery.endpoints import find_inputs, find_outputs
from export_sdk.sources.graph_files import from_graph_def
from tests.building import indexed
from tests.graph.discovery.training_graphs import (
    ENDINGS,
    IMAGE_LOSSES,
    OPEN,
    PLAIN_LOSSES,
    SETTLED,
    accuracy,
    entropy,
    fed,
    filters,
    image,
    mse,
    net,
    suppressed_boxes,
)

NAMINGS = {"unnamed": lambda tensor: tensor, "named": lambda tensor: tf.identity(tensor, "output")}
# Without an optimiser, nothing shows that the last layers are fixed.
ONLY_GRADIENTS_TELL = ("fixed judge",)
with_and_without_names = pytest.mark.parametrize("name", NAMINGS.values(), ids=NAMINGS)
with_and_without_gradients = pytest.mark.parametrize("trains", [True, False], ids=["training", "frozen"])


def discovered(build, trains=True, **options):
    """The discovery, the true outputs and the graph. Without its optimiser, a graph has no shapes either."""
    with tf.Graph().as_default() as built:
        loss, *outputs = build()
        loss = tf.reduce_mean(loss)
        if trains:
            tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    graph_def = GraphDef.FromString(built.as_graph_def(add_shapes=trains).SerializeToString())
    graph = from_graph_def(graph_def, "frozen_graph", None).graph
    return find_outputs(graph, **options), [tensor.op.name for tensor in outputs], graph


@with_and_without_gradients
@with_and_without_names
@pytest.mark.parametrize("loss", PLAIN_LOSSES)
def test_an_ordinary_model_has_one_output(loss, name, trains):
    def build():
        labels, y = fed("labels", 4), name(net(fed("x", 4)))
        tf.summary.scalar("accuracy", accuracy(tf.nn.softmax(y), labels))
        tf.summary.histogram("scores", y)
        return PLAIN_LOSSES[loss](y, labels), y

    discovery, outputs, graph = discovered(build, trains)
    assert discovery.chosen == outputs and find_inputs(graph, outputs) == ["x"]


@with_and_without_names
@pytest.mark.parametrize("loss", IMAGE_LOSSES)
def test_what_the_loss_does_to_both_images_is_no_part_of_the_model(loss, name):
    def build():
        y = name(tf.tanh(filters(image("x"))))
        return IMAGE_LOSSES[loss](y, image("labels")), y

    discovery, outputs, _ = discovered(build)
    assert discovery.chosen == outputs


@with_and_without_gradients
@with_and_without_names
@pytest.mark.parametrize("loss", ["l1", "squared", "huber", "flattened", "masked"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_last_step_into_the_labels_units_is_the_models(ending, loss, name, trains):
    def build():
        y = name(ENDINGS[ending](net(fed("x", 4))))
        return PLAIN_LOSSES[loss](y, fed("labels", 4)), y

    discovery, outputs, _ = discovered(build, trains)
    assert discovery.chosen[:1] == outputs
    assert len(discovery.chosen) <= (1 if name is NAMINGS["named"] else 3)


@with_and_without_names
@pytest.mark.parametrize("case", SETTLED)
def test_the_true_outputs_are_chosen_with_few_others(case, name):
    build, spare = SETTLED[case]
    discovery, outputs, graph = discovered(lambda: build(name))
    assert set(discovery.chosen) >= set(outputs)
    assert len(discovery.chosen) <= len(outputs) + spare
    assert find_inputs(graph, discovery.chosen) == ["x"]


@with_and_without_names
@pytest.mark.parametrize("case", [case for case in SETTLED if case not in ONLY_GRADIENTS_TELL])
def test_without_gradients_the_true_output_is_chosen_or_offered(case, name):
    discovery, outputs, _ = discovered(lambda: SETTLED[case][0](name), trains=False)
    assert outputs[0] in (discovery.chosen or discovery.ranked)


@with_and_without_names
@pytest.mark.parametrize("case", OPEN)
def test_the_true_output_is_offered_where_the_graph_leaves_it_open(case, name):
    discovery, outputs, _ = discovered(lambda: OPEN[case](name))
    assert discovery.doubt and not discovery.chosen
    assert any(outputs[0] in reading for reading in discovery.readings[:2])


def test_a_follower_whose_size_depends_on_the_data_is_offered():
    discovery, outputs, _ = discovered(lambda: suppressed_boxes(NAMINGS["unnamed"]))
    assert discovery.doubt and [list(reading) for reading in discovery.readings] == [["net2/BiasAdd"], outputs]


def test_inputs_that_only_one_reading_needs_settle_the_question():
    discovery, outputs, graph = discovered(lambda: OPEN["contrastive"](NAMINGS["unnamed"]), inputs=["x", "right"])
    assert outputs[0] not in discovery.chosen and find_inputs(graph, discovery.chosen) == ["x", "right"]


def test_an_inference_graph_ends_where_nothing_reads_it():
    with tf.Graph().as_default() as built:
        x = fed("x", 4)
        y = net(x)
        tf.reduce_mean(tf.square(y - x), 1, name="anomaly")
        tf.reduce_sum(y * fed("mask", 4), 1, name="masked")
    assert find_outputs(indexed(built.as_graph_def())).chosen == ["anomaly", "masked"]


def test_a_named_copy_has_the_reason_of_its_value():
    discovery, _, _ = discovered(lambda: OPEN["trained teacher"](NAMINGS["named"]))
    assert discovery.readings[0] == {"output": "a network that the loss trains ends there"}


def test_a_name_alone_moves_nothing():
    def build():
        hidden = tf.identity(net(fed("x", 4), "first"), "output")
        y = net(hidden)
        return entropy(y), y

    discovery, outputs, _ = discovered(build)
    assert discovery.chosen == outputs


def test_a_collection_singles_out_an_inner_tensor():
    def build():
        x = fed("x", 4)
        code = tf.tanh(net(x, "encoder"), "code")
        y = net(code, "decoder")
        return mse(y, x), y

    discovery, outputs, _ = discovered(build, collected=["code", "absent"])
    assert set(discovery.chosen) == {*outputs, "code"}
    assert discovered(build)[0].chosen == outputs
