from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from export_sdk.errors import InputError
from export_sdk.sources.checkpoint.reader import Checkpoint
from tests.building import (
    assert_close,
    checkpoint,
    exported_result,
    inference_result,
    noise,
    prepared,
    trained_session,
    weight,
)

X = noise(1, 4)


def dense(x, partitioner=None):
    return tf.tanh(x @ tf.convert_to_tensor(weight("w", 4, 3, partitioner=partitioner)), name="inner") + weight("b", 3)


def assert_right(path, **options):
    assert_close(exported_result(prepared(path, **options), X), inference_result(dense, X))


@pytest.mark.parametrize(
    "name", ["", "checkpoint", "model.ckpt", "model.ckpt.meta", "model.ckpt.index", "model.ckpt.data-00000-of-00001"]
)
def test_any_file_of_a_moved_checkpoint_names_it(tmp_path, name):
    checkpoint(tmp_path / "old", dense)
    (tmp_path / "old").rename(tmp_path / "neu [1] 模型")
    assert_right(tmp_path / "neu [1] 模型" / name)


def test_a_folder_gives_the_named_step_or_else_the_highest(tmp_path):
    with trained_session() as finish:
        dense(tf.placeholder(tf.float32, [None, 4], "x"))
        saver, session = tf.train.Saver(), finish()
        for step in (100, 9, 20):
            saver.save(session, str(tmp_path / "model"), step)
        assert prepared(tmp_path).model.path.name == "model-20"
        (tmp_path / "checkpoint").write_text('model_checkpoint_path: "C:\\\\runs\\\\model-500"')
        assert prepared(tmp_path).model.path.name == "model-100"
        (tmp_path / "checkpoint").write_text('\ufeffmodel_checkpoint_path: "C:\\Users\\model-9"\nall_model_', "utf-8")
        assert prepared(tmp_path).model.path.name == "model-9"
        for text in (
            r'model_checkpoint_path: "/a \"best\" run/model-9"',
            '// best\nmodel_checkpoint_path: "model-9"\n"',
        ):
            for encoding in ("utf-8", "utf-16"):
                (tmp_path / "checkpoint").write_text(text, encoding)
                assert prepared(tmp_path).model.path.name == "model-9"
        (tmp_path / "checkpoint").write_text("model-9")
        saver.save(session, str(tmp_path / "other"), write_state=False)
    with pytest.raises(InputError, match="several checkpoints"):
        prepared(tmp_path)


@pytest.mark.parametrize("options", [{"write_version": 1}, {"write_version": 1, "sharded": True}, {"sharded": True}])
def test_v1_and_sharded_checkpoints(tmp_path, options):
    checkpoint(tmp_path, dense, **options)
    assert_right(tmp_path)


@pytest.mark.parametrize("with_saver", [True, False])
def test_partitioned_variables(tmp_path, with_saver):
    with trained_session() as finish:
        y = dense(tf.placeholder(tf.float32, [None, 4], "x"), tf.fixed_size_partitioner(3))
        tf.train.write_graph(y.graph, str(tmp_path), "graph.pbtxt")
        session = finish()
        path, expected = tf.train.Saver().save(session, str(tmp_path / "model")), session.run(y, {"x:0": X})
    result = prepared(path, graph=None if with_saver else tmp_path / "graph.pbtxt")
    assert_close(exported_result(result, X), expected)
    assert result.variables["w/part_2"] == "w"


def test_the_saver_says_which_key_a_variable_has(tmp_path):
    with trained_session() as finish:
        x = tf.placeholder(tf.float32, [None, 4], "x")
        first, second = weight("a", 4), weight("b", 4)
        y, session = x * first + second, finish()
        path, expected = (
            tf.train.Saver({"b": first, "a": second}).save(session, str(tmp_path / "m")),
            session.run(y, {x: X}),
        )
    assert_close(exported_result(prepared(path), X), expected)


@pytest.mark.parametrize("name", ["ExponentialMovingAverage", "Polyak"])
def test_ema_weights(tmp_path, name):
    with trained_session(resource=True) as finish:
        y = dense(tf.placeholder(tf.float32, [None, 4], "x"))
        ema = tf.train.ExponentialMovingAverage(0.9, name=name)
        ema.apply(tf.trainable_variables())
        session = finish()
        path = tf.train.Saver().save(session, str(tmp_path / "model"))
        w, b = session.run([ema.average(variable) for variable in tf.trainable_variables()])
    averaged, raw = prepared(path, outputs=y.name, weights="ema"), prepared(path, outputs=y.name)
    assert_close(exported_result(averaged, X), np.tanh(X @ w) + b)
    assert averaged.variables["w"] == f"w/{name}" and not averaged.findings
    assert "--weights ema" in raw.findings[0].fix
    with pytest.raises(InputError, match="no EMA shadows"):
        prepared(checkpoint(tmp_path / "plain", dense), weights="ema")


