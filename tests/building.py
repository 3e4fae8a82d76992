"""Small TensorFlow graphs, and the checks that tests of passes and sources share."""

from contextlib import contextmanager

import numpy as np
import tensorflow.compat.v1 as tf
from tensorboard.compat.proto.graph_pb2 import GraphDef

from export_sdk.graph import protos
from export_sdk.graph.passes.order import Cleaner
from export_sdk.options.files import make_config
from export_sdk.pipeline.prepare import prepare_model
from export_sdk.records import silent
from export_sdk.runners.source import SourceRunner
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.sources.load import load_model


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def const(*shape, seed=1):
    return tf.constant(noise(*shape, seed=seed))


def indexed(graph_def):
    return protos.from_proto(GraphDef.FromString(graph_def.SerializeToString()))


def graph_of(build, shape):
    """The graph of y = build(x)."""
    with tf.Graph().as_default() as graph:
        tf.identity(build(tf.placeholder(tf.float32, shape, "x")), name="y")
    return indexed(graph.as_graph_def())


def run(graph, x, fetch="y"):
    with TensorFlowRunner(graph) as runner:
        return runner.run({"x": x}, [fetch])[fetch]


def ops_of(graph):
    return [node.op for node in graph if node.op not in ("Const", "Placeholder")]


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def cleaned(build, shape, expected=None):
    """Run all passes on y = build(x), and check that the interface, the numbers and the kept names survive."""
    graph, x = graph_of(build, shape).pruned(["y"]), noise(*shape)
    cleaner = Cleaner(graph, ["y"])
    cleaner.fix_batch(shape[0], ["x"], shape[0])
    cleaner.run_passes()
    assert cleaner.graph["x"].attr("shape") == tuple(shape)
    assert_close(run(cleaner.graph, x), run(graph, x) if expected is None else expected(x))
    if expected is None:
        kept = [node.name for node in cleaner.graph if node.name in graph and node.op != "Const"]
        with TensorFlowRunner(graph) as before, TensorFlowRunner(cleaner.graph) as after:
            for old, new in zip(*(side.run({"x": x}, kept).values() for side in (before, after)), strict=True):
                assert_close(new, old)
    return cleaner


def fired(cleaner):
    return {change.name for change in cleaner.changes}


def weight(name, *shape, **options):
    """A variable that starts at zero, so that only a restore gives it its value."""
    return tf.get_variable(name, shape, initializer=tf.zeros_initializer(), **options)


@contextmanager
def trained_session(resource=False):
    """Yields `finish`, which gives each float variable a value that follows from its name, and returns the session."""
    with tf.Graph().as_default(), tf.variable_scope("", use_resource=resource), tf.Session() as session:

        def finish(untouched=()):
            session.run(tf.global_variables_initializer())
            for variable in tf.global_variables():
                if variable.dtype.base_dtype == tf.float32 and variable.shape.rank and variable not in untouched:
                    value = noise(*variable.shape, seed=sum(variable.op.name.encode()))
                    variable.load(value + 1.5 * ("variance" in variable.name), session)
            return session

        yield finish


def checkpoint(folder, build, shape=(None, 4), resource=False, **saver_options):
    """Save y = build(x), and return the prefix."""
    with trained_session(resource) as finish:
        tf.identity(build(tf.placeholder(tf.float32, shape, "x")), name="y")
        folder.mkdir(exist_ok=True)
        return tf.train.Saver(**saver_options).save(finish(), str(folder / "model.ckpt"))


def inference_result(build, x):
    """What a separately built graph gives with the values of `trained_session`."""
    with trained_session() as finish:
        y = build(tf.constant(x))
        return finish().run(y)


def prepared(model, live=None, progress=silent, **options):
    config = make_config(model=model, **options)
    return prepare_model(load_model(config, live), config, progress)


def exported_result(result, x):
    """The clean graph's first output, after checking it against the reference."""
    feed, name = {result.clean.inputs[0].name: x}, result.clean.outputs[0].name
    with TensorFlowRunner(result.clean.graph) as clean, SourceRunner(result.source) as source:
        value = clean.run(feed, [name])[name]
        assert_close(value, source.run(feed, [name])[name])
    return value


def moving_pair(name, channels):
    return [
        tf.get_variable(f"{name}/{part}", [channels], initializer=initializer, trainable=False)
        for part, initializer in (("mean", tf.zeros_initializer()), ("variance", tf.ones_initializer()))
    ]


def batch_norm(x, name, training, fused=True, in_place=False):
    """Batch norm as TensorFlow 1's layers built it; `training` is a bool or a tensor."""
    channels = x.shape[-1]
    scale, offset, moving = (
        weight(f"{name}/scale", channels),
        weight(f"{name}/offset", channels),
        moving_pair(name, channels),
    )

    def train():
        if fused:
            y, *statistics = tf.nn.fused_batch_norm(x, scale, offset, epsilon=1e-3)
        else:
            statistics = tf.nn.moments(x, list(range(x.shape.rank - 1)))
            y = tf.nn.batch_normalization(x, *statistics, offset, scale, 1e-3)
        updates = [tf.assign_sub(old, (old - new) * 0.1) for old, new in zip(moving, statistics, strict=True)]
        with tf.control_dependencies(updates if in_place else []):
            return tf.identity(y)

    def infer():
        return tf.nn.batch_normalization(x, *moving, offset, scale, 1e-3)

    return (train if training else infer)() if isinstance(training, bool) else tf.cond(training, train, infer)


def old_dropout(x, keep):
    return x / keep * tf.floor(keep + tf.random_uniform(tf.shape(x)))


@contextmanager
def control_flow(version):
    was_v2 = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if version == 2 else tf.disable_control_flow_v2)()
    try:
        yield
    finally:
        (tf.enable_control_flow_v2 if was_v2 else tf.disable_control_flow_v2)()
