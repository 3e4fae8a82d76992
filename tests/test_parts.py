"""Models that are split between the NPU and the host, from the export to the app."""

import re
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk import limits
from export_sdk.errors import BlockedError
from export_sdk.lowering.host import suppression
from export_sdk.pipeline import part_files
from export_sdk.pipeline.part_verdict import with_parts
from export_sdk.records import Hop, OutputParity
from tests.app.apps import copied, run_py
from tests.app.compiling import follow_the_readme, needs_compiler, needs_headers
from tests.building import const, control_flow, noise
from tests.bundle.made_up import edit_manifest
from tests.runners.emulator import needs_emulator
from tests.stand_ins import HOST_TOOLS, Host

pytestmark = needs_emulator


def dense(x, width, seed=1, name=None):
    return tf.matmul(x, const(x.shape[-1], width, seed=seed) / np.sqrt(x.shape[-1]), name=name)


def detector(x, threshold=0.5):
    raw = tf.reshape(dense(tf.nn.relu(dense(x, 32)), 60, seed=2) * 6, [12, 5])
    start = np.arange(12, dtype=np.float32)[:, None] + tf.sigmoid(raw[:, :2])
    boxes, scores = tf.concat([start, start + 1 + tf.sigmoid(raw[:, 2:4])], 1), tf.sigmoid(raw[:, 4])
    chosen = tf.image.non_max_suppression(boxes, scores, 12, 0.8, threshold)
    return {"boxes": tf.gather(boxes, chosen), "scores": tf.gather(scores, chosen)}


def spectral(x):
    return {"y": dense(tf.abs(tf.signal.rfft(dense(x, 30))), 8, seed=2)}


def saved(folder, build, count=6):
    """The options that export it."""
    with tf.Graph().as_default() as graph:
        outputs = [tf.identity(y, name).op.name for name, y in build(tf.placeholder(tf.float32, (1, 16), "x")).items()]
    folder.mkdir(exist_ok=True)
    (folder / "source.pb").write_bytes(graph.as_graph_def().SerializeToString())
    np.save(folder / "samples.npy", noise(count, 1, 16))
    return {"model": folder / "source.pb", "outputs": outputs, "samples": folder / "samples.npy"}


def exported(folder, build, count=6, **options):
    return export_sdk.export(**saved(folder, build, count), out_dir=folder / "bundle", **options)


def places(result):
    return [part.runs_on for part in result.parts]


@pytest.fixture(scope="module")
def detecting(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("detector"), detector, dlc=True)


def test_a_detector_is_judged_by_its_detections_with_the_suppression_on_the_host(detecting):
    manifest, bundle = detecting.manifest, detecting.bundle
    npu, host = manifest.parts
    assert manifest.deployable and (npu.runs_on, npu.mac_share, host.dlc) == ("npu", 1, None)
    assert "non-maximum suppression" in host.reason and "suppression" in (bundle / "report.html").read_text()
    assert zipfile.is_zipfile(bundle / npu.dlc) and not (bundle / "model.dlc").exists()
    assert {output.kind for output in manifest.parity[2].outputs} == {"detections"}
    ops = [node.op_type for node in onnx.load(bundle / "deploy/model.onnx").graph.node]
    assert ops.count("EPContext") == ops.count("NonMaxSuppression") == 1 and not {"MatMul", "Gemm"} & set(ops)


def test_the_other_commands_and_the_app_run_it_whole(detecting, tmp_path):
    bundle = detecting.bundle
    assert [hop.status for hop in export_sdk.verify(bundle).parity] == ["passed", "passed"]
    assert export_sdk.compare(bundle / "model.pb", bundle / "deploy/model.onnx").status == "passed"
    assert run_py(bundle / "deploy", tmp_path).returncode == 0
    assert export_sdk.verify(bundle, results=tmp_path / "device_results").status == "passed"
    refused = Host(tmp_path / "host", []).run(bundle / "run_on_device.sh", "--tool", "snpe")
    assert refused.returncode == 2 and "this model is split" in refused.stderr


def test_a_device_may_find_another_number_of_boxes(detecting, tmp_path):
    assert run_py(detecting.bundle / "deploy", tmp_path).returncode == 0
    for path in (tmp_path / "device_results").glob("Result_*/*.raw"):
        path.write_bytes(path.read_bytes()[: 16 if "boxes" in path.name else 4])
    hop = export_sdk.verify(detecting.bundle, results=tmp_path / "device_results").parity[-1]
    assert hop.status == "failed" and not any(output.problem for output in hop.outputs) and "bytes" not in hop.reason


@needs_compiler
@needs_headers
def test_the_cpp_program_runs_it_whole(detecting, tmp_path):
    bundle = copied(detecting.bundle, tmp_path)
    done = follow_the_readme(bundle)
    assert done.returncode == 0, done.stderr
    assert export_sdk.verify(bundle, results=bundle / "cpp_results").parity[0].status == "passed"


