import hashlib

import pytest

from tests.bundle.scripted import ODD_NAMES, scripted
from tests.stand_ins import HOST_TOOLS, Host, install

SSH = ("--ssh", "me@board.invalid")
LIBRARIES = ["libSNPE.so", "libQnnHtp.so", "libQnnCpu.so", "libQnnModelDlc.so"]


@pytest.fixture
def host(tmp_path):
    sdk = tmp_path / "the sdk"
    for target in ("aarch64-android", "aarch64-oe-linux-gcc11.2"):
        install(sdk / "bin" / target / "snpe-net-run")
        install(sdk / "bin" / target / "qnn-net-run")
        (sdk / "lib" / target).mkdir(parents=True)
        for library in LIBRARIES:
            (sdk / "lib" / target / library).touch()
    for version in (73, 75):
        (sdk / f"lib/hexagon-v{version}/unsigned").mkdir(parents=True)
        (sdk / f"lib/hexagon-v{version}/unsigned/libSnpeHtpV{version}Skel.so").touch()
    (tmp_path / "scratch").mkdir()
    places = {"SNPE_ROOT": sdk, "DEVICE": tmp_path / "device", "TMPDIR": tmp_path / "scratch"}
    return Host(tmp_path / "host", ["adb", "ssh", "scp", *HOST_TOOLS], **{k: str(v) for k, v in places.items()})


def net_run(host):
    return " ".join(next(call for call in reversed(host.calls) if call[0].endswith("net-run")))


@pytest.mark.parametrize(
    ("options", "command", "file"),
    [
        ((), "snpe-net-run --container model.dlc --use_dsp", "y:0.raw"),
        (("--serial", "a b", "--runtime=gpu", "--debug"), "snpe-net-run --container model.dlc --use_gpu", "y:0.raw"),
        ((*SSH, "--port", "2222"), "snpe-net-run --container model.dlc --use_dsp", "y:0.raw"),
        ((*SSH, "--tool", "qnn"), "qnn-net-run --backend libQnnHtp.so --model libQnnModelDlc.so --dlc_path", "y_0.raw"),
    ],
)
def test_there_and_back(tmp_path, host, options, command, file):
    bundle, _ = scripted(tmp_path)
    before = sorted(bundle.rglob("*"))
    done = host.run(bundle / "run_on_device.sh", *options)
    assert done.returncode == 0, done.stderr
    results = host.folder / "device_results"
    assert net_run(host).startswith(command) and ("--debug" in net_run(host)) == ("--debug" in options)
    assert (results / "Result_2" / file).read_bytes() == (bundle / "samples/0002_x.raw").read_bytes()
    assert (results / "model.sha256").read_text() == hashlib.sha256(b"ours").hexdigest() + "  model.dlc\n"
    assert sorted(bundle.rglob("*")) == before and not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("tool", ["snpe", "qnn"])
def test_the_vendors_tools_are_asked_for_a_profile(tmp_path, host, tool):
    bundle, _ = scripted(tmp_path)
    assert host.run(bundle / "run_on_device.sh", "--tool", tool).returncode == 0 and "profil" not in net_run(host)
    assert host.run(bundle / "run_on_device.sh", "--tool", tool, "--profile", "detailed").returncode == 0
    assert net_run(host).endswith("--profiling_level detailed")


def test_only_the_libraries_of_the_tool_and_the_chip_are_pushed(tmp_path, host):
    bundle, _ = scripted(tmp_path, soc="SM8550")
    host.run(bundle / "run_on_device.sh")
    assert {path.name for path in (tmp_path / "device").rglob("*.so")} == {"libSNPE.so", "libSnpeHtpV73Skel.so"}


