"""Small layers, and the tasks that an export finds for a graph of them."""

from dataclasses import replace

import tensorflow.compat.v1 as tf

from export_sdk.feeds.samples import Samples
from export_sdk.graph.shapes.observed import with_observed_shapes
from export_sdk.parity.tasks import find_tasks, tasks_fit
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import const, noise, prepared

ROW, IMAGE = (1, 8), (1, 12, 12, 3)


def dense(x, units=5):
    return tf.matmul(x, const(x.shape[-1], units)) + const(units) / 10


def conv(x, channels=3, seed=1):
    return tf.nn.conv2d(x, const(3, 3, x.shape[-1], channels, seed=seed), 1, "SAME")


def examined(build, shape, labels=None, count=40, random=False):
    """The tasks, values and slices of y0, y1, ... = build(x). `labels` makes them from the outputs of one sample."""
    with tf.Graph().as_default(), tf.Session() as session:
        made = build(tf.placeholder(tf.float32, shape, "x"))
        made = made if isinstance(made, tuple) else (made,)
        names = [tf.identity(output, f"y{index}").op.name for index, output in enumerate(made)]
        result = prepared(None, session, inputs=["x"], outputs=names)
    samples = Samples.of(({"x": noise(*shape, seed=seed)} for seed in range(count)), random)
    with TensorFlowRunner(result.clean.graph) as runner:
        expected = Samples.of(runner.run(feed, names) for feed in samples)
        model = with_observed_shapes(result.clean, expected)
        samples = replace(samples, labels=labels and tuple((int(labels(one)),) for one in expected))
        tasks = find_tasks(model, samples, expected, runner.run, result.model.graph)
    assert tasks_fit(tasks, model.outputs)
    return tasks, expected, model.slices
