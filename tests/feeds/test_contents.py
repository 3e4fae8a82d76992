import keras
import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.cli.summary import summary
from export_sdk.feeds.contents import Content, find_contents
from export_sdk.feeds.random import random_samples
from export_sdk.graph import protos
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import const, indexed, prepared
from tests.feeds.helpers import tensor
from tests.runners.emulator import needs_emulator
from tests.shared import SHARED, needs_shared

ROW, PICTURE = (1, 12), (1, 8, 8, 3)
MEAN = np.float32([103.9, 116.8, 123.7])


def saved(folder, build, shape, dtype="float32", name="x"):
    with tf.Graph().as_default() as graph:
        tf.identity(build(tf.placeholder(dtype, shape, name)), name="y")
    protos.write(indexed(graph.as_graph_def()), folder / "source.pb")
    return folder / "source.pb"


def ints(x):
    return tf.cast(x, tf.int32)


def real(x):
    return tf.cast(x, tf.float32)


def embed(ids, count=50):
    return tf.gather(const(count, 4), ids)


def scores(x):
    return const(*ROW) * tf.reduce_sum(real(x))


def attend(x, penalty):
    return tf.nn.softmax(scores(x) + penalty)


def interpolated(x):
    below = tf.floor(x)
    return tf.gather(const(9), ints(below)) * (1 - (x - below)) + tf.gather(const(9), ints(below) + 1) * (x - below)


def by_channel(x):
    return tf.concat([part - mean for part, mean in zip(tf.split(x * 255, 3, 3), MEAN, strict=True)], 3)


def normed(x, mean):
    return tf.nn.fused_batch_norm(x, [1.0] * 3, [0.0] * 3, mean, [9.0] * 3, is_training=False)[0]


def bounded_loop(lengths):
    steps = tf.minimum(7, tf.maximum(1, tf.reduce_max(lengths)))
    return tf.while_loop(lambda step, _: step < steps, lambda step, y: (step + 1, y * 2), [0, const(1, 2)])[1]


