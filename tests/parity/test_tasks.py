"""The kind of an output, from its graph and its values."""

import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from export_sdk.parity.tasks import tasks_fit
from export_sdk.records import Endpoint, Task
from tests.building import const
from tests.parity.examining import IMAGE, ROW, conv, dense, examined


def tasks_of(build, shape, labels=None):
    return examined(build, shape, labels)[0]


def picture(x):
    return 128 + 8 * conv(tf.tanh(conv(x)))


def trained_logits(x):
    logits = conv(x, 4)
    tf.nn.softmax(logits)
    return logits


def spelled_softmax(x):
    powers = tf.exp(dense(x))
    return powers / tf.reduce_sum(powers, 1, keepdims=True)


KINDS = {
    "softmax": (lambda x: tf.nn.softmax(dense(x)), ROW, "probabilities"),
    "spelled softmax": (spelled_softmax, ROW, "probabilities"),
    "softmax of each pixel": (lambda x: tf.transpose(tf.nn.softmax(conv(x)), [0, 3, 1, 2]), IMAGE, "probabilities"),
    "attention": (lambda x: tf.nn.softmax(dense(x, 8)) * x, ROW, "values"),
    "log softmax": (lambda x: tf.nn.log_softmax(dense(x)), ROW, "scores"),
    "read by a softmax": (trained_logits, IMAGE, "scores"),
    "linear layer": (lambda x: dense(x) - 20, ROW, "linear"),
    "values of actions": (lambda x: tf.matmul(x, 1 + const(8, 5) / 100), ROW, "linear"),
    "value and advantages": (lambda x: dense(tf.tanh(dense(x)), 1) + dense(tf.tanh(dense(x))), ROW, "linear"),
    "distances": (lambda x: -tf.norm(dense(x)[:, None] - const(6, 5), axis=-1), ROW, "linear"),
    "scores of each pixel": (lambda x: conv(x) + 100, IMAGE, "linear"),
    "resized scores": (lambda x: tf.image.resize_bilinear(conv(x, 5), (24, 24)), IMAGE, "linear"),
    "forecast": (lambda x: dense(x, 1) * tf.linspace(1.0, 1.1, 12), ROW, "values"),
    "grey picture, channels first": (lambda x: tf.transpose(conv(x, 1), [0, 3, 1, 2]), IMAGE, "values"),
    "sigmoid": (lambda x: tf.sigmoid(dense(x)), ROW, "values"),
    "picture": (picture, IMAGE, "values"),
    "picture of bytes": (lambda x: tf.cast(255 * tf.sigmoid(conv(x)), tf.uint8), IMAGE, "values"),
    "class": (lambda x: tf.argmax(dense(x), 1), ROW, "discrete"),
    "class as float": (lambda x: tf.cast(tf.argmax(dense(x), 1), tf.float32) + 100, ROW, "discrete"),
    "classes as bytes": (lambda x: tf.cast(tf.argmax(conv(x, 40), 3), tf.uint8), IMAGE, "discrete"),
    "mask": (lambda x: conv(x) > 0, IMAGE, "discrete"),
    "mask as float": (lambda x: 255 * tf.cast(conv(x) > 0, tf.float32), IMAGE, "discrete"),
    "rounded mask": (lambda x: tf.round(tf.sigmoid(conv(x))), IMAGE, "discrete"),
    "masked values": (lambda x: x * tf.cast(conv(x) > 0, tf.float32), IMAGE, "values"),
    "area of a mask": (lambda x: tf.reduce_mean(tf.cast(conv(x) > 0, tf.float32), [1, 2]), IMAGE, "values"),
    "residual": (lambda x: x - conv(x) / 100, IMAGE, "residual"),
    "clipped residual": (lambda x: 255 * tf.clip_by_value(x / 2 + conv(x) / 100, 0, 1), IMAGE, "residual"),
    "two residuals": (lambda x: x + conv(x) / 100 + conv(x, seed=2) / 100, IMAGE, "residual"),
    "resized residual": (
        lambda x: tf.image.resize_bilinear(x, (24, 24)) + tf.depth_to_space(conv(x, 12), 2) / 100,
        IMAGE,
        "residual",
    ),
    "inner skip": (lambda x: conv(x + conv(x), 1), IMAGE, "values"),
    "sum of layers": (lambda x: conv(x, 1) + conv(x, 1, seed=2), IMAGE, "values"),
    "small block among layers": (lambda x: conv(tf.nn.relu(conv(x + conv(x) / 100)), 1), IMAGE, "values"),
}


