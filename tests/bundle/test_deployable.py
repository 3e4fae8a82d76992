from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.bundle.deployable import deployable
from export_sdk.bundle.manifest import read_manifest
from export_sdk.cli.main import main
from export_sdk.cli.summary import summary
from export_sdk.graph import protos
from export_sdk.parity.verdict import skipped
from export_sdk.records import Check, Finding
from tests.building import const, graph_of
from tests.bundle.made_up import hop, manifest
from tests.bundle.released import QUANTISED, STORED
from tests.runners.emulator import needs_emulator

WHOLE = manifest(parity=(hop("frozen"), hop("onnx"), hop("hexagon")))
BLOCKED = replace(manifest(), findings=(Finding("blocker", "fft", "No FFT."),))
UNPROVED = WHOLE.with_hop(skipped("frozen", "all samples give one output"))


def on_device(record, error=0.0, known="passed"):
    return replace(record.with_hop(hop("device", error)), checks=(Check("device_model", known),))


@pytest.mark.parametrize(
    ("record", "status", "words"),
    [
        (WHOLE, "passed", ""),
        (replace(WHOLE, findings=(Finding("warning", None, "Mind."),)), "passed", ""),
        (replace(WHOLE, checks=(Check("batch_independent", "skipped"),)), "passed", ""),
        (manifest(), "skipped", "no verified DLC. There is no emulator here."),
        (manifest(parity=(hop("frozen"),)), "skipped", "no verified DLC"),
        (replace(manifest(), deployable=True), "skipped", "no verified DLC"),
        (WHOLE.with_hop(skipped("onnx", "it was left out")), "skipped", "not proved"),
        (BLOCKED, "skipped", "No FFT."),
        (replace(WHOLE, findings=BLOCKED.findings), "skipped", "though the DLC passed. No FFT."),
        (UNPROVED, "skipped", "Nothing is proved. All samples give one output."),
        (WHOLE.with_hop(hop("hexagon", 0.5)), "failed", "hexagon failed"),
        (replace(WHOLE, checks=(Check("deterministic", "failed"),)), "failed", "deterministic failed"),
        (replace(WHOLE, status="failed"), "failed", "the bundle failed"),
        (on_device(BLOCKED), "passed", ""),
        (on_device(manifest(), known="skipped"), "skipped", "no verified DLC"),
        (on_device(UNPROVED), "skipped", "Nothing is proved"),
        (on_device(WHOLE, 0.5), "failed", "device failed"),
    ],
)
def test_only_what_exists_and_passed_is_deployable(record, status, words):
    verdict = deployable(record)
    assert verdict.status == status and words in verdict.reason
    assert ("PASSED" in summary(Path("out"), record)) == (status == "passed")


def test_a_device_is_offered_only_for_a_blocked_model_that_has_a_dlc():
    with_dlc = replace(WHOLE, findings=BLOCKED.findings, files={"model.dlc": ""})
    assert "run_on_device.sh" in summary(Path("out"), with_dlc)
    assert "run_on_device.sh" not in summary(Path("out"), BLOCKED)


def dense(x):
    return tf.tanh(tf.matmul(x, const(4, 4)))


def looping(x):
    return tf.while_loop(lambda y: tf.reduce_sum(y) < 50, lambda y: tf.abs(y) + 1, [dense(x)])[0]


def saved(folder, build):
    protos.write(graph_of(build, (1, 4)), folder / "source.pb")
    return str(folder / "source.pb")


def last_case(path):
    case = ElementTree.parse(path).findall(".//testcase")[-1]
    return case.get("name"), [(child.tag, child.get("message")) for child in case]


@pytest.mark.parametrize(
    ("build", "flags", "words"),
    [
        (looping, ["--no-split"], "while loop"),
        (dense, ["--no-dlc"], "--no-dlc"),
        (dense, ["--sdk", "1.68"], "Release 1.68"),
        (dense, ["--soc", "QCS6490"], "no fp16"),
        (dense, ["--soc", "QCS6490", "--runtime", "cpu"], "no verified DLC"),
    ],
)
def test_export_and_verify_say_what_was_not_made_and_exit_0(tmp_path, capfd, build, flags, words):
    bundle, junit = tmp_path / "out", tmp_path / "junit.xml"
    export = ["export", saved(tmp_path, build), "--output", "y", "--out-dir", str(bundle), *flags]
    for command in (export, ["verify", str(bundle)]):
        assert main([*command, "--junit", str(junit)]) == 0
        record, said = read_manifest(bundle), capfd.readouterr().out
        assert (record.status, record.deployable) == ("passed", False) and words in record.undeployable_reason
        assert said.splitlines()[-1].startswith(f"NOT DEPLOYABLE: {record.undeployable_reason}")
        assert "PASSED" not in said and last_case(junit) == ("deployable", [("skipped", record.undeployable_reason)])
    page = (bundle / "report.html").read_text("utf-8")
    assert "NOT DEPLOYABLE" in page and ": not deployable</title>" in page and "PASSED" not in page


@needs_emulator
def test_a_verified_dlc_is_deployable_until_the_bundle_is_altered(tmp_path):
    junit = tmp_path / "junit.xml"
    result = export_sdk.export(saved(tmp_path, dense), out_dir=tmp_path / "out", junit=junit)
    assert (result.deployable, result.manifest.undeployable_reason) == (True, "")
    assert last_case(junit) == ("deployable", [])
    (result.bundle / "model.dlc").write_bytes(b"other")
    altered = export_sdk.verify(result.bundle, junit=junit)
    assert (altered.deployable, altered.verdict) == (False, "FAILED: the bundle was altered.")
    assert last_case(junit)[1][0][0] == "failure"


@pytest.mark.parametrize("bundle", [STORED, QUANTISED])
def test_a_bundle_without_the_key_is_judged_by_its_hops(bundle):
    result = export_sdk.verify(bundle)
    assert read_manifest(bundle).deployable is None
    assert (result.deployable, result.verdict) == (True, "PASSED: frozen, onnx, hexagon passed.")