SHOWN = {
    "embedding": (embed, ROW, "int32", ("ids", 0, 49, True)),
    "float ids": (lambda x: embed(ints(tf.reshape(x, [3, 4]))), ROW, "float32", ("ids", 0, 49, True)),
    "one-hot": (lambda x: tf.one_hot(ints(x), 257), ROW, "float32", ("ids", 0, 256, True)),
    "one-hot by hand": (lambda x: real(tf.equal(x[..., None], tf.range(9))), ROW, "int32", ("ids", 0, 8, True)),
    "two tables": (lambda x: embed(x) + embed(x, 20), ROW, "int64", ("ids", 0, 19, True)),
    "overlapping": (lambda x: embed(x[:, 1:]) + embed(x[:, :-1], 20), ROW, "int32", ("ids", 0, 19, True)),
    "counted from 1": (lambda x: embed(x - 1), ROW, "int32", ("ids", 1, 50, True)),
    "shifted": (lambda x: embed(x + 2), ROW, "int32", ("ids", 0, 47, True)),
    "wrapped": (lambda x: embed(tf.where(x < 0, x + 50, x)), ROW, "int32", ("ids", 0, 49, True)),
    "clipped": (lambda x: embed(tf.clip_by_value(x, 0, 49)), ROW, "int32", ("ids", 0, 49, True)),
    "other axis": (lambda x: tf.gather(const(3, 30), x, axis=1), ROW, "int32", ("ids", 0, 29, True)),
    "narrow type": (lambda x: embed(ints(x), 900), ROW, "uint8", ("ids", 0, 255, True)),
    "scaled table": (lambda x: embed(ints(x * 49)), ROW, "float32", ("ids", 0, 1, False)),
    "interpolated": (interpolated, ROW, "float32", ("ids", 0, 7, False)),
    "sequence mask": (lambda x: real(tf.sequence_mask(x, 12)), (1,), "int32", ("lengths", 1, 12, True)),
    "reversed": (lambda x: tf.reverse_sequence(const(1, 6), x, 1), (1,), "int32", ("lengths", 1, 6, True)),
    "loop": (bounded_loop, (1,), "int32", ("lengths", 1, 7, True)),
    "BERT mask": (lambda x: attend(x, (1 - real(x)) * -1e4), ROW, "int32", ("mask", 0, 1, True)),
    "padding mask": (lambda x: attend(x, x * -1e9), ROW, "float32", ("mask", 0, 1, True)),
    "subtracted mask": (lambda x: scores(x) - 1e4 * (1 - x), ROW, "float32", ("mask", 0, 1, True)),
    "cast mask": (lambda x: real(tf.cast(x, tf.bool)), ROW, "float32", ("mask", 0, 1, True)),
    "/ 255": (lambda x: x / 255, PICTURE, "float32", ("pixels", 0, 255, True)),
    "* 2 / 255": (lambda x: x * 2 / 255 - 1, PICTURE, "float32", ("pixels", 0, 255, True)),
    "resized": (lambda x: tf.image.resize(x, (4, 4)) * (1 / 127.5), PICTURE, "float32", ("pixels", 0, 255, True)),
    "mapped": (lambda x: tf.map_fn(lambda one: one / 255, x), PICTURE, "float32", ("pixels", 0, 255, True)),
    "flat": (lambda x: x / 255, (1, 784), "float32", ("bytes", 0, 255, True)),
    "Caffe": (lambda x: tf.nn.bias_add(x[..., ::-1], -MEAN), PICTURE, "float32", ("pixels", 0, 255, True)),
    "VGG": (by_channel, PICTURE, "float32", ("pixels", 0, 1, False)),
    "Torch": (lambda x: (x - [0.485, 0.456, 0.406]) / 0.22, PICTURE, "float32", ("pixels", 0, 1, False)),
    "batch norm": (lambda x: normed(x, MEAN), PICTURE, "float32", ("pixels", 0, 255, True)),
    "to uint8": (lambda x: real(tf.cast(x, tf.uint8)), PICTURE, "float32", ("pixels", 0, 255, True)),
    "-1..1": (lambda x: real(tf.cast((x + 1) * 127.5, tf.uint8)), PICTURE, "float32", ("pixels", -1, 1, False)),
    "uint8": (real, PICTURE, "uint8", ("pixels", 0, 255, True)),
    "int8": (real, ROW, "int8", ("bytes", -128, 127, True)),
}
NOT_SHOWN = {
    "a layer": (lambda x: tf.tanh(x) / 255, PICTURE, "float32"),
    "the table": (lambda x: tf.gather(x, [3, 1], axis=1), ROW, "float32"),
    "computed ids": (lambda x: embed(tf.argmax(x, 1)), ROW, "float32"),
    "its shape": (lambda x: x + embed(tf.shape(x)[1])[0], ROW, "float32"),
    "a divisor": (lambda x: 255 / x, PICTURE, "float32"),
    "another scale": (lambda x: x / 100, PICTURE, "float32"),
    "no picture": (lambda x: (x - 120) / 128, ROW, "float32"),
    "a small mean": (lambda x: normed(x, [0.5] * 3), PICTURE, "float32"),
    "an offset": (lambda x: x + MEAN, PICTURE, "float32"),
    "a gain": (lambda x: attend(x, x * 1e4), ROW, "float32"),
    "Masking": (lambda x: x * real(tf.not_equal(x, 0)), ROW, "float32"),
    "a flag": (lambda x: real(tf.cast(x, tf.bool)), (1, 1), "float32"),
    "a count": (real, ROW, "int32"),
    "one row": (lambda x: embed(x, 1), ROW, "int32"),
}


def clean_graph(folder, build, shape, dtype, name="x"):
    return prepared(saved(folder, build, shape, dtype, name), inputs=[name], outputs=["y"]).clean


