import hashlib

import pytest

from tests.bundle.scripted import ODD_NAMES, scripted
from tests.stand_ins import HOST_TOOLS, Host, install, install_sdk

SSH = ("--ssh", "me@board.invalid")
ANDROID, LINUX = "aarch64-android", "aarch64-oe-linux-gcc11.2"
OLD_SKELS = ["dsp/libsnpe_dsp_v66_domains_v2_skel.so", "dsp/libSnpeHtpV73Skel.so"]


@pytest.fixture
def host(tmp_path):
    skels = [f"hexagon-v{v}/unsigned/lib{tool}HtpV{v}Skel.so" for v in (73, 75) for tool in ("Snpe", "Qnn")]
    sdk = install_sdk(tmp_path / "the sdk", [ANDROID, LINUX], [*skels, "hexagon-v66/unsigned/libSnpeDspV66Skel.so"])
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
    assert host.run(bundle / "run_on_device.sh", HEXAGON="73").returncode == 0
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


@pytest.mark.parametrize(
    ("release", "soc", "folder", "options"),
    [
        ("1.25", "865", "aarch64-android-clang6.0", ()),
        ("1.59", "865", "aarch64-android-clang8.0", ()),
        ("2.7", "SM8550", "aarch64-android-clang8.0", ()),
        ("2.7", "SM8550", "aarch64-ubuntu-gcc7.5", SSH),
        ("2.7", "SM8550", "arm-android-clang8.0", ("--target", "arm-android-clang8.0")),
    ],
)
def test_the_folders_of_older_releases_are_found(tmp_path, host, release, soc, folder, options):
    bundle, _ = scripted(tmp_path, sdk=release, soc=soc)
    sdk = install_sdk(tmp_path / "old", ["x86_64-linux-clang", folder], OLD_SKELS)
    device = {"RELEASE": release, "HEXAGON": "66" if soc == "865" else "73"}
    done = host.run(bundle / "run_on_device.sh", "--sdk-root", sdk, *options, **device)
    assert done.returncode == 0, done.stderr
    assert next((tmp_path / "device").rglob("libSNPE.so")).read_text() == folder
    assert ("unsignedPD:ON" in net_run(host)) == (release == "1.59")


def test_the_user_chooses_between_several_linux_systems(tmp_path, host):
    bundle, _ = scripted(tmp_path, soc="SM8550")
    sdk = install_sdk(tmp_path / "old", ["aarch64-oe-linux-gcc8.2", "aarch64-ubuntu-gcc7.5"], OLD_SKELS)
    done = host.run(bundle / "run_on_device.sh", "--sdk-root", sdk, *SSH)
    assert (done.returncode, host.calls) == (2, []) and "aarch64-oe-linux-gcc8.2 aarch64-ubuntu-gcc7.5" in done.stderr
    assert "no folder for such a device" in host.run(bundle / "run_on_device.sh", "--sdk-root", sdk).stderr


@pytest.mark.parametrize(("soc", "tool"), [("SM8850", "snpe"), ("865", "qnn")])
def test_without_a_skel_only_the_cpu_is_tried(tmp_path, host, soc, tool):
    bundle, _ = scripted(tmp_path, soc=soc)
    done = host.run(bundle / "run_on_device.sh", "--tool", tool, "--target", ANDROID)
    assert (done.returncode, host.calls) == (2, []) and "no skel library" in done.stderr
    assert host.run(bundle / "run_on_device.sh", "--tool", tool, "--runtime", "cpu").returncode == 0


def test_further_flags_reach_the_tool_as_they_are(tmp_path, host):
    bundle, _ = scripted(tmp_path, sdk="1.59", soc="865")
    flags = ["--perf_profile", "burst", "--platform_options", "unsignedPD:OFF;a b:$HOME"]
    assert host.run(bundle / "run_on_device.sh", "--", *flags, RELEASE="1.59", HEXAGON="66").returncode == 0
    call = next(call for call in host.calls if call[0] == "snpe-net-run")
    assert call[-4:] == flags and call.count("--platform_options") == 1


def test_after_our_dlc_fails_the_other_routes_are_named_and_work(tmp_path, host):
    bundle, _ = scripted(tmp_path)
    advice = host.run(bundle / "run_on_device.sh", FAILING="snpe-net-run").stderr
    assert "--tool qnn" in advice and "--model vendor" in advice and "--tool ort" not in advice
    assert host.run(bundle / "run_on_device.sh", "--tool", "qnn").returncode == 0
    host.run(bundle / "convert.sh")
    assert "other routes" not in host.run(bundle / "run_on_device.sh", "--model", "vendor", NO_RESULTS="1").stderr


def test_a_linux_board_gets_a_library_for_linux(tmp_path, host):
    bundle, _ = scripted(tmp_path, dlc=False, converter="qnn", runtime="cpu")
    host.run(bundle / "convert.sh")
    assert f"convert.sh --target {LINUX}" in host.run(bundle / "run_on_device.sh", *SSH).stderr
    host.run(bundle / "convert.sh", "--target", LINUX)
    assert host.run(bundle / "run_on_device.sh", *SSH).returncode == 0


@pytest.mark.parametrize("options", [{"runtime": "gpu"}, {"soc": "865", "precision": "w8a8"}])
def test_qairts_model_is_for_the_runtime(tmp_path, host, options):
    bundle, _ = scripted(tmp_path, dlc=False, converter="qairt", **options)
    host.run(bundle / "convert.sh")
    done = host.run(bundle / "run_on_device.sh", HEXAGON="66")
    assert done.returncode == 0, done.stderr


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
        (["--", "--container=other.dlc"], "this script sets it"),
        (["--", "it's"], "single quote"),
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
