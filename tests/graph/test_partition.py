"""Splitting a graph around the nodes that stay on the host."""

import numpy as np
import tensorflow.compat.v1 as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from export_sdk.graph.extract import computed_nodes, extract
from export_sdk.graph.partition import partition
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.qualcomm.tiny import tiny, weights


def dense(x, name):
    return tf.matmul(x, weights(4, 4), name=name)


def split_of(model, *hosted, **work):
    counted = {node.name: 100 for node in model.graph if node.op == "MatMul"}
    return partition(model, dict.fromkeys(hosted, "asked"), counted | work)


def places(split):
    return [(stretch.runs_on, set(stretch.nodes)) for stretch in split.stretches]


def test_host_nodes_side_by_side_share_one_part():
    def build(x):
        left, right = dense(x, "a"), dense(tf.nn.relu(dense(x, "b"), "relu"), "c")
        return dense(tf.add(tf.sin(left, "sin"), tf.cos(right, "cos"), "sum"), "d")

    split = split_of(tiny(build, (1, 4)).model, "sin", "cos")
    assert [place for place, _ in places(split)] == ["npu", "host", "npu"]
    assert places(split)[1][1] == {"sin", "cos"} and [stretch.share for stretch in split.stretches] == [0.75, 0, 0.25]


def test_what_only_prepares_a_later_part_goes_there():
    def build(x, state):
        return dense(tf.sin(dense(x, "a"), "sin"), "b") + dense(state, "of_state")

    first, _, last = places(split_of(tiny(build, (1, 4), (1, 4)).model, "sin"))
    assert first[1] == {"a"} and "of_state" in last[1]


def test_slight_work_stays_on_the_host_and_no_work_gives_no_split():
    model = tiny(lambda x: dense(tf.sin(dense(x, "a"), "sin"), "b"), (1, 4)).model
    assert [place for place, _ in places(split_of(model, "sin", a=10**6))] == ["npu", "host"]
    assert split_of(model, "a", "sin", "y0") is None


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans()), min_size=2, max_size=8))
def test_the_parts_in_a_row_are_the_model(steps):
    def build(x):
        tensors = [x]
        for index, (first, second, _) in enumerate(steps):
            left, right = tf.split(tensors[first % len(tensors)], 2, 1, name=f"split{index}")
            tensors.append(tf.tanh(dense(tf.concat([right, left], 1) + tensors[second % len(tensors)], f"d{index}")))
        return tensors[1:]

    case = tiny(build, (1, 4))
    hosted = [f"split{index}" for index, step in enumerate(steps) if step[2]]
    split, values = split_of(case.model, *hosted), dict(case.samples[0])
    assert sorted(name for stretch in split.stretches for name in stretch.nodes) == sorted(computed_nodes(case.model))
    assert set(hosted) <= split.host_nodes
    for stretch in split.stretches:
        part = extract(case.model, stretch.nodes)
        with TensorFlowRunner(part.graph) as runner:
            values |= runner.run({end.name: values[end.name] for end in part.inputs}, [e.name for e in part.outputs])
    for name, wanted in case.expected[0].items():
        np.testing.assert_allclose(values[name], wanted, atol=1e-5)
