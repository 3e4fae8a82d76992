"""deploy/model.onnx is the file that the hexagon hop, verify, run and compare load."""

import shutil

import numpy as np
import onnx
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.errors import InputError
from export_sdk.pipeline import shipped
from export_sdk.qualcomm.native.client import Worker
from export_sdk.system.hashing import sha256
from tests.building import checkpoint, weight
from tests.bundle.made_up import edit_manifest
from tests.runners.emulator import needs_emulator

pytestmark = needs_emulator
BINARY = "deploy/model_qnn.bin"


def exported(folder, name="w", **options):
    path = checkpoint(folder / "model", lambda x: tf.tanh(x @ weight(name, 4, 6)) * 3)
    return export_sdk.export(path, out_dir=folder / "模型 bundle", dlc=True, **options)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("deploy"))


@pytest.fixture
def copy(result, tmp_path):
    return shutil.copytree(result.bundle, tmp_path / "copy")


def put(bundle, name, content):
    """As if the export had written it."""
    (bundle / name).write_bytes(content)
    edit_manifest(bundle, lambda document: document["files"].update({name: sha256(bundle / name)}))


def statuses(verified):
    return {hop.name: hop.status for hop in verified.parity}


@pytest.mark.parametrize("options", [{}, {"precision": "w8a16", "random_calibration": True, "soc": "QCS6490"}])
def test_one_process_compiles_once_and_another_runs_the_file(tmp_path, monkeypatch, options):
    jobs, ask = [], Worker.ask

    def asking(worker, job, *arrays, **arguments):
        jobs.append((job, worker))
        return ask(worker, job, *arrays, **arguments)

    monkeypatch.setattr(Worker, "ask", asking)
    made = exported(tmp_path, **options)
    (compiler,) = (worker for job, worker in jobs if job == "compile")
    loaders = {worker for job, worker in jobs if job == "run_precompiled"}
    assert len(loaders) == 1 and compiler not in loaders
    graph = onnx.load(made.bundle / made.manifest.deploy.model).graph
    assert [node.op_type for node in graph.node] == ["EPContext"]
    assert [graph.input[0].name, graph.output[0].name] == ["x:0", "y:0"]
    assert made.manifest.deploy.soc == options.get("soc", "SM8650")
    assert made.manifest.deploy.least_runtime["qairt"] == made.manifest.versions["qairt"]
    assert statuses(export_sdk.verify(made.bundle)) == {"frozen": "passed", "hexagon": "passed"}


def test_a_failed_bundle_has_none_and_takes_the_earlier_one_away(tmp_path):
    assert (exported(tmp_path).bundle / BINARY).is_file()
    failed = exported(tmp_path, min_sqnr=150)
    assert not failed.passed and failed.manifest.deploy is None
    assert not (failed.bundle / "deploy").exists()


def test_verify_numbers_the_judged_samples_as_the_export_does(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).uniform(-1, 1, (8, 6, 6, 3)).astype(np.float32))
    made = export_sdk.export(samples=tmp_path / "x.npy", precision="w8a16", seed=1, out_dir=tmp_path / "out")
    exported_hop, verified_hop = made.manifest.parity[-1], export_sdk.verify(made.bundle).parity[-1]
    assert verified_hop.outputs[0].worst_sample == exported_hop.outputs[0].worst_sample >= verified_hop.samples


def test_a_damaged_binary_fails_verify(copy):
    content = (copy / BINARY).read_bytes()
    (copy / BINARY).write_bytes(content[:-1] + b"?")
    assert export_sdk.verify(copy).status == "failed"

    put(copy, BINARY, content[: len(content) // 2])
    verified = export_sdk.verify(copy)
    assert statuses(verified) == {"frozen": "passed", "hexagon": "failed"}
    assert verified.status == "failed" and not verified.deployable


def test_another_models_binary_fails_verify_run_and_compare(result, copy, tmp_path):
    other = exported(tmp_path, name="other").bundle
    for name in (BINARY, "deploy/model.onnx"):
        put(copy, name, (other / name).read_bytes())
    assert statuses(export_sdk.verify(copy))["hexagon"] == "failed"
    assert export_sdk.compare(copy, copy / "deploy").status == "failed"
    assert export_sdk.compare(result.bundle, result.bundle / "deploy").status == "passed"
    ours, theirs = (export_sdk.run(one / "deploy/model.onnx").samples[0].tensors["y"].values for one in (copy, other))
    np.testing.assert_array_equal(ours, theirs)


def test_a_host_without_the_emulator_verifies_the_rest(result, monkeypatch):
    monkeypatch.setattr(shipped, "unavailable_reason", lambda: "this host is Darwin on arm64")
    verified = export_sdk.verify(result.bundle)
    assert statuses(verified) == {"frozen": "passed", "hexagon": "skipped"}
    assert verified.status == "passed" and verified.deployable


def test_inner_tensors_come_from_the_graph_behind_it(result):
    assert export_sdk.run(result.bundle / "deploy", fetch="Tanh").samples[0].tensors["Tanh"].values.shape == (1, 6)


def test_it_is_for_one_chip(result):
    with pytest.raises(InputError, match=r"no deploy/model\.onnx for the SM8750"):
        export_sdk.compare(result.bundle, result.bundle / "deploy", soc="SM8750")
    assert export_sdk.compare(result.bundle, result.bundle / "model.dlc", soc="SM8750").status == "passed"


@pytest.mark.parametrize("part", ["model.dlc", "deploy", "deploy/model.onnx"])
def test_inspect_describes_a_file_by_its_bundle(result, part):
    assert export_sdk.inspect(result.bundle / part).manifest == result.manifest


def test_inspect_reads_the_files_outside_their_bundle(result, tmp_path):
    dlc = export_sdk.inspect(shutil.copy(result.bundle / "model.dlc", tmp_path / "renamed.bin"))
    assert dlc.format == "dlc" and result.manifest.versions["qairt"] in dlc.notes[0]
    precompiled = export_sdk.inspect(shutil.copytree(result.bundle / "deploy", tmp_path / "assets"))
    assert [(one.source, one.shape, one.dtype) for one in precompiled.outputs] == [("y:0", (1, 6), "float32")]
    assert "SM8650" in precompiled.notes[0]
    for path in (dlc.path, precompiled.path):
        with pytest.raises(InputError, match="already converted"):
            export_sdk.export(path, out_dir=tmp_path / "out")


def test_inspect_does_not_take_another_dlc_for_the_bundles_own(copy, tmp_path):
    shutil.copy(exported(tmp_path, name="other").bundle / "model.dlc", copy)
    assert export_sdk.inspect(copy / "model.dlc").format == "dlc"
