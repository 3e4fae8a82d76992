"""Attention masks, features of unlike size, and ids that arrive as floats."""

import json

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.feeds.samples import Samples
from export_sdk.graph import protos
from export_sdk.lowering.lower import lower
from export_sdk.quantize.feature_scales import with_scaled_features
from export_sdk.quantize.loading import load_network
from export_sdk.quantize.masks import masked_softmaxes, with_clamped_masks
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import graph_of, noise
from tests.qualcomm.tiny import tiny
from tests.quantize.nets import Net
from tests.runners.emulator import needs_emulator

SHAPE = (1, 6, 6)
CAUSAL = np.triu(np.ones((6, 6), np.float32), 1)


def hidden(x):
    """Where the input is low, which now and then is a whole row."""
    return tf.logical_or(x < -0.5, x[..., :1] > 0.7)


MASKS = {
    "selected": lambda x: tf.where_v2(hidden(x), -1e9, 3 * x),
    "added": lambda x: 3 * x + (1 - tf.cast(tf.logical_not(hidden(x)), tf.float32)) * -1e9,
    "subtracted": lambda x: tf.reshape(3 * x - 1e4 * tf.cast(x[:, :1] < 0, tf.float32) * CAUSAL[:1], (6, 6)),
    "constant and infinite": lambda x: 3 * x + np.where(CAUSAL, -np.inf, 0).astype(np.float32),
    "scaled afterwards": lambda x: (24 * x + CAUSAL * -1e9) / 8,
}


def samples_of(case, arrays):
    return Samples.of({case.model.inputs[0].name: array} for array in arrays)


def results(model, feed, tensors=("y0",)):
    with TensorFlowRunner(model.graph) as runner:
        return runner.run(feed, tensors)


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_of_any_spelling_is_clamped_and_new_inputs_get_the_same_result(name):
    case = tiny(lambda x: tf.nn.softmax(MASKS[name](x)), SHAPE)
    model, change, findings = with_clamped_masks(case.model, samples_of(case, noise(16, *SHAPE)))
    assert len(change.nodes) == 1 and not findings
    assert all(np.abs(node.value).max() < 3000 for node in model.graph if node.value is not None)
    for feed in samples_of(case, noise(4, *SHAPE, seed=5)):
        np.testing.assert_allclose(results(model, feed)["y0"], results(case.model, feed)["y0"], atol=1e-5)


def test_a_large_factor_that_is_no_mask_stays():
    case = tiny(lambda x: tf.nn.softmax(tf.tanh(x / 2000) * 5000), SHAPE)
    assert with_clamped_masks(case.model, samples_of(case, noise(16, *SHAPE))) is None


def test_so_does_one_whose_softmax_is_sure_of_every_sample():
    case = tiny(lambda x: tf.nn.softmax(tf.tanh(x) * 1000), SHAPE)
    assert with_clamped_masks(case.model, samples_of(case, [np.eye(6, dtype=np.float32)[None] / 4 + 0.4])) is None


@pytest.mark.parametrize("scores", [lambda x: tf.minimum(x, 1e4), lambda x: x + tf.nn.relu(x - 2) / 3000])
def test_a_limit_or_a_divisor_is_no_mask(scores):
    assert not masked_softmaxes(tiny(lambda x: tf.nn.softmax(scores(x)), SHAPE).model)


@pytest.mark.parametrize("size", [-1e4, -1e9])
@pytest.mark.parametrize("seen", [False, True])
def test_a_row_that_is_all_masked_keeps_its_result_whether_or_not_calibration_saw_one(size, seen):
    case = tiny(lambda x: tf.nn.softmax(3 * x + tf.cast(x < -0.5, tf.float32) * size), SHAPE)
    arrays, all_masked = noise(16, *SHAPE), noise(1, *SHAPE) / 2 - 1.1
    arrays[..., 0] = 0
    model, _, _ = with_clamped_masks(case.model, samples_of(case, [*arrays, *all_masked[:seen]]))
    (feed,) = samples_of(case, all_masked)
    np.testing.assert_allclose(results(model, feed)["y0"], results(case.model, feed)["y0"], atol=1e-3)