@pytest.mark.parametrize(
    ("suffix", "damage", "words"),
    [
        (".data-00000-of-00001", None, "has no data"),
        (".data-00000-of-00001", lambda data: data[:-1], "cut off"),
        (".data-00000-of-00001", lambda data: data[::-1], "checksum"),
        (".index", None, "index is missing"),
        (".index", lambda data: b"", "damaged"),
        (".index", lambda data: b"x" + data[1:], "checksum"),
        (".meta", None, r"--graph.*--builder"),
        (".meta", lambda data: data[: len(data) // 2], "cut off"),
        (".meta", lambda data: b"", "no nodes"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, suffix, damage, words):
    file = Path(checkpoint(tmp_path, dense) + suffix)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(InputError, match=words):
        prepared(tmp_path / "model.ckpt")


def test_weights_past_two_gigabytes_are_refused_from_their_shapes(tmp_path):
    path = checkpoint(tmp_path, dense)
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [1, 30_000], "x")
        tf.matmul(x, weight("w", 30_000, 30_000))
    tf.train.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    with pytest.raises(InputError, match=r"3\.4 GiB"):
        prepared(path, graph=tmp_path / "graph.pb", outputs="MatMul")
    with pytest.raises(InputError, match=r"not frozen.*--graph.*--builder"):
        prepared(tmp_path / "graph.pb", outputs="MatMul")


TENSORS = st.tuples(
    st.sampled_from(["float32", "float16", "int64", "bool", "uint8"]), st.lists(st.integers(0, 3), max_size=3)
)


@settings(max_examples=20)
@given(st.dictionaries(st.text("ab/_é", min_size=1, max_size=30), TENSORS, min_size=1, max_size=40))
def test_the_index_reader_agrees_with_tensorflow(tmp_path_factory, tensors):
    prefix = tmp_path_factory.mktemp("index") / "model"
    values = [(noise(*shape) * 9).astype(dtype) if shape else np.ones((), dtype) for dtype, shape in tensors.values()]
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=list(tensors), shape_and_slices=[""] * len(values), tensors=values
    )
    ours, theirs = Checkpoint(prefix), tf.train.NewCheckpointReader(str(prefix))
    assert {key: list(entry.shape) for key, entry in ours.entries.items()} == theirs.get_variable_to_shape_map()
    for key in tensors:
        np.testing.assert_array_equal(ours.read(key), theirs.get_tensor(key), strict=True)


@pytest.mark.parametrize("first_step", [None, 5])
def test_a_graph_that_was_saved_once_serves_the_later_steps(tmp_path, first_step):
    with trained_session() as finish:
        kernel = weight("kernel", 4, 2)
        tf.matmul(tf.placeholder(tf.float32, (1, 4), "x"), kernel, name="y")
        saver, session = tf.train.Saver(), finish()
        saver.save(session, str(tmp_path / "net"), first_step)
        kernel.load(noise(4, 2), session)
        saver.save(session, str(tmp_path / "net"), 100, write_meta_graph=False)
        saver.save(session, str(tmp_path / "other"), 200, "elsewhere", write_meta_graph=False)
    result = prepared(tmp_path)
    assert_close(exported_result(result, noise(1, 4)), noise(1, 4) @ noise(4, 2))
    assert "net-100 has no .meta file, so the graph is that of net" in result.notes[1]
    assert "is older" not in result.notes[0]
    with pytest.raises(InputError, match="no graph"):
        prepared(tmp_path / "other-200")


def test_the_graph_of_an_earlier_and_smaller_model_is_not_borrowed(tmp_path):
    for step, layers in (1, ["first"]), (2, ["first", "second"]):
        with trained_session() as finish:
            y = tf.placeholder(tf.float32, (1, 4), "x")
            for name in layers:
                y = y @ weight(name, 4, 4)
            tf.train.Saver().save(finish(), str(tmp_path / "net"), step, write_meta_graph=step == 1)
    with pytest.raises(InputError, match=r"holds 'second', which net-1.meta lacks.*--graph"):
        prepared(tmp_path)
    assert prepared(tmp_path, graph=tmp_path / "net-1.meta").model.path.name == "net-2"


def test_a_checkpoint_file_that_lags_behind_says_so(tmp_path):
    with trained_session() as finish:
        tf.matmul(tf.placeholder(tf.float32, (1, 4), "x"), weight("kernel", 4, 2), name="y")
        saver, session = tf.train.Saver(), finish()
        for step in (100, 20):
            saver.save(session, str(tmp_path / "net"), step)
    result = prepared(tmp_path)
    assert result.model.path.name == "net-20" and "older than net-100" in result.notes[0]