@pytest.mark.parametrize(
    ("options", "made", "command"),
    [
        ({}, "vendor/model_prepared.dlc", "snpe-net-run --container"),
        ({"converter": "qnn"}, "vendor/model_prepared.bin", "--retrieve_context model.bin"),
        (
            {"converter": "qnn", "runtime": "cpu"},
            "vendor/aarch64-android/libmodel.so",
            "libQnnCpu.so --model libmodel.so",
        ),
    ],
)
def test_the_vendors_model(tmp_path, host, options, made, command):
    bundle, _ = scripted(tmp_path, dlc=False, **options)
    assert "Run convert.sh first" in host.run(bundle / "run_on_device.sh").stderr
    host.run(bundle / "convert.sh")
    assert host.run(bundle / "run_on_device.sh").returncode == 0 and command in net_run(host)
    digest = hashlib.sha256((bundle / made).read_bytes()).hexdigest()
    assert (host.folder / "device_results/model.sha256").read_text() == f"{digest}  {made}\n"


@pytest.mark.parametrize(("tool", "first"), [("snpe", "%a:0 $(b):0"), ("qnn", "samples/0000_x.raw")])
def test_snpe_is_asked_for_every_output(tmp_path, host, tool, first):
    bundle, _ = scripted(tmp_path, outputs=["a", "$(b)"])
    host.run(bundle / "run_on_device.sh", "--tool", tool)
    assert next((tmp_path / "device").rglob("input_list.txt")).read_text().splitlines()[0] == first


def test_odd_names_stay_text_on_a_board_that_has_the_sdk(tmp_path, host):
    bundle, _ = scripted(tmp_path, ODD_NAMES, ODD_NAMES)
    install(host.folder / "bin/snpe-net-run")
    assert host.run(bundle / "run_on_device.sh", *SSH, "--installed", "--results", "a $b", SNPE_ROOT="").returncode == 0
    assert (host.folder / "a $b/Result_0").is_dir()
    assert not list(tmp_path.rglob("sprung")) and not list((tmp_path / "device").rglob("*.so"))


def test_earlier_results_go_only_when_new_ones_have_come(tmp_path, host):
    bundle, _ = scripted(tmp_path)
    results = host.folder / "device_results"
    host.run(bundle / "run_on_device.sh")
    (results / "Result_9").mkdir()
    (results / "notes.txt").touch()
    for fault in ({"FAILING": "adb"}, {"FAILING": "snpe-net-run"}, {"NO_RESULTS": "1"}):
        assert host.run(bundle / "run_on_device.sh", **fault).returncode == 1 and (results / "Result_9").exists()
    assert host.run(bundle / "run_on_device.sh").returncode == 0
    assert (results / "notes.txt").exists() and not (results / "Result_9").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--results", "bin"], "neither empty nor"),
        (["--results"], "needs a value"),
        (["--sdk-root", ""], "SDK was not found"),
        (["--target", "mips"], "has no snpe-net-run"),
        (["--ssh", "-v"], "USER@HOST"),
        (["--remote-dir", "relative/folder"], "absolute path"),
        (["--remote-dir", "/data/local/tmp/a b"], "only letters"),
        (["--model", "nothing.dlc"], "not a file"),
        (["--runtime", "npu"], "cpu, gpu or htp"),
        (["--tool", "tflite"], "snpe or qnn"),
        (["--tool", "ort", *SSH], "has no deploy/"),
        (["--profile", "all"], "basic or detailed"),
        (["--fast"], "unknown option"),
    ],
)
def test_bad_usage_reaches_no_device(tmp_path, host, options, words):
    bundle, _ = scripted(tmp_path)
    done = host.run(bundle / "run_on_device.sh", *options)
    assert (done.returncode, host.calls) == (2, []) and words in done.stderr


def test_a_failed_bundle_needs_force(tmp_path, host):
    bundle, _ = scripted(tmp_path, passed=False)
    assert (host.run(bundle / "run_on_device.sh").returncode, host.calls) == (1, [])
    assert host.run(bundle / "run_on_device.sh", "--force").returncode == 0
    assert "failed.dlc" in (host.folder / "device_results/model.sha256").read_text()
