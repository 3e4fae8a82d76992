import json
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import tensorflow as tf

import export_sdk
from export_sdk import InputError, batch, export, export_for_chips, verify
from export_sdk.cli.main import main
from export_sdk.pipeline import stages
from tests.api.batches import batch_file, outcomes
from tests.api.small_models import command, dense_layers, frozen, with_changed_weight
from tests.runners.emulator import needs_emulator
from tests.shared import ROOT

CHIPS = ["SM8650", "SM8550"]


def junit_totals(path):
    root = ElementTree.parse(path).getroot()
    return {suite.get("name"): (int(suite.get("failures")), int(suite.get("errors"))) for suite in root}


@pytest.fixture
def model(tmp_path):
    return frozen(tmp_path / "net.pb", dense_layers)


@needs_emulator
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
