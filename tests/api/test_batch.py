import json
import os
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf

import export_sdk
from export_sdk import Endpoint, ExportConfig, InputError, batch, export, export_for_chips, verify
from export_sdk.cli.main import main
from export_sdk.pipeline import chip_series, stages, stamps
from export_sdk.qualcomm.native.hexagon import unavailable_reason
from tests.api.small_models import command, dense_layers, frozen, with_changed_weight
from tests.building import checkpoint, weight
from tests.bundle.made_up import read_files
from tests.shared import ROOT

CHIPS = ["SM8650", "SM8550"]


def batch_file(folder, models, **shared):
    document = {"out_dir": "out", "dlc": False, "sample_count": 2, **shared, "models": models}
    (folder / "batch.json").write_text(json.dumps(document))
    return folder / "batch.json"


def outcomes(result):
    return [entry.outcome for entry in result.entries]


def junit_totals(path):
    root = ElementTree.parse(path).getroot()
    return {suite.get("name"): (int(suite.get("failures")), int(suite.get("errors"))) for suite in root}


@pytest.fixture
def model(tmp_path):
    return frozen(tmp_path / "net.pb", dense_layers)


@pytest.mark.skipif(unavailable_reason() is not None, reason="no emulator")
def test_each_chip_gets_the_bundle_of_an_export_of_its_own(tmp_path, model, capsys):
    arguments = ["export", model, "--soc", "sm8650, 8 Gen 2", "--out-dir", tmp_path / "out"]
    status, text = command(capsys, *arguments)
    assert status == 0 and text.splitlines()[-1] == "PASSED: of 2 bundles, 2 passed."
    alone = export(model, soc="SM8550", out_dir=tmp_path / "alone").manifest
    second = json.loads((tmp_path / "out/SM8550/manifest.json").read_bytes())
    assert second["config"]["soc"] == "SM8550" and second["files"].keys() == alone.files.keys()
    for name in ("model.pb", "model.onnx", "convert.sh", "run_on_device.sh", "expected/Result_3/out_0.raw"):
        assert second["files"][name] == alone.files[name]
    log = (tmp_path / "out/SM8550/export.log").read_text()
    assert "Freezing" in log and "emulator of the SM8550" in log and "SM8650" not in log
    document = json.loads(command(capsys, *arguments, "--json")[1])
    assert document["deployable"] and [entry["outcome"] for entry in document["entries"]] == ["unchanged"] * 2
    assert 'href="./SM8550/model.dlc"' in (tmp_path / "out/index.html").read_text()


def test_it_goes_on_after_each_kind_of_failure_and_reads_each_model_once(tmp_path, model, capsys):
    frozen(tmp_path / "nan.pb", lambda x: tf.sqrt(x - 5, name="y"))
    models = {
        "absent": {"model": "absent.pb"},
        "asks": {"model": "net.pb", "output": "ou"},
        "nan": {"model": "nan.pb"},
        "blocked": {"model": "net.pb", "dlc": True, "soc": "SM8150"},
        "good": {"model": "net.pb"},
    }
    status = main(["batch", str(batch_file(tmp_path, models, soc=CHIPS)), "--json"])
    shown = capsys.readouterr()
    assert [entry["exit_code"] for entry in json.loads(shown.out)["entries"]] == [2, 2, 2, 2, 1, 1, 3, 0, 0]
    assert status == 3 and shown.err.splitlines()[-1].startswith("Error: 7 of 9 bundles did not pass. blocked/SM8150")
    assert (shown.err.count("Reading the model"), shown.err.count("Checking model.pb against")) == (5, 2)
    totals = junit_totals(tmp_path / "out/junit.xml")
    assert (totals["absent/SM8550"], totals["nan/SM8550"], totals["good/SM8550"]) == ((0, 1), (2, 0), (0, 0))
    assert verify(tmp_path / "out/good/SM8550").status == "passed"
    assert outcomes(batch(tmp_path / "batch.json"))[4:] == ["exported"] * 2 + ["error"] + ["unchanged"] * 2


def test_a_bug_costs_only_its_own_bundle_and_keeps_its_log(tmp_path, model, capsys, monkeypatch):
    write = stages.write_for_target
    monkeypatch.setattr(stages, "write_for_target", lambda *given: 1 / (given[1].soc != CHIPS[0]) and write(*given))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    status, text = command(capsys, "batch", batch_file(tmp_path, {"net": {"model": "net.pb"}}, soc=CHIPS))
    [log] = tmp_path.glob("export_sdk-bug-*.log")
    assert status == 70 and str(log) in text and "ZeroDivisionError" in log.read_text()
    assert [path.parent.name for path in tmp_path.glob("out/net/*/manifest.json")] == [CHIPS[1]]


