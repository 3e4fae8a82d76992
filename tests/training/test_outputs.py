"""The choice of outputs as users meet it: decisions, questions, and the values that each answer exports."""

import pytest
import tensorflow.compat.v1 as tf

from export_sdk.options.files import make_config
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.sources.load import load_model
from export_sdk.training.choices import GIVEN, Question
from export_sdk.training.subgraph import find_subgraph, likely_subgraph
from tests.building import assert_close, inference_result, noise, prepared, trained_session
from tests.graph.discovery import training_graphs as graphs
from tests.graph.discovery.training_graphs import OPEN, SETTLED, fed, net

# What each model's author would build for inference.
MEANT = {
    "negative distance": lambda x: -graphs.distances(x),
    "temperature": net,
    "unread units": lambda x: net(x) * 10 + 3,
    "cropped to the label": graphs.filters,
    "unread residual": lambda x: x - graphs.filters(x),
    "measured residual": lambda x: x - graphs.filters(x),
    "fixed teacher, soft targets": lambda x: net(x, "student"),
    "towers": lambda x: net(x, between=lambda hidden: hidden * 0.5),
    "towers with a validation loss": net,
    "towers with batch norm": lambda x: net(x, between=graphs.normed(False)),
    "pix2pix": lambda x: tf.tanh(graphs.filters(x)),
    "triplets": lambda x: tf.nn.l2_normalize(net(x), 1),
}
FIRST_ANSWERS = {
    "trained teacher": lambda x: net(x, "student"),
    "gan": lambda x: tf.tanh(net(x, "generator")),
    "gan that draws its noise": lambda x: tf.tanh(net(x, "generator")),
    "gan with fed labels": lambda x: tf.tanh(net(x, "generator")),
    "contrastive": net,
}


def saved(folder, build):
    with trained_session() as finish:
        loss = build(lambda tensor: tensor)[0]
        tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(loss))
        return tf.train.Saver().save(finish(), str(folder / "model"))


def choice_of(path, find=find_subgraph, **options):
    config = make_config(model=path, **options)
    [choice] = find(load_model(config, None), config).endpoints.choices
    return choice


def assert_first_output_is(result, meant):
    [source], output = result.clean.inputs, result.clean.outputs[0].name
    sample = noise(*source.shape)
    with TensorFlowRunner(result.clean.graph) as runner:
        assert_close(runner.run({source.name: sample}, [output])[output], inference_result(meant, sample))


@pytest.mark.parametrize("case", MEANT)
def test_the_first_output_equals_a_separately_built_inference_graph(tmp_path, case):
    assert_first_output_is(prepared(saved(tmp_path, SETTLED[case][0])), MEANT[case])


@pytest.mark.parametrize("case", OPEN)
def test_every_answer_exports_and_is_not_asked_again(tmp_path, case):
    path = saved(tmp_path, OPEN[case])
    question = choice_of(path)
    assert isinstance(question, Question) and choice_of(path, likely_subgraph) == question
    # Whether the rows of a batch may be compared is a question of its own.
    sized = {"inputs": "x:2,4"} if case == "pairs in a batch" else {}
    results = [prepared(path, **sized, **answer.options) for answer in question.answers]
    for answer, result in zip(question.answers, results, strict=True):
        assert tuple(end.source for end in result.clean.outputs) == answer.options["outputs"]
        assert [one.evidence for one in result.decisions if one.kind == "outputs"] == [GIVEN]
    if case in FIRST_ANSWERS:
        assert_first_output_is(results[0], FIRST_ANSWERS[case])


def test_a_decision_gives_its_evidence_and_what_was_passed_over(tmp_path):
    decision = choice_of(saved(tmp_path, SETTLED["towers"][0]))
    assert (decision.kind, decision.option) == ("outputs", "--output")
    assert decision.chosen == "net2_1/BiasAdd:0" and "net2/BiasAdd:0" in decision.alternatives
    assert "without dropout" in decision.evidence and "2 of the 2 layers" in decision.evidence


def test_a_keras_models_own_outputs_are_evidence():
    import keras

    config = make_config(model=None)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, name="scores")])
    [decision] = find_subgraph(load_model(config, model), config).endpoints.choices
    assert decision.chosen == "scores" and decision.evidence.startswith("declared in")


def test_an_answer_names_the_inputs_whose_sizes_are_open(tmp_path):
    def build(name):
        fake = graphs.filters(fed("x", None, None, 3))
        return [tf.subtract(*(tf.reduce_mean(graphs.conv(one, "critic")) for one in (fake, graphs.image("real"))))]

    assert choice_of(saved(tmp_path, build)).answers[0].options["inputs"] == ("x:0:1,HEIGHT,WIDTH,3",)


def test_a_named_input_chooses_its_network(tmp_path):
    def build(name):
        return [sum(graphs.entropy(net(fed(one, 4), one)) for one in ("p", "q"))]

    path = saved(tmp_path, build)
    assert isinstance(choice_of(path), Question)
    assert choice_of(path, inputs="q").chosen == "q2/BiasAdd:0"


def test_a_small_collection_is_read_from_the_checkpoint(tmp_path):
    def build(name):
        x = fed("x", 4)
        code = net(x, "encoder")
        tf.add_to_collection("code", code)
        return [graphs.mse(net(code, "decoder"), x)]

    assert choice_of(saved(tmp_path, build)).chosen == "decoder2/BiasAdd:0, encoder2/BiasAdd:0"