def test_check_shows_the_split_that_the_export_makes(detecting, tmp_path):
    options = saved(tmp_path, detector)
    result = export_sdk.check(**options)
    made = tuple(replace(part, pb=None, dlc=None, input_list=None) for part in detecting.manifest.parts)
    assert result.status == "passed" and result.parts == made
    assert export_sdk.check(**options, split=False).status == "blocked"


def test_no_split_forbids_it(tmp_path):
    with pytest.raises(BlockedError, match="NonMaxSuppression"):
        exported(tmp_path, detector, split=False, dlc=True)


def test_a_wrong_host_part_fails(tmp_path, monkeypatch):
    right = suppression.RULES["NonMaxSuppressionV3"]

    def but_the_best(b, node):
        return b.emit("Slice", *right(b, node), b.integers([1]), b.integers([99]))

    monkeypatch.setitem(suppression.RULES, "NonMaxSuppressionV3", but_the_best)
    result = exported(tmp_path, detector)
    assert [hop.status for hop in result.manifest.parity] == ["passed", "failed", "failed"]
    assert result.manifest.parts[0].dlc == "parts/1/failed.dlc" and not (result.bundle / "deploy").exists()


def test_samples_without_a_detection_prove_nothing(tmp_path):
    manifest = exported(tmp_path, lambda x: detector(x, threshold=2.0), count=1).manifest
    assert manifest.status == "passed" and not manifest.deployable and "no detection" in manifest.undeployable_reason


def test_parts_that_are_not_the_model_fail_their_check(tmp_path, monkeypatch):
    extract = part_files.extract

    def with_relu_as_abs(model, names):
        part = extract(model, names)
        return replace(part, graph=part.graph.with_nodes(n.but(op="Abs") if n.op == "Relu" else n for n in part.graph))

    assert places(exported(tmp_path, detector, dlc=False).manifest) == ["npu", "host"]
    monkeypatch.setattr(part_files, "extract", with_relu_as_abs)
    manifest = exported(tmp_path, detector, dlc=False).manifest
    assert manifest.status == "failed" and (manifest.checks[-1].name, manifest.checks[-1].status) == ("parts", "failed")


@pytest.mark.parametrize(
    ("whole", "slack", "status"),
    [("passed", -2, "passed"), ("passed", -9, "failed"), ("passed", None, "failed"), ("skipped", -2, "failed")],
)
def test_only_a_narrow_miss_of_a_part_is_excused_by_the_outputs(whole, slack, status):
    part = Hop("hexagon", "failed", "off", outputs=(OutputParity("raw", False, slack_db=slack),), first_divergence="a")
    hop, findings = with_parts(Hop("hexagon", whole), {2: part})
    assert (hop.status, len(findings)) == (status, status == "passed")
    assert hop.first_divergence == ("a" if status == "failed" else None)


def test_two_quantised_parts_share_one_calibration_and_one_script(tmp_path):
    np.save(tmp_path / "calibration.npy", noise(40, 1, 16))
    options = {"soc": "QCS6490", "precision": "w8a16", "io": "native", "calibration": tmp_path / "calibration.npy"}
    result = exported(tmp_path, spectral, **options)
    manifest, bundle = result.manifest, result.bundle
    assert manifest.deployable and places(manifest) == ["npu", "host", "npu"]
    assert [end.device.dtype for end in (*manifest.inputs, *manifest.outputs)] == ["uint16", "uint16"]
    assert len((bundle / manifest.parts[2].calibration_list).read_text().splitlines()) == 40
    assert export_sdk.verify(bundle).deployable
    host = Host(tmp_path / "host", HOST_TOOLS)
    assert host.run(bundle / "convert.sh").returncode == 0 and host.calls == list(manifest.commands.values())
    assert manifest.parts[0].quantised_pb in manifest.commands["convert"]
    assert manifest.parts[2].quantised_pb in manifest.commands["convert_3"]
    assert len(list(bundle.glob("vendor/part_[13]/model_prepared.dlc"))) == 2
    edit_manifest(bundle, lambda document: document["files"].pop(manifest.parts[2].dlc))
    assert export_sdk.verify(bundle).status == "failed"


def test_integers_leave_the_box_decoding_to_the_host(tmp_path):
    result = export_sdk.check(**saved(tmp_path, detector), precision="w8a8")
    [edge] = result.parts[0].outputs
    assert places(result) == ["npu", "host"] and np.prod(edge.shape) == 60


def test_an_op_that_the_npu_refuses_goes_to_the_host(tmp_path):
    def build(x):
        return {"y": dense(tf.sinh(dense(x, 16), "odd"), 8, seed=2)}

    manifest = exported(tmp_path, build).manifest
    assert manifest.deployable and places(manifest) == ["npu", "host", "npu"] and "'odd'" in manifest.parts[1].reason
    assert places(export_sdk.check(**saved(tmp_path, build))) == places(manifest)


