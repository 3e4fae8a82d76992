"""A model with state, from the export to the app."""

import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.bundle.samples import read_samples
from export_sdk.training import state_ends
from tests.building import assert_close, checkpoint, noise, weight
from tests.bundle.made_up import edit_manifest
from tests.runners.emulator import needs_emulator

CALLS = noise(12, 1, 2, 5)


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    """The options of a Keras model's export, and what Keras gives for the calls."""
    folder = tmp_path_factory.mktemp("stateful")
    keras.utils.set_random_seed(0)
    frames = keras.Input(batch_shape=(1, 2, 5), name="frames")
    model = keras.Model(frames, keras.layers.Dense(3, name="y")(keras.layers.LSTM(6, stateful=True)(frames)))
    model.save(folder / "model.keras")
    np.save(folder / "calls.npy", CALLS)
    wanted = np.stack([model(call).numpy() for call in CALLS])
    return {"model": folder / "model.keras", "samples": folder / "calls.npy"}, wanted


@pytest.fixture(scope="module")
def exported(stateful, tmp_path_factory):
    return export_sdk.export(**stateful[0], out_dir=tmp_path_factory.mktemp("bundle"), rename="state_0_in=hidden")


def test_the_bundle_holds_the_calls_with_their_state(stateful, exported):
    manifest = exported.manifest
    samples, expected = read_samples(exported.bundle, manifest)
    assert exported.passed and manifest.carried == {"hidden": "state_0_out", "state_1_in": "state_1_out"}
    assert_close(np.stack([one["y"] for one in expected]), stateful[1])
    np.testing.assert_array_equal(samples[0]["hidden"], np.load(exported.bundle / manifest.state[0].initial))
    np.testing.assert_array_equal(samples[5]["hidden"], expected[4]["state_0_out"])
    assert "hidden:0:=samples/0000_hidden.raw" in (exported.bundle / "input_list.txt").read_text()


def test_state_goes_through_a_loop_that_stays(stateful, tmp_path):
    result = export_sdk.export(**stateful[0], loops="keep", dlc=False, out_dir=tmp_path)
    expected = read_samples(result.bundle, result.manifest)[1]
    assert result.manifest.parity[0].status == export_sdk.verify(result.bundle).status == "passed"
    assert_close(np.stack([one["y"] for one in expected]), stateful[1])


def test_the_report_plots_the_error_by_call(exported):
    assert len(exported.manifest.parity[0].errors_by_call) == len(CALLS)
    assert "call 11: " in (exported.bundle / "report.html").read_text()


def test_the_other_commands_carry_it_too(stateful, exported, tmp_path):
    assert export_sdk.verify(exported.bundle).status == "passed"
    assert export_sdk.compare(stateful[0]["model"], exported.bundle).status == "passed"
    np.save(tmp_path / "first.npy", CALLS[:3])
    for model in (stateful[0]["model"], exported.bundle):
        result = export_sdk.run(model, fetch="y", samples=tmp_path / "first.npy")
        assert_close(np.stack([one.tensors["y"].values for one in result.samples]), stateful[1][:3])


@needs_emulator
def test_the_app_carries_it(exported, tmp_path):
    assert exported.deployable
    subprocess.run([sys.executable, exported.bundle / "deploy/run.py"], cwd=tmp_path, check=True, capture_output=True)
    [hop] = export_sdk.verify(exported.bundle, results=tmp_path / "device_results").parity
    assert hop.status == "passed" and len(hop.errors_by_call) == len(CALLS)


@needs_emulator
@pytest.mark.parametrize("calibrated_apart", [False, True])
def test_calibration_sees_real_states_and_the_last_calls_are_judged(stateful, tmp_path, calibrated_apart):
    np.save(tmp_path / "more.npy", noise(48, 1, 2, 5))
    options = stateful[0] | {"calibration" if calibrated_apart else "samples": tmp_path / "more.npy"}
    result = export_sdk.export(**options, precision="w8a16", out_dir=tmp_path / "out", min_sqnr=10)
    assert result.deployable
    judged = result.manifest.quantization["samples"]["judged_indices"]
    assert judged == list(range(12) if calibrated_apart else range(36, 48))
    assert np.fromfile(result.bundle / "calibration/0003_state_0_in.raw", np.float32).any()


@needs_emulator
def test_auto_gives_slow_state_the_bits_that_no_single_call_asks_for(tmp_path):
    def running_mean(x):
        mean = tf.identity(0.99 * tf.placeholder(tf.float32, (1, 4), "h") + 0.01 * x, "next")
        return mean @ (weight("w", 4, 16) + 1)

    # In 8 bits the mean stays at 0 for any input below 0.3.
    np.save(tmp_path / "wide.npy", np.linspace(0.9, 1, 4, dtype=np.float32) + 0.1 * noise(200, 1, 4))
    np.save(tmp_path / "calls.npy", 0.15 + 0.01 * noise(60, 1, 4))
    options = {"outputs": ["y", "next"], "state_pair": "h=next", "soc": "QCS6490", "out_dir": tmp_path / "out"}
    options |= {"samples": tmp_path / "calls.npy", "calibration": tmp_path / "wide.npy", "min_sqnr": 5}
    model = checkpoint(tmp_path / "model", running_mean, (1, 4))
    assert not export_sdk.export(model, **options, precision="w8a8").passed
    assert export_sdk.export(model, **options, precision="auto").deployable


def test_a_wrong_rewrite_fails_against_the_untouched_source(stateful, tmp_path, monkeypatch):
    real = state_ends.with_writes_as_values

    def forgetful(graph, variable, writes):
        result = real(graph, variable, writes)
        write = result[writes[-1].name]
        result.put(replace(write, op="Neg"))
        return result

    monkeypatch.setattr(state_ends, "with_writes_as_values", forgetful)
    hop = export_sdk.export(**stateful[0], dlc=False, out_dir=tmp_path).manifest.parity[0]
    assert hop.status == "failed" and hop.errors_by_call[0] < 1e-5 < hop.errors_by_call[1]


@needs_emulator
def test_drift_fails_though_each_call_alone_is_exact_enough(tmp_path):
    def integrator(x):
        return tf.identity(tf.placeholder(tf.float32, (1, 4), "h") + x + 0 * weight("w", 4), "next") * 2

    # Past 4096, the steps of fp16 are 4 apart.
    np.save(tmp_path / "calls.npy", np.array([4096.0] + [1.9] * 150, np.float32)[:, None, None].repeat(4, 2))
    options = {"outputs": ["y", "next"], "state_pair": "h=next", "samples": tmp_path / "calls.npy"}
    result = export_sdk.export(checkpoint(tmp_path / "model", integrator, (1, 4)), **options, out_dir=tmp_path / "out")
    hop = result.manifest.parity[-1]
    assert hop.status == "failed" and hop.errors_by_call[1] < 1e-3 < 0.03 < hop.errors_by_call[-1]


def test_state_that_does_not_fit_its_manifest_fails_verify(stateful, tmp_path):
    bundle = export_sdk.export(**stateful[0], dlc=False, out_dir=tmp_path).bundle
    edit_manifest(bundle, lambda document: document["state"][0].update(output="y"))
    assert "state does not fit" in export_sdk.verify(bundle).checks[1].reason
