"""Tasks whose output is not simply what meets the label: each exports as its author meant, or asks once."""

from functools import partial

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.runners.source import SourceRunner
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.asking import asked, commands_in, prepared_by
from tests.building import assert_close, inference_result, noise, prepared, trained_session
from tests.graph.discovery.training_graphs import dense, entropy, fed, mse, net
from tests.training import task_graphs as graphs
from tests.training.task_graphs import TASKS, minimize


def saved(folder, train):
    with trained_session() as finish:
        train()
        return tf.train.Saver().save(finish(), str(folder / "model"))


def assert_has_output(result, meant):
    """The model has one input, every output has a row for each sample, and one of them is what was meant."""
    [source], names = result.clean.inputs, [end.name for end in result.clean.outputs]
    sample = noise(*source.shape)
    with TensorFlowRunner(result.clean.graph) as clean, SourceRunner(result.source) as reference:
        values, references = (runner.run({source.name: sample}, names) for runner in (clean, reference))
    for name in names:
        assert len(values[name]) == len(sample)
        assert_close(values[name], references[name])
    expected = inference_result(meant, sample)
    assert any(one.shape == expected.shape and np.allclose(one, expected, atol=1e-5) for one in values.values())


def subjects(result):
    return [decision.subject for decision in result.decisions]


@pytest.mark.parametrize("case", TASKS)
def test_the_export_or_its_first_answer_equals_the_inference_function(tmp_path, case):
    task = TASKS[case]
    path = saved(tmp_path, task.train)
    assert_has_output(prepared_by(commands_in(asked(path))[0]) if task.asks else prepared(path), task.meant)


def test_an_action_is_also_offered_without_the_scale_that_may_be_the_critics(tmp_path):
    path = saved(tmp_path, partial(graphs.critic_on_the_actor, graphs.scaling_critic))
    assert_has_output(prepared_by(commands_in(asked(path))[1]), graphs.policy)


def test_a_decoder_that_reads_the_label_is_offered_too(tmp_path):
    result = prepared_by(commands_in(asked(saved(tmp_path, graphs.decoder_of_logits)))[1])
    assert [end.name for end in result.clean.inputs] == ["x", "labels"]


def test_a_condition_that_is_no_target_is_an_input(tmp_path):
    def train():
        x = fed("x", 4)
        minimize(mse(net(tf.concat([net(x), fed("condition", 2)], 1), "decoder"), x))

    assert [end.name for end in prepared(saved(tmp_path, train)).clean.inputs] == ["x", "condition"]


@pytest.mark.parametrize("options", [{"inputs": "x:3,4"}, {"outputs": "net2_1/BiasAdd"}, {"inputs": "split:1:1,4"}])
def test_one_tower_is_exported_when_some_endpoints_are_named(tmp_path, options):
    result = prepared(saved(tmp_path, TASKS["split, None rows, own_losses"].train), **options)
    is_cut_at_the_shard = "split" in options.get("inputs", "")
    assert_has_output(result, net if is_cut_at_the_shard else graphs.plain_tower)
    assert ("towers" in subjects(result)) != is_cut_at_the_shard


def test_named_outputs_of_every_tower_stay_parts_of_the_batch(tmp_path):
    path = saved(tmp_path, TASKS["split, 8 rows, own_losses"].train)
    result = prepared(path, inputs="x:8,4", outputs=["net2/BiasAdd", "net2_1/BiasAdd"])
    assert [end.shape for end in result.clean.outputs] == [(4, 4), (4, 4)]


def steps_in_time():
    state = tf.zeros([1, 4])
    for step in tf.split(tf.placeholder(tf.float32, [3, 4], "x"), 3):
        state = tf.tanh(dense(step, "input") + dense(state, "state"))
        logits = dense(state, "output")
    minimize(entropy(logits))


def pairs_in_halves():
    left, right = map(net, tf.split(tf.placeholder(tf.float32, [2, 4], "x"), 2))
    minimize(entropy(dense(tf.abs(left - right), "output")))


def different_networks():
    first, second = tf.split(tf.placeholder(tf.float32, [2, 4], "x"), 2)
    minimize(entropy(tf.concat([net(first, "first"), net(second, "second")], 0)))


@pytest.mark.parametrize(("train", "rows"), [(steps_in_time, 3), (pairs_in_halves, 2), (different_networks, 2)])
def test_parts_of_an_input_that_are_no_equal_towers_stay(tmp_path, train, rows):
    result = prepared(saved(tmp_path, train), inputs=f"x:{rows},4")
    assert "towers" not in subjects(result)
    assert [end.shape for end in result.clean.inputs] == [(rows, 4)]
