import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from export_sdk import verify
from export_sdk.bundle.manifest import read_manifest
from export_sdk.cli.summary import summary
from tests.app.apps import (
    INITIAL,
    NATIVE,
    as_board,
    copied,
    flip_a_bit,
    image_bundle,
    pair_bundle,
    raw_files,
    rewrite,
    run_py,
    stateful,
)
from tests.runners.emulator import needs_emulator
from tests.shared import ROOT

pytestmark = needs_emulator


def device_hop(bundle, results):
    return verify(bundle, results=results).parity[0]


@pytest.fixture(scope="module")
def sample_results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    assert run_py(image_bundle() / "deploy", folder).returncode == 0
    return raw_files(folder / "device_results")


@pytest.mark.parametrize("made", [image_bundle, pair_bundle])
def test_the_samples_give_what_the_hexagon_hop_got(tmp_path, made):
    bundle = copied(made(), tmp_path)
    done = subprocess.run([sys.executable, bundle / "deploy/run.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(words in done.stdout for words in ("SM8650", "qairt 2.", "95th", "meaningless on the emulator"))
    hop, emulated = device_hop(bundle, tmp_path / "device_results"), read_manifest(bundle).parity[-1]
    assert hop.status == "passed" and [o.sqnr_db for o in hop.outputs] == [o.sqnr_db for o in emulated.outputs]


def test_a_copy_of_deploy_takes_images_and_arrays(tmp_path, sample_results):
    deploy = shutil.copytree(image_bundle() / "deploy", tmp_path / "app/model")
    photos, samples = sorted(image_bundle().parent.glob("photos/*")), sorted(image_bundle().glob("samples/*"))
    assert "Name images or arrays" in run_py(deploy, tmp_path).stderr
    assert "pip install pillow" in run_py(deploy, tmp_path, *photos).stderr
    arrays = np.stack([np.fromfile(path, "<f4").reshape(8, 6, 3) for path in samples])
    np.save(tmp_path / "two.npy", arrays[:2])
    np.savez(tmp_path / "one.npz", x=arrays[2], labels=[1])
    for files, absent in ((photos, ()), (["two.npy", "one.npz", samples[3]], ["PIL"])):
        done = run_py(deploy, tmp_path, *files, absent=absent)
        assert done.returncode == 0 and raw_files(tmp_path / "device_results") == sample_results, done.stderr
    assert np.load(tmp_path / "device_results/Result_3/head_y_0.npy").shape == (1, 8, 6, 4)


def test_it_runs_in_a_folder_whose_name_is_not_utf8(tmp_path):
    bundle = shutil.copytree(pair_bundle(), tmp_path / "caf\udce9")
    assert run_py(bundle / "deploy", bundle).returncode == 0
    assert device_hop(bundle, bundle / "device_results").status == "passed"


def test_an_app_imports_the_model(tmp_path):
    deploy = shutil.copytree(stateful(tmp_path) / "deploy", tmp_path / "app")
    code = "import numpy, run; print(*run.Model()({'x': numpy.zeros((1, 4))})['a_b'].flat)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=deploy, text=True)
    assert list(map(float, printed.splitlines()[-1].split())) == pytest.approx(-INITIAL[0], 0.01)


def test_the_model_takes_pixels_and_refuses_another_layout(tmp_path):
    setup = """
model, pixels = app.Model(), app.np.arange(144, dtype="uint8").reshape(1, 8, 6, 3)
reals = (pixels / 255 - [0.4, 0.5, 0.6]) / 0.25
assert app.np.allclose(model({"x": pixels})["head/y"], model({"x": reals})["head/y"])
for wrong in (reals.transpose(0, 3, 1, 2), reals.transpose(0, 2, 1, 3), reals[[0, 0]], reals * app.np.nan):
    with app.contextlib.suppress(app.Refusal):
        model({"x": wrong})
        sys.exit(f"It took {wrong.shape}.")
"""
    done = run_py(image_bundle() / "deploy", tmp_path, setup=setup)
    assert done.returncode == 0, done.stderr


def test_a_binary_that_is_not_the_proved_one_is_refused(tmp_path):
    deploy = copied(pair_bundle(), tmp_path) / "deploy"
    flip_a_bit(deploy / "model_qnn.bin")
    done = run_py(deploy, tmp_path)
    assert done.returncode == 2 and "model_qnn.bin is damaged, or from another export" in done.stderr


def test_several_inputs_go_by_name(tmp_path):
    deploy = pair_bundle() / "deploy"
    np.save(tmp_path / "x.npy", np.full((2, 4), 3))
    np.save(tmp_path / "h.npy", np.ones((2, 4)))
    np.save(tmp_path / "short.npy", np.ones(4))
    np.savez(tmp_path / "both.npz", h=np.ones((2, 4)), x=np.full((2, 4), 3))
    for arguments in (["--input", "h", "h.npy", "--input", "x", "x.npy"], ["both.npz"]):
        assert run_py(deploy, tmp_path, *arguments).returncode == 0
        assert np.load(tmp_path / "device_results/Result_1/a_b_0-2.npy") == pytest.approx(np.full((1, 4), 2), 0.01)
    assert "inputs of your own" in verify(pair_bundle(), results=tmp_path / "device_results").notes[-1]
    assert "--input NAME FILE" in run_py(deploy, tmp_path, "x.npy").stderr
    assert "unequal" in run_py(deploy, tmp_path, "--input", "x", "x.npy", "--input", "h", "short.npy").stderr


@pytest.mark.parametrize("options", [NATIVE, NATIVE | {"fold_preprocessing": True}, {"fold_preprocessing": True}])
def test_integer_edges_take_samples_and_images_alike(tmp_path, options):
    bundle = image_bundle(**options)
    manifest = read_manifest(bundle)
    assert manifest.inputs[0].device.dtype == "uint8"
    for files in ([], sorted(bundle.parent.glob("photos/*"))):
        assert run_py(bundle / "deploy", tmp_path, *files, absent=()).returncode == 0
        hop = device_hop(bundle, tmp_path / "device_results")
        assert hop.status == "passed" and hop.outputs[0].sqnr_db == manifest.parity[-1].outputs[0].sqnr_db


@pytest.mark.parametrize("options", [{}, NATIVE])
def test_state_is_carried_from_call_to_call(tmp_path, options):
    bundle = stateful(tmp_path, **options)
    assert run_py(bundle / "deploy", tmp_path, "--runs", "9").returncode == 0
    assert device_hop(bundle, tmp_path / "device_results").status == "passed"
    forgetful = "call = app.Model.__call__\napp.Model.__call__ = lambda self, feed: self.reset() or call(self, feed)"
    assert run_py(bundle / "deploy", tmp_path, setup=forgetful).returncode == 0
    assert device_hop(bundle, tmp_path / "device_results").status == "failed"


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("app.ort.__version__ = '1.9.0'", "this is 1.9.0. Run: pip install --upgrade"),
        ("app.qnn.__version__ = '2.6.10'", "needs onnxruntime-qnn"),
        ("app.qnn.build_and_package_info.qnn_version = '2.9.0'", "needs qairt"),
        ("app.ort.get_ep_devices = list", "finds no NPU"),
        ("app.qnn.get_qnn_htp_path = lambda: 'absent.so'", "did not load the model"),
    ],
)
def test_an_unfit_runtime_is_refused(tmp_path, setup, words):
    done = run_py(pair_bundle() / "deploy", tmp_path, setup=setup)
    assert done.returncode == 2 and words in done.stderr and not raw_files(tmp_path / "device_results")


