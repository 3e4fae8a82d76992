from dataclasses import replace

import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from export_sdk.options.files import make_config
from export_sdk.pipeline.questions import settle_questions
from export_sdk.sources.load import load_model
from export_sdk.training.choices import Answer, Question
from export_sdk.training.subgraph import find_subgraph
from tests.asking import commands_in, options_of, prepared_by
from tests.building import checkpoint, weight


def about(name, *values):
    answers = tuple(Answer(f"It is {value}", {"consts": (f"{name}:0={value}",)}) for value in values)
    return Question("switch", repr(name), "It could be either.", answers)


def settle(folder, build, *questions, shape=(None, 4), **options):
    def network(x):
        gains = (tf.placeholder_with_default(1.0, [], name) for name in ("first", "second"))
        return build(x * weight("w", 4), *gains)

    config = make_config(model=checkpoint(folder, network, shape), outputs="y", **options)
    return settle_questions(questions, find_subgraph(load_model(config), config), config)


def refusal(*arguments, **options):
    with pytest.raises(InputError) as raised:
        settle(*arguments, **options)
    return raised.value


def test_answers_that_give_the_same_outputs_need_no_question(tmp_path):
    (decision,) = settle(tmp_path, lambda x, first, _: x * first**2, about("first", 1, -1))
    assert (decision.chosen, decision.alternatives, decision.option) == ("It is 1", ("It is -1",), "--const")
    assert "same outputs" in decision.evidence


def test_a_question_says_how_far_the_answers_lie_apart(tmp_path):
    assert "by up to 75% of" in str(refusal(tmp_path, lambda x, first, _: x * first, about("first", 1, 0.25)))


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda x, first, _: tf.clip_by_value(x, -5 * first, 5 * first), id="only on large values"),
        pytest.param(lambda x, first, _: tf.nn.relu(x - 1e9) * first, id="never on random samples"),
    ],
)
def test_answers_that_only_seem_alike_are_asked_about(tmp_path, build):
    assert len(commands_in(refusal(tmp_path, build, about("first", 1, 2)))) == 2


def test_one_question_covers_every_open_choice(tmp_path):
    error = refusal(tmp_path, lambda x, first, second: x * first + second, about("first", 1, 2), about("second", 3, 4))
    pins = [prepared_by(command).pins for command in commands_in(error)]
    assert [(one["first:0"], one["second:0"]) for one in pins] == [(1, 3), (2, 3), (1, 3), (1, 4)]
    assert "2 choices" in error.cause


def test_a_command_keeps_every_option_of_the_users(tmp_path):
    given = {"mean": "-1,2,3", "scale": "1/255", "dlc": False, "trust_code": True, "out_dir": tmp_path / "it's here"}
    given |= {"batch_norm": "moving", "sdk": "2.50", "inputs": "x:4"}
    command = commands_in(refusal(tmp_path, lambda x, first, _: x * first, about("first", 1, 2), **given))[0]
    pasted = make_config(**options_of(command))
    assert replace(pasted, model=None, outputs=(), consts=()) == make_config(**given)
    assert "--batch-norm moving" in command


def test_an_answer_that_names_one_input_names_all(tmp_path):
    question = Question("noise", "'first'", "", (Answer("Fed", {"inputs": ("first:0",)}), *about("first", 2).answers))
    fed, _ = commands_in(refusal(tmp_path, lambda x, first, _: x * first, question))
    assert {end.source for end in prepared_by(fed).clean.inputs} == {"x:0", "first:0"}


def test_sizes_that_the_graph_lacks_are_asked_for_in_the_same_question(tmp_path):
    error = refusal(tmp_path, lambda x, first, _: x * first, about("first", 1, 2), shape=(None, None, 4))
    shapes = [prepared_by(command.replace("SIZE", "7")).clean.inputs[0].shape for command in commands_in(error)]
    assert shapes == [(1, 7, 4), (1, 7, 4)]


def test_a_value_that_only_the_user_knows_stays_in_capitals(tmp_path):
    error = refusal(tmp_path, lambda x, first, _: x * first, about("first", "GAIN", 1))
    assert prepared_by(commands_in(error)[0].replace("GAIN", "0.5")).pins["first:0"] == 0.5


def with_poisson_noise(x, first, _):
    return tf.cond(first > 0, lambda: x, lambda: tf.random.poisson(tf.abs(x), []))


def test_an_answer_that_leads_nowhere_gets_its_reason_and_no_command(tmp_path):
    error = refusal(tmp_path, with_poisson_noise, about("first", 1, 0))
    assert len(commands_in(error)) == 1
    assert "Random numbers remain" in str(error)


def test_a_fault_that_every_answer_has_comes_first(tmp_path):
    assert refusal(tmp_path, with_poisson_noise, about("first", 0, -1)).cause.startswith("Random numbers remain")
