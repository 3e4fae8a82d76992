"""The marks from end to end: in an export, and again in `verify`."""

import shutil

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.pipeline import stages
from tests.building import const, noise
from tests.runners.emulator import needs_emulator


def exported(folder, build, shape=(1, 8), **options):
    with tf.Graph().as_default(), tf.Session() as session:
        tf.identity(build(tf.placeholder(tf.float32, shape, "x")), "y")
        return export_sdk.export(session, inputs=["x"], outputs=["y"], out_dir=folder / "bundle", **options)


def hops(result):
    return {hop.name: hop for hop in result.manifest.parity}


def cancelling(x):
    """A batch norm that takes a large mean away again, so that folding it changes the rounding by much."""
    raised = tf.nn.conv2d(x + 3000, tf.constant(noise(1, 1, 3, 4), name="kernel"), 1, "VALID")
    mean = 3000 * noise(1, 1, 3, 4).sum((0, 1, 2))
    return tf.nn.batch_normalization(raised, mean, noise(4) + 2, None, noise(4, seed=1) + 2, 1e-3)


def plain(x):
    return tf.matmul(tf.nn.relu(tf.matmul(x, const(8, 8))), tf.constant(noise(8, 4), name="kernel"))


@pytest.fixture
def change_one_weight(monkeypatch):
    """Spoils model.pb after the reference was taken, as a faulty pass would."""
    prepare = stages.prepare_model

    def change(by):
        def spoiled(*arguments):
            prepared = prepare(*arguments)
            graph = prepared.clean.graph
            layer = [node for node in graph if node.op in ("Conv2D", "MatMul")][-1]
            weights = graph[layer.inputs[1]].value.copy()
            weights.flat[0] += by
            graph.put(graph[layer.inputs[1]].but(value=weights))
            return prepared

        monkeypatch.setattr(stages, "prepare_model", spoiled)

    return change


def test_the_sources_own_noise_explains_a_miss_here_and_in_verify(tmp_path):
    result = exported(tmp_path, cancelling, (1, 6, 6, 3))
    for name in "frozen", "onnx":
        hop = hops(result)[name]
        assert (hop.status, hop.outputs[0].relative_error > 1e-4, "rounding noise" in hop.mark) == (
            "passed",
            True,
            True,
        )
    assert export_sdk.verify(result.bundle).parity[0].status == "passed"
    assert export_sdk.compare(result.bundle, result.bundle / "model.onnx").status == "passed"
    assert not exported(tmp_path, cancelling, (1, 6, 6, 3), dlc=False, tolerance=1e-4).passed


def test_noise_is_measured_inside_functions(tmp_path, change_one_weight):
    change_one_weight(5e-6)
    module = tf.Module()
    module.serve = tf.function(cancelling, input_signature=[tf.TensorSpec((1, 6, 6, 3))])
    tf.compat.v2.saved_model.save(module, str(tmp_path / "model"), module.serve)
    hop = hops(export_sdk.export(tmp_path / "model", out_dir=tmp_path / "bundle", dlc=False))["frozen"]
    assert hop.outputs[0].source_noise > 1e-4


def test_noise_is_not_measured_without_a_miss(tmp_path):
    assert hops(exported(tmp_path, plain, dlc=False))["frozen"].outputs[0].source_noise is None


def test_one_changed_weight_fails_a_noisy_model(tmp_path, change_one_weight):
    change_one_weight(5e-6)
    hop = hops(exported(tmp_path, cancelling, (1, 6, 6, 3), dlc=False))["frozen"]
    assert hop.status == "failed" and "does not explain it" in hop.reason


def test_one_changed_weight_fails_until_the_offered_tolerance_is_given(tmp_path, change_one_weight):
    change_one_weight(1e-3)
    hop = hops(exported(tmp_path, plain, dlc=False))["frozen"]
    assert (hop.status, hop.outputs[0].source_noise < 1e-5) == ("failed", True)
    result = exported(tmp_path, plain, dlc=False, tolerance=hop.reason.split("--tolerance ")[1].split(";")[0])
    assert (result.passed, export_sdk.verify(result.bundle).status) == (True, "passed")


