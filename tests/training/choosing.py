"""Checks that a training graph exports as its separately built inference graph, at once or after a question."""

import tensorflow.compat.v1 as tf

from export_sdk.options.files import make_config
from export_sdk.sources.load import load_model
from export_sdk.training.choices import Question
from export_sdk.training.subgraph import find_subgraph
from export_sdk.training.untrain import untrain
from tests.building import (
    assert_close,
    control_flow,
    exported_result,
    inference_result,
    noise,
    prepared,
    trained_session,
    weight,
)

X = noise(1, 4)
FORMS = ["TF1", "TF2", "frozen"]


def same(x):
    return x


def dense(x, name="block"):
    with tf.variable_scope(tf.get_variable_scope(), reuse=tf.AUTO_REUSE, auxiliary_name_scope=False):
        return x @ weight(f"{name}/w", 4, 4) + weight(f"{name}/b", 4)


def uniform(x):
    return tf.random_uniform(tf.shape(x))


def mask(x, keep):
    return tf.floor(keep + uniform(x))


def normal(x, spread=1.0):
    return tf.random_normal(tf.shape(x), stddev=spread)


def alpha_dropout(x, keep):
    kept, alpha = mask(x, keep), -1.758
    scale = (keep + alpha**2 * keep * (1 - keep)) ** -0.5
    return scale * (x * kept + alpha * (1 - kept)) - scale * alpha * (1 - keep)


def network(middle):
    return lambda x: dense(middle(dense(x, "first")), "last")


def saved(folder, middle, form="TF1"):
    """The network around `middle`: a checkpoint with TensorFlow 1's or 2's conditions, or a frozen graph."""
    folder.mkdir(exist_ok=True)
    with control_flow(2 if form == "TF2" else 1), trained_session(resource=form == "TF2") as finish:
        y = tf.identity(network(middle)(tf.placeholder(tf.float32, (None, 4), "x")), name="y")
        if form != "frozen":
            loss = tf.losses.mean_squared_error(tf.placeholder(tf.float32, (None, 4), "labels"), y)
            tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
            return tf.train.Saver().save(finish(), str(folder / "model"))
        session = finish()
        frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
        (folder / "model.pb").write_bytes(frozen.SerializeToString())
        return str(folder / "model.pb")


def choices_of(path, **options):
    config = make_config(model=path, outputs="y", **options)
    choices = untrain(find_subgraph(load_model(config, None), config), config.batch_norm).choices
    return [choice for choice in choices if choice.kind in ("switch", "noise")]


def questions_of(path, **options):
    return [choice for choice in choices_of(path, **options) if isinstance(choice, Question)]


def assert_exports(path, expected, **options):
    assert not questions_of(path, **options)
    result = prepared(path, outputs="y", **options)
    assert [end.name for end in result.clean.inputs] == ["x"]
    assert_close(exported_result(result, X), inference_result(network(expected), X))
    return result


def assert_asks(path, *expected, **words):
    """There is one question, whose answers give the `expected` in turn once its `words` in capitals are filled in."""
    (question,) = questions_of(path)
    for answer, middle in zip(question.answers, expected, strict=True):
        consts = answer.options["consts"]
        for word, value in words.items():
            consts = [const.replace(word, str(value)) for const in consts]
        assert_exports(path, middle, consts=consts)
    return question
