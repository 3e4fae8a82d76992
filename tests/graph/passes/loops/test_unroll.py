import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk import limits
from export_sdk.graph.loops import has_loop
from export_sdk.runners.source import SourceRunner
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.system import progress
from tests.building import assert_close, checkpoint, const, control_flow, noise, ops_of, prepared, weight

VERSIONS = pytest.mark.parametrize("version", [1, 2])
SHAPE = (1, 5, 4)


def exported(folder, build, version, shape=SHAPE, **options):
    """The clean model, which has given the source's values on samples of several ranges."""
    with control_flow(version):
        path = checkpoint(folder, lambda x: build(x) + weight("offset", 1), shape, resource=True)
    result = prepared(path, outputs="y", **options)
    with TensorFlowRunner(result.clean.graph) as clean, SourceRunner(result.source) as source:
        for seed in range(8):
            feed = {"x": noise(*result.clean.inputs[0].shape, seed=seed) + seed / 4 - 1}
            assert_close(clean.run(feed, ["y"])["y"], source.run(feed, ["y"])["y"])
    return result.clean


def is_plain(model):
    return not any(word in op for op in ops_of(model.graph) for word in ("Enter", "Switch", "Merge", "Tensor"))


def recurrence(x, reverse=False):
    kernel, memory, bias = weight("kernel", 4, 3), weight("memory", 3, 3), weight("bias", 3)

    def step(state, frame):
        return tf.tanh(tf.nn.bias_add(frame @ kernel, bias) + state @ (memory * 0.5))

    start = tf.zeros([x.shape[0], 3])
    return tf.transpose(tf.scan(step, tf.transpose(x, [1, 0, 2]), start, reverse=reverse), [1, 0, 2])


def up_to_length(x):
    """Stops after as many steps as the data says, and leaves the later results unwritten."""
    length = tf.minimum(5, tf.reduce_sum(tf.cast(x[0, :, 0] > 0, tf.int32)))
    results = tf.TensorArray(tf.float32, 5, element_shape=(1, 4))

    def step(at, state, results):
        state = tf.tanh(x[:, at] + state @ const(4, 4))
        return at + 1, state, results.write(at, state)

    steps, state, results = tf.while_loop(lambda at, *_: at < length, step, (0, tf.ones([1, 4]), results))
    return results.stack() + state + tf.cast(steps, tf.float32)


def until_large(x):
    def step(at, value):
        return at + 1, value * 1.3 + 0.1

    return tf.while_loop(lambda at, value: (at < 6) & (tf.reduce_sum(value) < 5), step, (0, x))[1]


def true_again_later(x):
    """The condition fails at one step and holds at the next, which must not count."""
    padded = tf.pad(x[0, :, 0], [[0, 1]])
    return tf.while_loop(lambda at, v: (at < 5) & (padded[at] > 0), lambda at, v: (at + 1, v * 2 + 1), (0, x))[1]


def growing(x):
    def step(at, results):
        return at + 1, results.write(at, x[:, at] * tf.cast(at, tf.float32))

    results = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=(1, 4))
    return tf.while_loop(lambda at, _: at < tf.shape(x)[1], step, (0, results))[1].concat()


def by_turns(x):
    def step(at, value):
        return at + 1, tf.cond(tf.equal(at % 2, 0), lambda: tf.tanh(value), lambda: value * 2)

    return tf.while_loop(lambda at, _: at < 3, step, (0, x))[1]


LOOPS = {
    "forward": recurrence,
    "backward": lambda x: recurrence(x, reverse=True),
    "one turn": lambda x: tf.map_fn(lambda row: tf.nn.softmax(row), x),
    "nested": lambda x: tf.map_fn(lambda row: tf.scan(lambda a, b: a * 0.5 + b, row), x[0]),
    "one after another": lambda x: tf.map_fn(tf.tanh, tf.foldl(lambda a, b: a * b + 1, x[0])),
    "no turn": lambda x: tf.while_loop(lambda at, _: at < 0, lambda at, v: (at + 1, v * 2), (0, x))[1] + 1,
    "growing list": growing,
    "branch on the counter": by_turns,
    "sequence length": up_to_length,
    "early stop": until_large,
    "true again later": true_again_later,
}


@VERSIONS
@pytest.mark.parametrize("kind", LOOPS)
def test_a_bounded_loop_becomes_its_steps(tmp_path, kind, version):
    model = exported(tmp_path, LOOPS[kind], version)
    assert is_plain(model) and not model.why_loops_stay