def test_what_neither_side_can_run_is_cut_off_and_the_cut_keeps_the_suppression(tmp_path):
    def build(x):
        return detector(tf.identity(tf.math.lgamma(x + 3, "odd"), "features"))

    options = saved(tmp_path, build)
    result = export_sdk.export(**options, out_dir=tmp_path / "bundle")
    for findings in (result.manifest.findings, export_sdk.check(**options).findings):
        assert [finding.nodes for finding in findings if finding.severity == "blocker"] == [("odd",)]
    assert not result.manifest.deployable
    assert any("--input odd:0:1,16 --output boxes --output scores" in finding.fix for finding in findings)
    assert export_sdk.export(**options, inputs="odd:0:1,16", out_dir=tmp_path / "bundle").manifest.deployable


def in_a_branch(x):
    features = dense(x, 16)
    odd = tf.math.lgamma(features + 9)
    return {"y": tf.cond(features[0, 0] > 0, lambda: features * 2 + odd, lambda: features - odd)}


def tiled_suppression(x):
    raw = tf.reshape(dense(tf.nn.relu(dense(x, 64)), 60), [12, 5])
    boxes, scores = tf.sigmoid(raw[:, :4]), tf.sigmoid(raw[:, 4])
    chosen, _ = tf.image.non_max_suppression_padded(boxes, scores, 5, 0.5, 0.3, pad_to_max_output_size=True)
    return {"boxes": tf.gather(boxes, chosen)}


@pytest.mark.parametrize("build", [in_a_branch, tiled_suppression])
def test_a_cut_does_not_end_inside_a_branch(tmp_path, build):
    options = saved(tmp_path, build)
    [fix] = [finding.fix for finding in export_sdk.check(**options).findings if finding.message.startswith("A cut")]
    outputs = re.findall(r"--output ([^ ,]+)", fix)
    assert not any("switch" in name for name in outputs)
    assert export_sdk.check(**options | {"outputs": outputs}).status == "passed"


@pytest.mark.parametrize("version", [1, 2])
def test_the_outputs_of_a_detector_that_maps_over_its_images_are_found(tmp_path, version):
    def of_image(x):
        scores = detector(x[None])["scores"]
        return tf.pad(scores, [[0, 12 - tf.size(scores)]]), tf.shape(scores)[0]

    def build(x):
        with control_flow(version):
            features = dense(tf.map_fn(tf.tanh, x), 16)
            scores, count = tf.map_fn(of_image, features, fn_output_signature=(tf.float32, tf.int32))
        return {"scores": scores, "num_detections": count}

    result = export_sdk.check(model=saved(tmp_path, build)["model"])
    assert [output.name for output in result.outputs] == ["scores", "num_detections"]
    assert places(result) == ["npu", "host"]


def test_a_very_long_graph_is_compiled_in_parts_that_end_where_it_is_narrow(tmp_path, monkeypatch):
    def build(x):
        for seed in range(3):
            x = tf.add_n([tf.nn.relu(dense(x, 16, seed=4 * seed + branch)) for branch in range(4)]) / 2
        return {"y": x}

    monkeypatch.setattr(limits, "WHOLE_NODES", 20)
    monkeypatch.setattr(limits, "PART_NODES", 14)
    manifest = exported(tmp_path, build).manifest
    assert manifest.deployable and places(manifest) == ["npu"] * 3
    assert [(len(part.outputs), round(part.mac_share, 2)) for part in manifest.parts] == [(1, 0.33)] * 3


def overflowing(x):
    wide = tf.nn.relu(tf.nn.bias_add(dense(x * 300, 32) * 3000, const(32) * 1e5))
    return {"y": dense(wide, 8, seed=2) * 1e-5}


def test_an_overflow_between_two_layers_is_rescaled_and_the_model_stays_whole(tmp_path):
    manifest = exported(tmp_path, overflowing).manifest
    assert manifest.deployable and not manifest.parts and "rescale" in [change.name for change in manifest.changes]


def log_energies(x):
    return {"y": dense(tf.nn.relu(dense(tf.log(tf.square(dense(x, 16) * 3e4) + 1), 64, seed=2)), 8, seed=3)}


def test_a_front_end_that_fp16_cannot_hold_goes_to_the_host(tmp_path):
    manifest = exported(tmp_path, log_energies).manifest
    assert manifest.deployable and any("fp16" in part.reason for part in manifest.parts)
    assert manifest.parts[-1].runs_on == "npu" and manifest.parts[-1].mac_share > 0.8
    assert exported(tmp_path, log_energies, split=False).manifest.parity[2].status == "failed"


def test_small_results_of_a_sigmoid_get_a_form_that_keeps_them(tmp_path):
    manifest = exported(tmp_path, lambda x: {"y": tf.sigmoid(dense(x, 16) - 8) * 1000}).manifest
    assert manifest.deployable and not manifest.parts
    assert any("the sigmoid is" in change.description for change in manifest.changes)