def rewritten(path, change):
    """With its size and time as they were, where the change allows."""
    before = path.stat()
    path.write_bytes(change(path.read_bytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def other_last_number(data):
    return data[:-4] + np.float32(0.25).tobytes()


CHANGES = {
    "source": lambda folder: with_changed_weight(folder / "net.pb", folder / "net.pb", "w1"),
    "listed sample": lambda folder: rewritten(folder / "far/1.raw", other_last_number),
    "order of samples": lambda folder: rewritten(folder / "list.txt", lambda text: b"\n".join(text.split()[::-1])),
    "label": lambda folder: rewritten(folder / "labels.txt", lambda text: text.replace(b"1.raw 1", b"1.raw 2")),
    "option": lambda folder: rewritten(folder / "batch.json", lambda text: text.replace(b"2.50", b"2.49")),
    "default that is now given": lambda folder: rewritten(
        folder / "batch.json", lambda text: text.replace(b'"sdk"', b'"batch_norm": "moving", "sdk"')
    ),
    "damaged file": lambda folder: rewritten(folder / "out/net/SM8650/model.pb", other_last_number),
    "missing file": lambda folder: (folder / "out/net/SM8650/convert.sh").unlink(),
    "edited manifest": lambda folder: rewritten(
        folder / "out/net/SM8650/manifest.json",
        lambda text: text.replace(b'"deployable": false', b'"deployable": true'),
    ),
    "other export": lambda folder: export(folder / "net.pb", dlc=False, out_dir=folder / "out/net/SM8650"),
    "damaged stamp": lambda folder: rewritten(folder / "out/net/.SM8650.stamp", lambda text: text[:-64]),
    "new package": lambda folder: shutil.copytree(folder / "later-1.0.dist-info", folder / "site/later-1.0.dist-info"),
}


def test_any_change_ends_the_skipping(tmp_path, monkeypatch):
    model = frozen(tmp_path / "net.pb", lambda x: x @ tf.constant(np.eye(4, dtype="float32"), name="w1"))
    for name in ("far", "site", "later-1.0.dist-info"):
        (tmp_path / name).mkdir()
    (tmp_path / "later-1.0.dist-info/METADATA").write_text("Name: later\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    for index in range(8):
        np.eye(4, dtype="<f4")[index % 4].tofile(tmp_path / f"far/{index}.raw")
    (tmp_path / "list.txt").write_text("".join(f"far/{index}.raw\n" for index in range(8)))
    (tmp_path / "labels.txt").write_text("".join(f"far/{index}.raw {index % 4}\n" for index in range(8)))
    file = batch_file(tmp_path, {"net": {"model": "net.pb"}}, samples="list.txt", labels="labels.txt", sdk="2.50")
    assert outcomes(batch(file)) == ["exported"]
    model.touch()
    before = read_files(tmp_path / "out/net")
    assert outcomes(batch(file)) == ["unchanged"] and read_files(tmp_path / "out/net") == before
    for name, change in CHANGES.items():
        change(tmp_path)
        assert outcomes(batch(file)) + outcomes(batch(file)) == ["exported", "unchanged"], name
    assert outcomes(batch(file, force=True)) == ["exported"]

    (tmp_path / "far/0.raw").unlink()
    result = batch(file)
    assert outcomes(result) == ["error"] and not result.passed and result.entries[0].manifest is None
    assert "from an earlier run" in result.index.read_text() and "href" not in result.index.read_text()


@pytest.mark.parametrize("option", ["samples", "calibration"])
def test_each_file_of_a_folder_counts_with_its_name(tmp_path, option):
    def digest():
        return stamps.data_digest(ExportConfig(**{option: tmp_path}), [Endpoint("x", "x:0", (1, 4), "float32")])

    (tmp_path / "cat").mkdir()
    digests = [digest()]
    for name, value in (("a", 0), ("b", 0), ("b", 1)):
        np.save(tmp_path / f"cat/{name}.npy", np.full((1, 4), value, "float32"))
        digests.append(digest())
    (tmp_path / "cat").rename(tmp_path / "dog")
    assert digests[0] is None and len({*digests, digest(), digest()}) == 5


def test_a_file_that_moves_from_the_samples_to_the_calibration_counts(tmp_path):
    config = ExportConfig(samples=tmp_path / "judged", calibration=tmp_path / "fitted")
    inputs = [Endpoint("x", "x:0", (1, 4), "float32")]
    for value, name in enumerate(("judged/a", "judged/b", "fitted/c")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / f"{name}.npy", np.full((1, 4), value, "float32"))
    before = stamps.data_digest(config, inputs)
    (tmp_path / "judged/b.npy").rename(tmp_path / "fitted/b.npy")
    assert stamps.data_digest(config, inputs) not in (before, None)


def test_our_own_code_counts_as_a_version(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "_PACKAGE", tmp_path)
    (tmp_path / "rule.py").write_text("A = 1")
    before = stamps.tools_digest()
    (tmp_path / "rule.py").write_text("A = 2")
    assert stamps.tools_digest() != before


def test_a_source_that_is_replaced_while_it_is_read_is_exported_again(tmp_path, model, monkeypatch):
    load, file = chip_series.load_model, batch_file(tmp_path, {"net": {"model": "net.pb"}})

    def load_then_replace(*given):
        loaded = load(*given)
        time.sleep(0.02)  # A file's time is coarser than the clock.
        with_changed_weight(model, model, "w1")
        return loaded

    with monkeypatch.context() as patched:
        patched.setattr(chip_series, "load_model", load_then_replace)
        batch(file)
    assert outcomes(batch(file)) == ["exported"]


@pytest.mark.skipif(unavailable_reason() is not None, reason="no emulator")
def test_a_bundle_whose_emulator_ran_out_of_time_is_tried_again(tmp_path, model):
    file = batch_file(tmp_path, {"net": {"model": "net.pb"}}, dlc=None, emulator_timeout=0.001)
    assert batch(file).passed and outcomes(batch(file)) == ["exported"]


LAYERS = """import keras
from factors import FACTOR

@keras.saving.register_keras_serializable("mine")
class Scale(keras.layers.Layer):
    def call(self, x):
        return x * FACTOR
"""


def test_each_model_gets_its_own_code_and_a_change_in_what_that_imports_counts(tmp_path):
    import keras

    class Scale(keras.layers.Layer):
        def call(self, x):
            return x

    keras.Sequential([keras.Input((4,), name="x"), keras.layers.Dense(3), Scale(name="y")]).save(tmp_path / "net.keras")
    for name, factor in (("two", 2), ("six", 6)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "layers.py").write_text(LAYERS)
        (tmp_path / name / "factors.py").write_text(f"FACTOR = {factor}")
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    models = {name: {"custom_objects": f"{name}/layers.py"} for name in ("two", "six")}
    file = batch_file(tmp_path, {**models, "script": {"custom_objects": "script.py"}}, model="net.keras")

    def ratio():
        two, six = (np.fromfile(next(tmp_path.glob(f"out/{name}/*/expected/Result_0/*")), "<f4") for name in models)
        return six / two

    result = batch(file)
    assert np.allclose(ratio(), 3) and "sys.exit" in result.entries[2].error
    assert "factors" not in sys.modules and keras.saving.get_registered_object("mine>Scale") is None
    (tmp_path / "six/factors.py").write_text("FACTOR = 10")
    assert outcomes(batch(file))[:2] == ["unchanged", "exported"] and np.allclose(ratio(), 5)
    (tmp_path / "two/layers.py").write_text(LAYERS + "# More.\n")
    assert outcomes(batch(file))[:2] == ["exported", "unchanged"]


BUILDER = """import os, keras, tensorflow.compat.v1 as tf
from factors import FACTOR
tf.flags.DEFINE_float("gain", {gain}, "")
tf.RegisterGradient("StraightThrough")(lambda op, gradient: gradient)
{script}

def build(x):
    terms = [FACTOR, tf.flags.FLAGS["gain"].value, keras.backend.epsilon(), float(os.environ.get("SHIFT", 0))]
    layer = keras.layers.ReLU()
    terms += [keras.backend.image_data_format() == "channels_first", layer.compute_dtype == "float16"]
    return {{layer.name: tf.concat([x * tf.get_variable("w", [4]), tf.constant([list(map(float, terms))])], 1)}}
"""
SCRIPT = """os.chdir(os.path.dirname(os.path.abspath(__file__)))
os.environ["SHIFT"] = "1"
keras.backend.set_epsilon(0.5)
keras.backend.set_image_data_format("channels_first")
keras.mixed_precision.set_global_policy("mixed_float16")
"""


def test_what_a_script_sets_does_not_reach_the_next_model(tmp_path, monkeypatch):
    prefix = checkpoint(tmp_path / "run", lambda x: x * weight("w", 4))
    for name, number, script in (("first", 2, SCRIPT), ("second", 3, "")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "net.py").write_text(BUILDER.format(gain=number, script=script))
        (tmp_path / name / "factors.py").write_text(f"FACTOR = {number}")
    models = {name: {"builder": f"{name}/net.py:build"} for name in ("first", "second")}
    file = batch_file(tmp_path, models, model=str(prefix), input="x:1,4")
    # The project is on the path, and is not the working directory.
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path / "run")
    assert batch(file, out_dir="out").passed
    first, second = (
        np.fromfile(next(tmp_path.glob(f"run/out/{name}/*/expected/Result_0/re_lu_0.raw")), "<f4")[4:]
        for name in models
    )
    np.testing.assert_allclose([first, second], [[2, 2, 0.5, 1, 1, 1], [3, 3, 1e-7, 0, 0, 0]])


KILLED = """import os, signal, sys, export_sdk
def progress(line):
    if os.path.exists(sys.argv[2]) and line == "Writing the bundle":
        signal.raise_signal(signal.SIGKILL)
export_sdk.batch(sys.argv[1], progress=progress)
"""


def test_a_killed_run_keeps_its_finished_bundles_and_no_earlier_verdict(tmp_path, model):
    file = batch_file(tmp_path, {"net": {"model": "net.pb"}}, soc=CHIPS)
    batch(file)
    shutil.rmtree(tmp_path / "out/net" / CHIPS[0])
    with_changed_weight(model, model, "w1")
    killed = subprocess.run([sys.executable, "-c", KILLED, file, tmp_path / "out/net" / CHIPS[0]], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert junit_totals(tmp_path / "out/junit.xml") == {"net/SM8650": (0, 0), "net/SM8550": (0, 1)}
    assert "UNFINISHED" in (tmp_path / "out/index.html").read_text()
    assert outcomes(batch(file)) == ["unchanged", "exported"] and not list(tmp_path.rglob(".export_sdk*"))


def test_the_reference_model_and_a_live_one(tmp_path):
    result = export_for_chips(soc=CHIPS, dlc=False, out_dir=tmp_path / "out")
    assert result.passed and export(config=result.entries[1].bundle, out_dir=tmp_path / "replay").passed
    for factor in (2.0, 3.0):
        live = tf.function(lambda x, factor=factor: x * factor, input_signature=[tf.TensorSpec((1, 4))])
        assert outcomes(export_for_chips(live, soc=CHIPS, dlc=False, out_dir=tmp_path / "out")) == ["exported"] * 2
    with pytest.raises(InputError, match="export_for_chips"):
        export_sdk.export(soc=CHIPS)
    with pytest.raises(InputError, match="only `export` and `batch` take"):
        export_sdk.check(soc=CHIPS)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"soc": ["SM8650", "SM865"]}, "In models.b of .*'SM865' is not a known chip"),
        ({"soc": "SM8650,8 Gen 3"}, "SM8650 twice"),
        ({"soc": "SM8650,"}, "empty name"),
        ({"const": "x"}, "In models.b of"),
    ],
)
def test_a_fault_of_the_file_is_told_before_any_export(tmp_path, model, options, words):
    with pytest.raises(InputError, match=words):
        batch(batch_file(tmp_path, {"a": {}, "b": options}, model="net.pb"))
    assert not (tmp_path / "out").exists()


def test_a_single_bundle_or_a_file_is_no_folder_for_a_batch(tmp_path, model):
    export(model, dlc=False, out_dir=tmp_path / "out")
    for out_dir, words in ((tmp_path / "out", "single bundle"), (model, "is a file")):
        with pytest.raises(InputError, match=words):
            export_for_chips(model, soc=CHIPS, out_dir=out_dir)
    assert not (tmp_path / "out/index.html").exists()


def test_a_repeated_soc_takes_the_last_and_warns(tmp_path, model, capsys):
    assert (
        main(["export", str(model), "--no-dlc", "--out-dir", str(tmp_path / "o"), "--soc=SM8650", "--soc=SM8550"]) == 0
    )
    assert "only 'SM8550' counts. `export --soc SM8650,SM8550`" in capsys.readouterr().err
    assert json.loads((tmp_path / "o/manifest.json").read_bytes())["config"]["soc"] == "SM8550"