@pytest.mark.parametrize(("build", "shape", "kind"), KINDS.values(), ids=KINDS)
def test_the_kind_follows_from_the_graph(build, shape, kind):
    assert tasks_of(build, shape)["y0"].kind == kind


def test_a_residuals_size_is_that_of_what_is_added():
    task = tasks_of(lambda x: 10 * (x + tf.sign(conv(x)) / 100), IMAGE)["y0"]
    assert task.spread == pytest.approx(0.1, rel=1e-3)


def test_a_mask_of_floats_is_equal_within_its_own_step():
    assert 100 < tasks_of(KINDS["mask as float"][0], IMAGE)["y0"].near < 255 / 2


def test_a_class_beside_its_score_is_a_discrete_slice():
    def build(x):
        best = tf.cast(tf.argmax(dense(x), 1), tf.float32)
        return tf.concat([tf.reshape(best, [1, 1], "best"), tf.reduce_max(dense(x), 1, keepdims=True)], 1)

    kinds = {name: task.kind for name, task in tasks_of(build, ROW).items()}
    assert kinds == {"y0": "values", "best": "discrete", "Max": "values"}


def candidates(x):
    corners = tf.reshape(tf.sigmoid(dense(x, 40)), [20, 2])
    return tf.concat([corners, corners + 0.2], 1), tf.reshape(tf.sigmoid(dense(x, 20)), [20])


def suppressed(x):
    boxes, scores = candidates(x)
    kept = tf.image.non_max_suppression(boxes, scores, 6, score_threshold=0.5)
    return tuple(tf.gather(values, kept) for values in (scores, boxes, tf.range(20.0) % 3))


def layouts(tasks):
    parts = [task.detections for task in tasks.values()]
    return [(part.axis, part.box, part.score, part.classes) for part in parts]


def test_the_outputs_of_a_suppression_are_one_list():
    tasks = dict(sorted(tasks_of(suppressed, ROW).items()))
    assert layouts(tasks) == [(0, None, 0, ()), (0, 0, None, ()), (0, None, None, (0,))]
    assert {(task.detections.threshold, task.detections.limit) for task in tasks.values()} == {(0.5, 6)}


def test_a_table_of_detections_is_taken_apart():
    def build(x):
        scores, boxes, classes = suppressed(x)
        return tf.concat([classes[:, None], scores[:, None], boxes], 1)

    assert layouts(tasks_of(build, ROW)) == [(0, 2, 1, (0,))]


def test_a_single_class_of_zeros_is_not_taken_for_the_scores():
    def build(x):
        boxes, scores = candidates(x)
        found = tf.image.combined_non_max_suppression(boxes[None, :, None], scores[None, :, None], 5, 5)
        return found.nmsed_boxes, found.nmsed_classes, found.nmsed_scores, found.valid_detections

    tasks = tasks_of(build, ROW)
    assert layouts(tasks)[:3] == [(1, 0, None, ()), (1, None, None, (0,)), (1, None, 0, ())]
    assert tasks["y3"].kind == "count"


def two_heads(x):
    return tf.sigmoid(dense(x, 4)), tf.sigmoid(dense(x))


def test_the_labels_choose_the_classifier_and_make_it_scores():
    tasks = tasks_of(two_heads, ROW, lambda outputs: outputs["y1"].argmax())
    assert [(task.kind, task.labelled) for task in tasks.values()] == [("values", False), ("scores", True)]


def test_labels_may_describe_the_classes_themselves():
    assert tasks_of(lambda x: tf.argmax(dense(x), 1), ROW, lambda outputs: outputs["y0"][0])["y0"].labelled


@pytest.mark.parametrize(
    ("labels", "fix"),
    [
        (lambda outputs: (outputs["y1"].argmax() + 1) % 5, "Subtract 1 from every label, with 0 becoming 4"),
        (lambda outputs: (outputs["y1"].argmax() - 1) % 5, "Add 1 to every label"),
        (lambda outputs: int(outputs["y1"].sum() * 1e5) % 5, "in the samples' order"),
    ],
)
def test_labels_that_the_source_gets_right_by_chance_are_refused(labels, fix):
    with pytest.raises(InputError, match="The labels prove nothing") as refusal:
        tasks_of(two_heads, ROW, labels)
    assert fix in refusal.value.fix


def test_a_stored_task_must_fit_its_output():
    assert not tasks_fit({"y": Task("scores", axis=2)}, [Endpoint("y", "y", (1, 5), "float32")])
