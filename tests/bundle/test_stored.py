"""Replay, and the bundles of schema version 1."""

import json
import shutil
from pathlib import Path

import pytest

from export_sdk.api.compare import compare
from export_sdk.api.export import export
from export_sdk.api.verify import verify
from export_sdk.bundle.manifest import read_manifest
from export_sdk.cli.main import main
from export_sdk.errors import InputError
from export_sdk.report.html import write_report
from export_sdk.system.jsonable import to_json
from tests.bundle.made_up import read_files
from tests.bundle.released import QUANTISED, STORED
from tests.runners.emulator import needs_emulator


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "stored 模型"))


@pytest.mark.parametrize("bundle", [STORED, QUANTISED])
def test_it_opens_whole(bundle):
    def holds(opened, stored):
        if isinstance(stored, dict):
            return all(key in opened and holds(opened[key], value) for key, value in stored.items())
        if isinstance(stored, list):
            return len(opened) == len(stored) and all(map(holds, opened, stored))
        return opened == stored

    assert holds(to_json(read_manifest(bundle)), json.loads((bundle / "manifest.json").read_bytes()))


def test_the_quantised_one_keeps_its_record_and_its_report(tmp_path):
    manifest = read_manifest(QUANTISED)
    assert manifest.quantization == json.loads((QUANTISED / "manifest.json").read_bytes())["quantization"]
    assert [layer["precision"] for layer in manifest.quantization["layers"]] == ["w8a8", "w8a8", "w8a16"]
    write_report(QUANTISED, manifest, tmp_path / "report.html")
    assert "73% w8a8, 27% w8a16" in (tmp_path / "report.html").read_text("utf-8")


@needs_emulator
def test_the_quantised_one_runs_on_the_emulator_and_replays(tmp_path):
    comparison = compare(QUANTISED, QUANTISED / "model.dlc")
    assert (comparison.status, comparison.mark) == ("passed", "SQNR at least 50 dB")
    again = export(config=QUANTISED, out_dir=tmp_path)
    assert again.passed and again.manifest.quantization["samples"] == read_manifest(QUANTISED).quantization["samples"]
    assert (tmp_path / "model.pb").read_bytes() == (QUANTISED / "model.pb").read_bytes()


@pytest.mark.parametrize("bundle", [STORED, QUANTISED])
def test_it_verifies_until_it_is_altered(bundle, tmp_path):
    stored = Path(shutil.copytree(bundle, tmp_path / "stored 模型"))
    assert verify(stored).status == "passed"
    (stored / "input_list.txt").write_text("other")
    assert verify(stored).status == "failed"


def test_its_report_can_be_drawn_again(stored, tmp_path):
    write_report(stored, read_manifest(stored), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "PASSED: frozen, onnx, hexagon passed." in page and "<img" in page


def test_it_replays_elsewhere_and_stays_as_it_was(stored, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--config", str(stored / "manifest.json"), "--no-dlc", "--json", "--junit", "j.xml"]) == 0
    document = json.loads(capfd.readouterr().out)
    assert (document["bundle"], document["outputs"][0]["name"]) == ("export_out", "add")
    assert document["config"]["input_range"] == [-127.5, 127.5] and (tmp_path / "j.xml").exists()
    assert read_files(stored) == read_files(STORED)


def test_replay_gives_the_same_bytes_and_says_when_the_source_changed(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(stored)
    first = export("checkpoint", out_dir=tmp_path / "first", dlc=False).bundle.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    again = export(config=first / "manifest.json")
    assert (again.bundle / "model.pb").read_bytes() == (first / "model.pb").read_bytes()
    other = export(stored / "model.pb", config=first / "manifest.json")
    warned = [any("hash has changed" in finding.message for finding in r.manifest.findings) for r in (again, other)]
    assert warned == [False, True]


def test_a_live_models_manifest_needs_the_model_again(tmp_path):
    import tensorflow as tf

    function = tf.function(lambda x: 2 * x, input_signature=[tf.TensorSpec([1, 3], name="x")])
    first = export(function, out_dir=tmp_path / "first", dlc=False)
    with pytest.raises(InputError, match="passed live"):
        export(config=first.bundle, out_dir=tmp_path / "again")
    assert export(function, config=first.bundle, out_dir=tmp_path / "again").manifest.inputs == first.manifest.inputs
