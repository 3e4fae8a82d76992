import hashlib
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from export_sdk.api.export import export
from export_sdk.api.verify import verify
from export_sdk.cli.main import main
from export_sdk.errors import InputError
from export_sdk.graph import protos
from export_sdk.graph.ir import Graph, constant, make_node, placeholder
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.bundle.made_up import edit_manifest, read_files
from tests.feeds.helpers import noise, picture
from tests.shared import ROOT
from tests.stand_ins import Host, install

FLOAT = np.dtype("float32")
LAYERS = ["one/conv", "one/relu", "two/conv", "two/relu", "three/conv", "head/out"]
COUNT = 12


def colour_model():
    generator = np.random.default_rng(0)
    graph, last = Graph([placeholder("x", "float32", (1, 6, 6, 3))]), "x"
    for name in LAYERS:
        if name.endswith("conv"):
            weights = graph.put(constant(f"{name}/w", generator.normal(size=(3, 3, 3, 3)).astype(FLOAT)))
            last = graph.put(make_node(name, "Conv2D", [last, weights], T=FLOAT, strides=[1] * 4, padding="SAME"))
        else:
            last = graph.put(make_node(name, "Relu", [last], T=FLOAT))
    return graph


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verified")
    protos.write(colour_model(), folder / "model.pb")
    for index in range(COUNT):
        picture(folder / f"photos/{index}.png", noise(6, 6, 3, seed=index))
    options = {"samples": folder / "photos", "scale": 1 / 255, "mean": 0.5, "dlc": False, "out_dir": folder / "bundle"}
    return export(folder / "model.pb", inputs=["x"], outputs=["head/out"], **options).bundle


@pytest.fixture
def bundle(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "moved é")


def replace_file(bundle, name, data):
    """With the hash put right, as someone would who means it."""
    (bundle / name).write_bytes(data)
    edit_manifest(bundle, lambda document: document["files"].update({name: hashlib.sha256(data).hexdigest()}))


def failures(result):
    assert result.status == "failed"
    return {v.name: v.reason for v in (*result.checks, *result.parity) if v.status == "failed"}


def device_run(bundle, change=lambda x: x, graph=None, tensors=("head/out",), spell="{}:0.raw".format):
    """What a device would return for the bundle's input list, rounded as fp16 would."""
    results = bundle.parent / "results"
    with TensorFlowRunner(graph or colour_model()) as runner:
        for index, line in enumerate((bundle / "input_list.txt").read_text().splitlines()):
            fed = change(np.fromfile(bundle / line, "<f4").reshape(1, 6, 6, 3)).reshape(1, 6, 6, 3)
            for name, values in runner.run({"x": fed}, tensors).items():
                file = results / f"Result_{index}" / spell(name)
                file.parent.mkdir(parents=True, exist_ok=True)
                values.astype(np.float16).astype("<f4").tofile(file)
    return results


def with_wrong_weight():
    graph = colour_model()
    graph.put(constant("two/conv/w", graph["two/conv/w"].value[::-1].copy()))
    return graph


def test_a_moved_bundle_passes_and_is_left_as_it_was(bundle, tmp_path):
    (bundle / "my notes.txt").write_text("mine")
    before = read_files(bundle)
    result = verify(bundle, junit=tmp_path / "junit.xml")
    assert (result.status, result.parity[0].name, result.parity[0].samples) == ("passed", "frozen", COUNT)
    assert read_files(bundle) == before
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "0"


@pytest.mark.parametrize("name", ["model.pb", "convert.sh", "samples/0011_x.raw", "expected/Result_3/head_out_0.raw"])
def test_a_changed_or_missing_file_is_named(bundle, name):
    (bundle / name).write_bytes((bundle / name).read_bytes() + b"\0")
    assert name in failures(verify(bundle))["files"]
    (bundle / name).unlink()
    result = verify(bundle)
    assert name in failures(result)["files"] and result.parity[0].status == "skipped"


def test_the_graph_really_runs_again(bundle):
    replace_file(bundle, "model.pb", protos.to_bytes(with_wrong_weight()))
    assert list(failures(verify(bundle))) == ["frozen"]


def test_a_model_that_is_no_graph_fails(bundle):
    replace_file(bundle, "model.pb", b"\xff" * 9)
    assert list(failures(verify(bundle))) == ["files"]