@VERSIONS
def test_steps_share_the_weights_and_one_product_of_their_inputs(tmp_path, version):
    model = exported(tmp_path, recurrence, version)
    assert sorted(node.value.shape for node in model.graph if node.value is not None and node.value.size > 8) == [
        (3, 3),
        (4, 3),
    ]
    # The first step's state is a constant.
    assert ops_of(model.graph).count("MatMul") == 1 + 4
    assert ops_of(model.graph).count("BiasAdd") == 1


@VERSIONS
def test_the_last_step_alone_needs_no_stack(tmp_path, version):
    model = exported(tmp_path, lambda x: tf.scan(lambda a, b: a * b + 1, x[0])[-1], version)
    assert "Pack" not in ops_of(model.graph)


@VERSIONS
def test_a_baked_batch_changes_in_the_steps_too(tmp_path, version):
    model = exported(tmp_path, recurrence, version, shape=(8, 5, 4))
    assert is_plain(model) and model.outputs[0].shape == (1, 5, 3)


@VERSIONS
def test_a_branch_on_the_data_stays_in_each_step(tmp_path, version):
    def clipped(row):
        return tf.cond(tf.reduce_sum(row) > 0, lambda: tf.sqrt(tf.reduce_sum(row)) + row, lambda: tf.ones([4]))

    model = exported(tmp_path, lambda x: tf.map_fn(clipped, x[0]), version)
    assert not has_loop(model.graph) and ops_of(model.graph).count("Merge") == 5


def unbounded(x):
    return tf.while_loop(
        lambda value: tf.reduce_sum(value) < 50, lambda value: value + 1, [x], return_same_structure=True
    )[0]


def by_a_computed_index(x):
    rows = tf.TensorArray(tf.float32, 5, clear_after_read=False).unstack(x[0])
    return tf.map_fn(lambda row: rows.read(tf.argmax(row, output_type=tf.int32)), x[0])


def lengthening(x):
    def step(at, value):
        return at + 1, tf.concat([value, value], 0)

    shapes = (tf.TensorShape([]), tf.TensorShape([None, 5, 4]))
    return tf.reduce_sum(tf.while_loop(lambda at, v: (at < 2) & (tf.reduce_sum(v) < 1), step, (0, x), shapes)[1], 0)


@VERSIONS
@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (unbounded, "the number of steps depends on the data"),
        (by_a_computed_index, "the index or size"),
        (lengthening, "depends on the number of steps"),
    ],
)
def test_a_loop_that_the_shapes_do_not_settle_stays_with_the_reason(tmp_path, build, reason, version):
    model = exported(tmp_path, build, version)
    assert has_loop(model.graph) and reason in model.why_loops_stay


@pytest.mark.parametrize("build", [recurrence, LOOPS["nested"], by_turns])
def test_too_many_steps_stay_a_loop(tmp_path, monkeypatch, build):
    monkeypatch.setattr(limits, "LOOP_STEPS", 2)
    assert exported(tmp_path, build, 1).why_loops_stay == "the loops take more than 2 steps in all"


def test_a_loop_may_be_kept(tmp_path):
    model = exported(tmp_path, recurrence, 1, loops="keep")
    assert has_loop(model.graph) and not model.why_loops_stay


def test_a_name_from_within_the_loop_is_not_used_again(tmp_path):
    with control_flow(1):
        result = prepared(checkpoint(tmp_path, recurrence, SHAPE), outputs="y")
    kept = [node.name for node in result.clean.graph if node.name in result.source.graph and node.op != "Const"]
    with TensorFlowRunner(result.clean.graph) as clean, SourceRunner(result.source) as source:
        ours, theirs = (runner.run({"x": noise(*SHAPE)}, kept) for runner in (clean, source))
    for name in kept:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)


@VERSIONS
@pytest.mark.parametrize("build", [recurrence, up_to_length])
def test_the_steps_are_counted_and_then_the_passes(tmp_path, monkeypatch, build, version):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN", 0)
    said = []
    exported(tmp_path, build, version, progress=said.append)
    counts = [line.partition(",")[0] for line in said if isinstance(line, progress.Update)]
    assert counts[:4] == [f"Unrolling the steps of a loop: {done} of 5" for done in range(1, 5)]
    assert counts[4].startswith("Passes: 1 of ")