@pytest.mark.parametrize("case", SHOWN)
def test_the_structure_shows_the_content_and_the_model_takes_what_is_drawn(tmp_path, case):
    *model, (kind, low, high, whole) = SHOWN[case]
    clean = clean_graph(tmp_path, *model)
    contents = find_contents(clean.graph, clean.inputs, clean.types)
    (found,) = contents["x"]
    assert (found.kind, found.low, found.high, found.whole) == (kind, pytest.approx(low), pytest.approx(high), whole)
    assert find_contents(clean.graph, clean.inputs) == contents
    samples = random_samples(clean.inputs, 8, 0, (-1, 1), contents)
    drawn = np.stack([sample["x"] for sample in samples])
    assert drawn.dtype == model[2] and low <= drawn.min() < drawn.max() <= high
    with TensorFlowRunner(clean.graph) as runner:
        assert all(np.isfinite(runner.run(sample, ["y"])["y"]).all() for sample in samples)


@pytest.mark.parametrize("case", NOT_SHOWN)
def test_a_near_miss_shows_nothing_whatever_its_name(tmp_path, case):
    clean = clean_graph(tmp_path, *NOT_SHOWN[case], name="image_ids_mask")
    assert find_contents(clean.graph, clean.inputs, clean.types) == {}


@pytest.mark.parametrize(
    "apart",
    [
        lambda x: (x[:, 0], x[:, -3, None], x[:, 2:]),
        lambda x: (tf.slice(x, [0, 0], [-1, 1]), tf.gather(x, 1, axis=1), tf.slice(x, [0, 2], [-1, -1])),
        lambda x: tf.split(x, [1, 1, -1], -1),
        lambda x: tf.split(x, 4, 1)[:3],
        lambda x: tf.unstack(x, axis=1)[:3],
    ],
)
def test_each_column_of_ids_gets_the_range_of_its_own_table(tmp_path, apart):
    def build(x):
        flag, item, measured = apart(x)
        return embed(ints(flag), 2) + embed(ints(item), 900) * tf.reduce_sum(measured)

    clean = clean_graph(tmp_path, build, (1, 4), "float32")
    samples = random_samples(clean.inputs, 16, 0, (-1, 1), find_contents(clean.graph, clean.inputs, clean.types))
    rows = np.concatenate([sample["x"] for sample in samples])
    plain = np.concatenate([sample["x"] for sample in random_samples(clean.inputs, 16, 0, (-1, 1))])
    assert set(rows[:, 0]) == {0, 1} and rows[:, 1].max() == 899 and np.array_equal(rows[:, 2:], plain[:, 2:])
    assert len(samples.notes) == 2 and "0:1] as ids from 0 to 1:" in samples.notes[0]


def test_a_keras_embedding_that_masks_zero_gets_padded_ids():
    ids = keras.Input((12,))
    pooled = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(300, 4, mask_zero=True)(ids))
    clean = prepared(None, keras.Model(ids, pooled)).clean
    ((content,),) = find_contents(clean.graph, clean.inputs, clean.types).values()
    assert (content.kind, content.high, content.whole, content.padding) == ("ids", 299, True, 0)


def drawn(content, shape=(1, 500), count=4, dtype="float32", input_range=(-1, 1)):
    samples = random_samples([tensor("x", shape, dtype)], count, 0, input_range, {"x": [content]})
    return [sample["x"] for sample in samples]


def test_ids_reach_both_ends_of_a_large_table_and_are_skewed_too():
    even, odd = drawn(Content("ids", 0, 10**6, True, ""), count=2)
    assert (even.min(), even.max()) == (0, 10**6) and np.median(odd) < 10**4 < np.median(even)


def test_bytes_are_text_too():
    binary, text = drawn(Content("ids", 0, 256, True, ""), count=2)
    assert binary.max() == 256 and bytes(text.astype(np.uint8)).decode("ascii").replace("\n", "").isprintable()