def test_a_graph_that_writes_files_is_not_run(bundle, tmp_path):
    graph = colour_model()
    path = graph.add_constant("path", np.array(bytes(tmp_path / "sprung"), object))
    graph.put(graph["head/out"].but(controls=(graph.add("write", "WriteFile", [path, path]),)))
    replace_file(bundle, "model.pb", protos.to_bytes(graph))
    assert "WriteFile" in failures(verify(bundle))["frozen"]
    assert "WriteFile" in verify(bundle, results=device_run(bundle, lambda x: -x)).notes[0]
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda m: m.update(status="failed"), "export"),
        (lambda m: m["parity"][0].update(status="failed"), "export"),
        (lambda m: m.pop("inputs"), "schema"),
        (lambda m: m["files"].pop("model.pb"), "files"),
        (lambda m: m["files"].pop("convert.sh"), "files"),
        (lambda m: m["files"].pop("samples/0003_x.raw"), "files"),
        (lambda m: m["samples"].update(count=1, origins=["one"]), "files"),
        (lambda m: m["outputs"][0].update(name="../../head/out"), "files"),
        (lambda m: m["outputs"][0].update(shape=[10**6, 10**6]), "frozen"),
        (lambda m: m.update(slices={"head/out": [{"name": "s", "axis": 9, "start": 0, "stop": 2}]}), "files"),
        (lambda m: m.update(slices={"head/out": [{"name": "s", "axis": 3, "start": 0, "stop": 10**12}]}), "files"),
    ],
)
def test_an_edited_manifest_fails(bundle, change, check):
    edit_manifest(bundle, change)
    assert list(failures(verify(bundle))) == [check]


def test_no_path_leads_out_of_the_bundle(bundle, tmp_path):
    outside = shutil.copy(bundle / "model.pb", tmp_path / "outside.pb")
    digest = hashlib.sha256(outside.read_bytes()).hexdigest()
    for name in ("../outside.pb", str(outside)):
        copy = shutil.copytree(bundle, tmp_path / "copy", dirs_exist_ok=True)
        edit_manifest(copy, lambda document, name=name: document["files"].update({name: digest}))
        assert failures(verify(copy))
    (bundle / "model.pb").unlink()
    (bundle / "model.pb").symlink_to(outside)
    assert "model.pb" in failures(verify(bundle))["files"]


def test_bad_usage_is_an_error_not_a_verdict(bundle, tmp_path):
    for path, options in [
        (tmp_path, {}),
        ("", {}),
        (bundle, {"results": tmp_path / "nothing"}),
        (bundle, {"junit": bundle / "report.html"}),
    ]:
        with pytest.raises(InputError):
            verify(path, **options)


@pytest.mark.parametrize(
    "spell",
    ["{}:0.raw".format, "{}_0.raw".format, lambda name: name.replace("/", "_") + "_0.raw", lambda _: "lone.raw"],
)
def test_right_results_pass_in_each_layout(bundle, spell):
    before, results = read_files(bundle), device_run(bundle, spell=spell)
    result = verify(bundle, results=results)
    assert (result.status, result.parity[0].name, result.parity[0].samples) == ("passed", "device", COUNT)
    assert result.report.parent == results and "device" in result.report.read_text("utf-8")
    assert read_files(bundle) == before


def test_the_expected_outputs_are_never_taken_for_a_devices(bundle):
    assert "results are missing" in verify(bundle, results=bundle).parity[0].reason
    assert "say nothing of a device" in verify(bundle, results=bundle / "expected").notes[0]


def test_results_among_the_bundles_own_files_get_no_report(bundle):
    before = read_files(bundle)
    assert verify(bundle, results=bundle / "expected").report is None and read_files(bundle) == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x[..., ::-1], "channels are swapped"),
        (lambda x: x.transpose(0, 3, 1, 2), "NCHW, not NHWC"),
        (lambda x: x + 0.5, "mean is missing"),
        (lambda x: (x + 0.5) * 255 - 0.5, "scale is missing"),
    ],
)
def test_wrong_results_fail_with_their_cause(bundle, change, words):
    result = verify(bundle, results=device_run(bundle, change))
    assert words in failures(result)["device"] and words in result.cause
    assert words in result.report.read_text("utf-8")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: shutil.rmtree(file.parent.parent), "missing: 'Result_11'"),
        (lambda file: file.unlink(), "Result_11 has no file"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4]), "cut off"),
        (lambda file: file.write_bytes(np.float32("nan").tobytes() + file.read_bytes()[4:]), "NaN"),
    ],
)
def test_missing_short_or_nan_results_fail(bundle, damage, words):
    results = device_run(bundle)
    damage(results / "Result_11/head/out:0.raw")
    assert words in failures(verify(bundle, results=results))["device"]