def test_no_tolerance_is_offered_for_a_gross_error(tmp_path, change_one_weight):
    change_one_weight(1)
    hop = hops(exported(tmp_path, plain, dlc=False))["frozen"]
    assert hop.status == "failed" and "--tolerance" not in hop.reason


@needs_emulator
@pytest.mark.parametrize("options", [{}, {"precision": "w8a8", "random_calibration": True}])
def test_samples_that_do_not_exercise_the_model_skip_every_hop(tmp_path, options):
    result = exported(tmp_path, lambda x: plain(tf.nn.relu(x - 5) + 1), dlc=True, **options)
    assert [hop.status for hop in result.manifest.parity] == ["skipped"] * 3
    assert all("--samples" in hop.reason for hop in result.manifest.parity)
    again = export_sdk.verify(result.bundle)
    assert (result.passed, again.status, again.parity[0].status) == (True, "passed", "skipped")


def test_a_devices_results_are_judged_by_the_stored_task(tmp_path):
    result = exported(tmp_path, lambda x: x + tf.matmul(x, const(8, 8)) / 200, dlc=False)
    results = shutil.copytree(result.bundle / "expected", tmp_path / "results")
    assert export_sdk.verify(result.bundle, results=results).status == "passed"
    for index, sample in enumerate(sorted((result.bundle / "samples").glob("*.raw"))):
        shutil.copy(sample, results / f"Result_{index}" / "y_0.raw")
    verdict = export_sdk.verify(result.bundle, results=results)
    (hop,) = verdict.parity
    assert "--min-sqnr" in hop.reason and any("export again" in note for note in verdict.notes)
    assert (hop.status, hop.outputs[0].sqnr_db > 30, "adds to its input" in hop.reason) == ("failed", True, True)


def test_a_devices_small_channels_are_judged_by_the_stored_detail(tmp_path):
    result = exported(tmp_path, lambda x: tf.sigmoid(plain(x) / 9) * [640, 640, 1, 1], dlc=False)
    results = shutil.copytree(result.bundle / "expected", tmp_path / "results")
    assert export_sdk.verify(result.bundle, results=results).status == "passed"
    for path in results.glob("*/y_0.raw"):
        (np.fromfile(path, np.float32) * np.float32([1, 1, 0, 0])).tofile(path)
    (hop,) = export_sdk.verify(result.bundle, results=results).parity
    assert (hop.status, hop.outputs[0].sqnr_db > 30, "small channels [2, 3]" in hop.reason) == ("failed", True, True)


HIDDEN_DAMAGE = {
    "small channels": lambda x: tf.sigmoid(plain(x) / 9) * [640, 640, 1, 1],
    "same side": lambda x: tf.sigmoid(plain(x) / 2000),
    "variation": lambda x: tf.matmul(x, const(8, 1)) / 2 + 1013,
    "adds to its input": lambda x: x * (1 + tf.matmul(x, const(8, 8)) / 1000),
}


@needs_emulator
@pytest.mark.parametrize("cause", HIDDEN_DAMAGE)
def test_auto_mends_damage_that_a_high_sqnr_hides(tmp_path, cause):
    np.save(tmp_path / "samples.npy", noise(64, 8))
    options = {"build": HIDDEN_DAMAGE[cause], "samples": tmp_path / "samples.npy"}
    hop = hops(exported(tmp_path, precision="w8a8", **options))["hexagon"]
    assert hop.outputs[0].sqnr_db > 20 and cause in hop.reason and "--precision auto" in hop.reason
    assert hops(exported(tmp_path, precision="auto", **options))["hexagon"].status == "passed"


@needs_emulator
@pytest.mark.parametrize("head", [tf.identity, lambda scores: tf.argmax(scores, 1, output_type=tf.int32)])
def test_auto_mends_scores_that_share_an_offset(tmp_path, head):
    def build(x):
        return head(tf.nn.bias_add(tf.matmul(x, const(8, 6)), np.full(6, -150, np.float32)))

    np.save(tmp_path / "samples.npy", noise(160, 8))
    options = {"samples": tmp_path / "samples.npy"}
    hop = hops(exported(tmp_path, build, precision="w8a8", **options))["hexagon"]
    assert hop.status == "failed" and "--precision auto" in hop.reason
    assert hops(exported(tmp_path, build, precision="auto", **options))["hexagon"].status == "passed"