def test_a_missing_package_is_named(tmp_path):
    done = run_py(pair_bundle() / "deploy", tmp_path, absent=["onnxruntime_qnn"])
    assert done.returncode and "pip install numpy" in done.stderr and "Traceback" not in done.stderr


def test_the_cpu_runs_only_the_ops_that_the_export_left_to_it(tmp_path):
    bundle = copied(pair_bundle(), tmp_path)
    model = onnx.load(bundle / "deploy/model.onnx")
    # Qualcomm's backend has no Shrink. With these settings it changes nothing.
    model.graph.node[0].input[list(model.graph.node[0].input).index("x:0")] = "shrunk"
    model.graph.node.insert(0, onnx.helper.make_node("Shrink", ["x:0"], ["shrunk"], bias=0.0, lambd=0.0))
    onnx.save(model, bundle / "deploy/model.onnx")
    done = run_py(bundle / "deploy", tmp_path, setup="app.require_files = id")
    assert done.returncode == 2 and "fallback to CPU" in done.stderr
    rewrite(bundle)
    done = run_py(bundle / "deploy", tmp_path)
    assert done.returncode == 0, done.stderr
    assert device_hop(bundle, tmp_path / "device_results").status == "passed"
    assert "did not load" in run_py(bundle / "deploy", tmp_path, setup="app.qnn.get_qnn_htp_path = lambda: 'x'").stderr


def test_the_summary_leads_to_it():
    assert "emulator: python out/deploy/run.py\n" in summary(Path("out"), read_manifest(pair_bundle()))


@pytest.mark.parametrize(("chip", "status"), [("SM8650", 0), ("QCS8650", 0), ("Snapdragon", 0), ("SM8550", 2)])
def test_a_board_with_another_chip_is_refused(tmp_path, chip, status):
    done = run_py(pair_bundle() / "deploy", tmp_path, "--runs", "5", setup=as_board(tmp_path, chip))
    assert done.returncode == status and "meaningless" not in done.stdout
    assert "--soc SM8550" in done.stderr if status else "over 5 run(s)" in done.stdout


def test_earlier_results_go_only_when_new_ones_are_whole(tmp_path):
    deploy, results = pair_bundle() / "deploy", tmp_path / "device_results"
    assert run_py(deploy, tmp_path, "--profile", "basic").returncode == 0 and (results / "profile.csv").exists()
    (results / "Result_9").mkdir()
    (results / "notes.txt").touch()
    assert run_py(deploy, tmp_path, "absent.npz").returncode == 2 and (results / "Result_9").exists()
    assert run_py(deploy, tmp_path).returncode == 0
    names = {path.name for path in results.iterdir()}
    assert names == {"notes.txt", "run.json", "model.sha256", *(f"Result_{index}" for index in range(4))}
    assert "neither empty nor" in run_py(deploy, tmp_path, "--results", ".").stderr


def test_the_script_passes_the_linters(tmp_path):
    script = shutil.copy(image_bundle() / "deploy/run.py", tmp_path)
    for tool in (["ruff", "check", "--no-cache"], ["mypy", "--follow-imports=silent", "--cache-dir", tmp_path]):
        done = subprocess.run([sys.executable, "-m", *tool, script], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