def test_a_cause_shows_through_as_much_noise_as_the_emulator_had(bundle):
    results = device_run(bundle, lambda x: x[..., ::-1] * 1.1)
    assert verify(bundle, results=results).cause is None

    def emulated(manifest):
        noisy = manifest["parity"][0]["outputs"][0] | {"sqnr_db": 14}
        manifest["parity"][-1].update(status="passed", outputs=[noisy])

    edit_manifest(bundle, emulated)
    assert "channels are swapped" in verify(bundle, results=results).cause


def test_debug_dumps_name_the_first_bad_layer(bundle):
    result = verify(bundle, results=device_run(bundle, graph=with_wrong_weight()))
    assert (result.cause, result.parity[0].first_divergence) == (None, None) and "--debug" in result.notes[0]
    result = verify(bundle, results=device_run(bundle, graph=with_wrong_weight(), tensors=LAYERS))
    assert result.parity[0].first_divergence == "two/conv" and "'two/conv'" in failures(result)["device"]


@pytest.mark.parametrize(
    ("config", "status"),
    [({}, "failed"), ({"precision": "w8a8"}, "passed"), ({"precision": "w8a8", "min_sqnr": 28}, "failed")],
)
def test_the_pass_mark_is_the_bundles(bundle, config, status):
    edit_manifest(bundle, lambda document: document["config"].update(config))
    assert verify(bundle, results=device_run(bundle, lambda x: x * 1.05)).status == status


@pytest.mark.parametrize(
    ("ran", "name", "status"),
    [
        (b"ours", "model.dlc", "passed"),
        (b"older", "model.dlc", "failed"),
        (b"vendor's", "vendor/model.dlc", "passed"),
        (b"older", "vendor/model.dlc", "failed"),
        (b"other", "/elsewhere/model.dlc", "skipped"),
    ],
)
def test_results_of_another_dlc_fail(bundle, ran, name, status):
    replace_file(bundle, "model.dlc", b"ours")
    (bundle / "vendor").mkdir()
    (bundle / "vendor/model.dlc").write_bytes(b"vendor's")
    results = device_run(bundle)
    (results / "model.sha256").write_text(f"{hashlib.sha256(ran).hexdigest()}  {name}\r\n")
    result = verify(bundle, results=results)
    assert result.checks[-1].status == status and (result.status == "failed") == (status == "failed")


def test_what_the_script_brings_back_is_what_verify_reads(tmp_path):
    """The stand-in for snpe-net-run returns its input, as this model does for samples above zero."""
    graph = Graph([placeholder("x", "float32", (1, 5)), make_node("y", "Relu", ["x"], T=FLOAT)])
    protos.write(graph, tmp_path / "model.pb")
    options = {"input_range": (1, 2), "sample_count": COUNT, "dlc": False, "out_dir": tmp_path / "bundle"}
    bundle = export(tmp_path / "model.pb", inputs=["x"], outputs=["y"], **options).bundle
    host = Host(tmp_path / "host", ["adb", "snpe-tensorflow-to-dlc", "snpe-dlc-graph-prepare"], DEVICE=str(tmp_path))
    install(host.folder / "bin/snpe-net-run")
    host.run(bundle / "convert.sh")
    host.run(bundle / "run_on_device.sh", "--installed")
    result = verify(bundle, results=host.folder / "device_results")
    assert {verdict.status for verdict in (*result.checks, *result.parity)} == {"passed"}
    assert result.deployable and result.verdict.startswith("PASSED") and not verify(bundle).deployable


def test_the_command(bundle, capfd):
    assert main(["verify", str(bundle), "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["parity"][0]["status"] == "passed"
    assert main(["verify", str(bundle), "--results", str(device_run(bundle, lambda x: x[..., ::-1]))]) == 1
    assert all("channels are swapped" in stream for stream in capfd.readouterr())
    assert main(["verify", str(bundle.parent)]) == 2


@pytest.mark.parametrize(("sign", "status", "words"), [(1, 0, "passed"), (-1, 1, "usual causes were not tried")])
def test_results_are_judged_where_tensorflow_is_not_installed(bundle, sign, status, words):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['tensorflow', 'cv2', 'onnx', 'onnxruntime']))\n"
        "from export_sdk.cli.main import main; sys.exit(main())"
    )
    argv = [sys.executable, "-c", script, "verify", bundle, "--results", device_run(bundle, lambda x: sign * x)]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == status and words in done.stdout, done.stderr