def test_pictures_have_areas_too():
    noise, areas = drawn(Content("pixels", 0, 255, True, ""), (1, 32, 32, 3), 2)
    assert np.abs(np.diff(areas, axis=2)).mean() < np.abs(np.diff(noise, axis=2)).mean() / 2


def test_ids_masks_and_lengths_agree_on_the_padding():
    contents = {
        "ids": Content("ids", 0, 10**6, True, "", padding=0),
        "keep": Content("mask", 0, 1, True, "", padding=0),
        "hide": Content("mask", 0, 1, True, "", padding=1),
        "length": Content("lengths", 1, 12, True, ""),
    }
    inputs = [tensor(name, (1,) if name == "length" else ROW, "int32") for name in contents]
    samples = list(random_samples(inputs, 8, 0, (-1, 1), {name: [one] for name, one in contents.items()}))
    for sample in samples:
        counts = np.arange(12)[None] < sample["length"]
        assert np.array_equal(sample["keep"], counts) and np.array_equal(sample["hide"], ~counts)
        assert not sample["ids"][~counts].any()
    assert samples[0]["length"] == 12 and min(sample["length"] for sample in samples) < 12


def test_the_other_inputs_keep_their_values_for_a_seed():
    inputs = [tensor("ids", ROW, "int32"), tensor("plain", ROW)]
    suited = random_samples(inputs, 2, 5, (-1, 1), {"ids": [Content("ids", 0, 99, True, "")]})
    generator = np.random.default_rng([5, 1])
    generator.integers(0, 3, ROW)
    assert np.array_equal(suited[1]["plain"], generator.uniform(-1, 1, ROW).astype(np.float32))


def test_an_input_range_wins_for_floats_alone():
    content = Content("pixels", 0, 255, True, "")
    assert drawn(content, input_range=(0, 2))[0].max() < 2
    assert drawn(content, dtype="uint8", input_range=(0, 2))[0].max() == 255


def test_every_command_draws_alike_and_says_why(tmp_path):
    source = saved(tmp_path, lambda x: tf.one_hot(ints(x), 40), ROW)
    result = export_sdk.export(source, out_dir=tmp_path / "out", dlc=False, seed=3)
    note = "Drew 'x' as ids from 0 to 39: it picks one of 40 entries in the OneHot 'y'."
    assert result.manifest.samples.notes == (note,) and note in summary(result.bundle, result.manifest)
    stored = np.fromfile(result.bundle / "samples/0000_x.raw", "<f4").reshape(ROW)
    for model in (source, result.bundle):
        ran = export_sdk.run(model, seed=3)
        assert note in ran.notes and np.array_equal(ran.samples[0].tensors["y"].values.argmax(-1), stored)
    assert note in export_sdk.compare(source, result.bundle, seed=4).notes


def test_random_calibration_suits_the_input_too(tmp_path):
    source = saved(tmp_path, lambda x: tf.nn.conv2d(x / 255, const(3, 3, 3, 4), 1, "SAME"), PICTURE)
    bundle = export_sdk.export(source, out_dir=tmp_path / "out", precision="w8a8", random_calibration=True).bundle
    assert np.fromfile(bundle / "calibration/0000_x.raw", "<f4").max() == 255


@needs_shared
@needs_emulator
def test_a_byte_classifier_that_overflows_on_text_is_rescaled_without_samples(tmp_path):
    result = export_sdk.export(SHARED / "field-models/magika-onehot-h5/model.h5", out_dir=tmp_path)
    assert result.manifest.deployable and "rescale" in [change.name for change in result.manifest.changes]


def test_a_loop_that_is_kept_shows_its_lengths_too(tmp_path):
    path = saved(tmp_path, bounded_loop, (1,), "int32", "x")
    clean = prepared(path, inputs=["x"], outputs=["y"], loops="keep").clean
    assert [(one.kind, one.high) for one in find_contents(clean.graph, clean.inputs)["x"]] == [("lengths", 7)]
