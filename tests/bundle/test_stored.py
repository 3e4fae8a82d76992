"""Replay, and the bundle of schema version 1 that every release must open. Never make that bundle again."""

import json
import shutil
from pathlib import Path

import pytest

from export_sdk.api.exporting import export
from export_sdk.api.verification import verify
from export_sdk.bundle.manifest import read_manifest
from export_sdk.cli.main import main
from export_sdk.errors import InputError
from export_sdk.report.html import write_report
from tests.bundle.made_up import read_files

STORED = Path(__file__).parent / "version_1"


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "stored 模型"))


def test_it_verifies_until_it_is_altered(stored):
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