def test_masked_scores_that_are_also_an_output_keep_their_values():
    def both(x):
        scores = MASKS["selected"](x)
        return tf.nn.softmax(scores), scores

    case = tiny(both, SHAPE)
    samples = samples_of(case, noise(16, *SHAPE))
    model, _, _ = with_clamped_masks(case.model, samples)
    assert results(model, samples[0], ["y1"])["y1"].min() == -1e9


def test_calibration_that_masks_nothing_is_reported():
    case = tiny(lambda x: tf.nn.softmax(tf.where_v2(x < -9, -1e9, x)), SHAPE)
    _, _, (finding,) = with_clamped_masks(case.model, samples_of(case, noise(16, *SHAPE)))
    assert finding.severity == "warning" and "padded samples" in finding.fix


SIZES = np.array([200, *[1] * 15], np.float32)


def dense(x):
    return tf.matmul(x, noise(16, 12) / SIZES[:, None])


def test_features_are_scaled_only_where_they_differ_and_the_numbers_stay():
    case = tiny(dense, (1, 16))
    unlike = samples_of(case, noise(16, 1, 16) * SIZES)
    model, _ = with_scaled_features(case.model, unlike)
    np.testing.assert_array_equal(results(model, unlike[0])["y0"], results(case.model, unlike[0])["y0"])
    assert with_scaled_features(case.model, samples_of(case, noise(16, 1, 16))) is None
    assert with_scaled_features(case.model, unlike.subset(range(3))) is None


def test_a_model_s_own_normalisation_gets_16_bits_unless_it_treats_features_alike():
    def wide(factors):
        net = Net((1, 4), "s = Sub(x, m) n = Mul(s, f) y = MatMul(n, w)", m=noise(4), f=factors, w=noise(4, 4))
        return [layer.op for layer in net.network.layers if layer.name in net.network.wide]

    assert wide([0.01, 1, 1, 1]) == ["Input", "Sub", "Mul"]
    assert wide([0.5, 1, 1, 1]) == []


@pytest.mark.parametrize(("value", "ids"), [(3.0, ["x0:0"]), (3.5, [])])
def test_a_quantity_that_picks_a_row_is_not_compared_as_an_id(value, ids):
    case = tiny(lambda x: tf.gather(noise(9), tf.cast(x, tf.int32)) + tf.cast(x > 2, tf.float32), (1, 1))
    samples = samples_of(case, [np.float32([[value]])])
    assert load_network(lower(case.model), case.model, samples).ids == ids


def attention(x):
    return tf.matmul(tf.nn.softmax(MASKS["added"](tf.nn.relu(x + 4) - 4))[0], np.abs(noise(6, 8)))


def embedding(x):
    rows = tf.gather(noise(5000, 16), tf.cast(x, tf.int32))
    return tf.tanh(rows) * tf.cast(tf.not_equal(x, 0), tf.float32)[..., None]


@needs_emulator
@pytest.mark.parametrize(
    ("build", "samples", "precision", "changes"),
    [
        (attention, np.round(noise(48, *SHAPE)), "w8a16", {"clamp_masks"}),
        (dense, noise(96, 1, 16) * SIZES, "w8a8", {"scale_features"}),
        (embedding, np.random.default_rng(0).integers(0, 5000, (24, 1, 8)) * [*[1.0] * 6, 0, 0], "w8a16", set()),
    ],
    ids=["mask", "features", "ids"],
)
def test_it_passes_in_integers(tmp_path, build, samples, precision, changes):
    protos.write(graph_of(build, samples.shape[1:]), tmp_path / "source.pb")
    np.save(tmp_path / "samples.npy", samples.astype(np.float32))
    options = {"outputs": "y", "samples": tmp_path / "samples.npy", "soc": "QCS6490", "out_dir": tmp_path / "out"}
    manifest = export_sdk.export(tmp_path / "source.pb", precision=precision, min_sqnr=15, **options).manifest
    assert manifest.deployable and changes <= {change.name for change in manifest.changes}
    assert [hop.name for hop in manifest.parity if hop.status != "passed"] == []
    assert manifest.vendor.status == "passed"
    overrides = json.loads((tmp_path / "out" / "quantization_overrides.json").read_bytes())
    assert f"{manifest.inputs[0].name}:0" in overrides["activation_encodings"]
