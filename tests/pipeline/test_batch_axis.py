import pytest
import tensorflow.compat.v1 as tf

from export_sdk import InputError, export
from tests.asking import asked, commands_in, decision, options_of, prepared_by
from tests.building import (
    assert_close,
    batch_norm,
    checkpoint,
    exported_result,
    inference_result,
    noise,
    old_dropout,
    prepared,
    weight,
)

STEPS = noise(10, 4)


def dense(x):
    return tf.tanh(x @ weight("w", 4, 5))


def attention(x):
    return tf.nn.softmax(tf.matmul(dense(x), dense_again(x), transpose_b=True)) @ x


def dense_again(x):
    return x @ weight("v", 4, 5)


def with_global_feature(x):
    features = dense(x)
    return features * tf.reduce_max(features, 0, keepdims=True)


NO_BATCH = {
    "causal": lambda x: tf.cumsum(dense(x)),
    "looks ahead": lambda x: tf.cumsum(dense(x), reverse=True),
    "differences": lambda x: dense(x - tf.pad(x, [[1, 0], [0, 0]])[:-1]),
    "pooled points": lambda x: tf.reduce_max(dense(x), 0, keepdims=True),
    "points with a global feature": with_global_feature,
    "attention": attention,
    "positions": lambda x: dense(x + weight("positions", 10, 4)),
    "softmax over the steps": lambda x: tf.nn.softmax(dense(x), axis=0),
    "a weak memory": lambda x: (lambda y: y + 0.002 * tf.cumsum(y))(dense(x)),
    "classes of a causal model": lambda x: tf.argmax(tf.cumsum(dense(x)) + weight("b", 5) * 100, 1),
}


@pytest.mark.parametrize("kind", NO_BATCH)
def test_an_axis_that_is_no_batch_keeps_its_size(tmp_path, kind):
    result = prepared(checkpoint(tmp_path, NO_BATCH[kind], STEPS.shape), outputs="y")
    assert result.clean.inputs[0].shape == STEPS.shape
    assert decision(result, "batch_axis").chosen == "10"
    assert_close(exported_result(result, STEPS), inference_result(NO_BATCH[kind], STEPS))


@pytest.mark.parametrize("kind", ["causal", "pooled points", "attention", "positions"])
def test_an_open_axis_that_is_no_batch_is_asked_about(tmp_path, kind):
    sized, single, *_ = commands_in(asked(checkpoint(tmp_path, NO_BATCH[kind], (None, 4)), outputs="y"))
    result = prepared_by(sized.replace("SIZE", "10"))
    assert_close(exported_result(result, STEPS), inference_result(NO_BATCH[kind], STEPS))
    assert prepared_by(single).clean.inputs[0].shape == (1, 4)


BATCHED = {
    "plain": dense,
    "batch last": lambda x: tf.transpose(dense(x)),
    "merged with a later axis": lambda x: tf.reshape(dense(x), [-1]),
    "classes": lambda x: tf.argmax(dense(x), 1),
    "only the first row": lambda x: dense(x[:1]),
}


@pytest.mark.parametrize("rows", [10, None])
@pytest.mark.parametrize("kind", BATCHED)
def test_a_batch_becomes_one(tmp_path, kind, rows):
    result = prepared(checkpoint(tmp_path, BATCHED[kind], (rows, 4)), outputs="y")
    assert "in runs of the source" in decision(result, "batch_axis").evidence
    assert_close(exported_result(result, STEPS[:1]), inference_result(BATCHED[kind], STEPS[:1]))


@pytest.mark.parametrize(("rows", "exported"), [(10, 10), (None, 1)])
def test_a_baked_batch_stays_where_its_results_come_in_turns(tmp_path, rows, exported):
    def build(x):
        return tf.reshape(tf.transpose(dense(x)), [-1])

    result = prepared(checkpoint(tmp_path, build, (rows, 4)), outputs="y")
    assert_close(exported_result(result, STEPS[:exported]), inference_result(build, STEPS[:exported]))


@pytest.mark.parametrize(("axis", "shape"), [(0, (5, 2, 4)), (1, (1, 2, 4))], ids=["time first", "batch first"])
def test_the_command_for_an_open_second_axis_leaves_the_first_to_the_runs(tmp_path, axis, shape):
    path = checkpoint(tmp_path, lambda x: tf.cumsum(x * weight("w", 4), axis), (5, None, 4))
    with pytest.raises(InputError, match="every size") as raised:
        prepared(path, outputs="y")
    command = raised.value.fix.partition(": ")[2].replace("SIZE", "2")
    assert prepared_by(command).clean.inputs[0].shape == shape


def test_runs_that_show_nothing_change_no_axis(tmp_path):
    path = checkpoint(tmp_path, lambda x: tf.cumsum(dense(tf.nn.relu(x - 5))), STEPS.shape)
    assert prepared(path, outputs="y").clean.inputs[0].shape == STEPS.shape


def test_pictures_that_share_only_their_range_export_one_by_one(tmp_path):
    path = checkpoint(tmp_path, lambda x: x * weight("w", 3) / tf.reduce_max(x), (None, 4, 4, 3))
    assert prepared(path, outputs="y").clean.inputs[0].shape == (1, 4, 4, 3)


def test_frames_that_are_averaged_are_asked_about(tmp_path):
    path = checkpoint(tmp_path, lambda x: tf.reduce_mean(x * weight("w", 3), [0, 1, 2]), (None, 4, 4, 3))
    assert "x:0:SIZE,4,4,3" in str(asked(path, outputs="y"))


def centred(x):
    y = dense(x)
    return y - tf.reduce_mean(y, 0)


def test_a_mean_over_the_rows_may_be_left_from_training(tmp_path):
    path = checkpoint(tmp_path, lambda x: old_dropout(centred(x), 0.5), STEPS.shape)
    shared, built = commands_in(asked(path, outputs="y"))
    assert_close(exported_result(prepared_by(shared), STEPS), inference_result(centred, STEPS))
    assert export(**options_of(shared) | {"out_dir": tmp_path / "shared", "dlc": False}).passed

    (tmp_path / "net.py").write_text(
        "import tensorflow.compat.v1 as tf\ndef build(x):\n    return tf.tanh(x @ tf.get_variable('w', [4, 5]))\n"
    )
    result = prepared_by(built.replace("FILE.py:FUNCTION", f"{tmp_path}/net.py:build"))
    assert_close(exported_result(result, STEPS[:1]), inference_result(dense, STEPS[:1]))


def test_one_sample_of_an_open_batch_passes_with_the_pasted_answer(tmp_path):
    path = checkpoint(tmp_path, lambda x: old_dropout(with_global_feature(x), 0.5))
    _, single = commands_in(asked(path, outputs="y", dlc=False, out_dir=tmp_path / "bundle"))
    assert export(**options_of(single)).passed


def test_no_answer_undoes_the_move_to_moving_statistics(tmp_path):
    path = checkpoint(tmp_path, lambda x: batch_norm(centred(x), "bn", True, fused=False), STEPS.shape)
    (built,) = commands_in(asked(path, outputs="y"))
    assert "--builder" in built


@pytest.mark.parametrize("inputs", [(), "x:10,4"])
def test_rows_that_belong_together_do_not_fail_the_proofs(tmp_path, inputs):
    path = checkpoint(tmp_path, lambda x: old_dropout(with_global_feature(x), 0.5), (10 if not inputs else None, 4))
    result = export(path, inputs=inputs, outputs="y", dlc=False, out_dir=tmp_path / "bundle")
    assert result.passed
    assert "no batch" in next(one.reason for one in result.manifest.checks if one.name == "batch_independent")
