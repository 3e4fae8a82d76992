import shutil
import subprocess

import pytest

from tests.bundle.scripted import ODD_NAMES, scripted
from tests.stand_ins import HOST_TOOLS, Host, held_by

SNPE = ["snpe-tensorflow-to-dlc", "snpe-dlc-quantize", "snpe-dlc-graph-prepare"]
QAIRT = ["qairt-converter", "qairt-quantizer", "snpe-dlc-graph-prepare"]
QNN = ["qnn-tensorflow-converter", "qnn-model-lib-generator", "qnn-context-binary-generator"]


@pytest.mark.parametrize(
    ("options", "tools"),
    [
        *(({"sdk": sdk, "precision": "w8a8"}, SNPE[:2]) for sdk in ("1.15", "1.25", "1.42", "1.59")),
        ({"sdk": "2.5", "precision": "auto", "soc": "SM8550"}, SNPE),
        ({"sdk": "2.25", "precision": "w8a16"}, SNPE),
        ({"sdk": "2.51"}, SNPE[::2]),
        ({"sdk": "2.25", "converter": "qairt", "precision": "w8a8"}, QAIRT),
        ({"sdk": "2.51", "converter": "qairt", "runtime": "gpu"}, QAIRT[:1]),
        ({"sdk": "2.25", "converter": "qnn", "precision": "w8a16"}, QNN),
        ({"sdk": "2.51", "converter": "qnn", "runtime": "cpu"}, QNN[:2]),
    ],
)
def test_the_chain_runs_with_documented_flags_alone(tmp_path, options, tools):
    bundle, commands = scripted(tmp_path, ["left", "right"], ["a", "b"], **options)
    host = Host(tmp_path / "host", HOST_TOOLS, RELEASE=options["sdk"])
    done = host.run(bundle / "convert.sh")
    assert done.returncode == 0, done.stderr
    assert host.calls == list(commands.values()) and [call[0] for call in host.calls] == tools


def converted(tmp_path, *flags, **options):
    """The script's run, and what its last product holds."""
    bundle, _ = scripted(tmp_path, **{"soc": "SM8550"} | options)
    done = Host(tmp_path / "host", HOST_TOOLS, RELEASE=options.get("sdk", "2.51")).run(bundle / "convert.sh", *flags)
    names = ("model_prepared.*", "*/libmodel.so", "model_quantized.dlc", "model.dlc")
    return done, held_by(next((path for name in names for path in (bundle / "vendor").glob(name)), None))


@pytest.mark.parametrize(
    ("converter", "sdk"), [("snpe", "2.5"), ("snpe", "2.24"), ("qairt", "2.21"), ("qnn", "2.14"), ("qnn", "2.25")]
)
def test_biases_get_32_bits_and_weights_a_range_for_each_channel(tmp_path, converter, sdk):
    done, held = converted(tmp_path, converter=converter, sdk=sdk, precision="w8a16")
    assert (done.returncode, held["activations"], held["biases"], held["per_channel"]) == (0, "16", "32", True)
    assert "Warning" not in done.stderr


def test_the_first_generation_gets_what_it_has_and_says_what_it_lacks(tmp_path):
    done, held = converted(tmp_path, sdk="1.59", soc="SM8350", precision="w8a16")
    assert (held["activations"], held["biases"]) == ("16", "32") and "no documented flag for per-channel" in done.stderr


@pytest.mark.parametrize(
    ("converter", "sdk", "runtime", "bits"),
    [
        ("snpe", "2.24", "htp", None),
        ("snpe", "2.25", "htp", "16"),
        ("qairt", "2.34", "htp", "16"),
        ("qnn", "2.20", "htp", "16"),
        ("qnn", "2.35", "htp", "32"),
        ("qnn", "2.25", "cpu", "32"),
    ],
)
def test_fp16_is_asked_for_where_it_is_not_the_default(tmp_path, converter, sdk, runtime, bits):
    done, held = converted(tmp_path, converter=converter, sdk=sdk, runtime=runtime)
    assert (done.returncode, held.get("float")) == (0, bits)
    assert ("no documented flag for fp16" in done.stderr) == (sdk == "2.24")


@pytest.mark.parametrize(
    ("converter", "sdk", "bits"),
    [("snpe", "2.51", "16"), ("qairt", "2.51", "16"), ("qnn", "2.20", "16"), ("snpe", "2.20", None)],
)
def test_layers_that_the_overrides_keep_in_fp16(tmp_path, converter, sdk, bits):
    overrides = b'{"activation_encodings": {"y:0": [{"bitwidth": 16, "dtype": "float"}]}, "param_encodings": {}}'
    done, held = converted(tmp_path, converter=converter, sdk=sdk, precision="auto", overrides=overrides)
    assert (done.returncode, held.get("float"), "keep in fp16" in done.stderr) == (0, bits, bits is None)


def test_a_chip_that_the_release_lacks_is_named_before_the_tool_fails(tmp_path):
    done, _ = converted(tmp_path, soc="SM8850", sdk="2.20")
    assert done.returncode and "Warning: Release 2.20 of the SDK may lack the SM8850" in done.stderr


def test_a_described_chip_is_prepared_by_its_hexagon(tmp_path):
    done, _ = converted(tmp_path, soc="SM7350:v68:32", precision="w8a8")
    assert done.returncode == 0 and "== prepare" in done.stderr


@pytest.mark.parametrize(
    ("soc", "flags", "platform"),
    [
        ("SM8550", [], "aarch64-android"),
        ("QCS6490", [], "aarch64-oe-linux-gcc11.2"),
        ("QCS6490", ["--target", "aarch64-android"], "aarch64-android"),
        ("SM8550", ["--target=aarch64-ubuntu-gcc9.4"], "aarch64-ubuntu-gcc9.4"),
        ("SM8550", ["--target", "../x"], None),
        ("SM8550", ["--target"], None),
    ],
)
def test_qnns_library_is_built_for_the_devices_system(tmp_path, soc, flags, platform):
    done, held = converted(tmp_path, *flags, converter="qnn", runtime="gpu", soc=soc)
    assert (done.returncode, held.get("t")) == (0 if platform else 2, platform)


def test_odd_names_stay_text(tmp_path):
    bundle, commands = scripted(tmp_path, ODD_NAMES, ODD_NAMES, precision="w8a8")
    host = Host(tmp_path / "host", HOST_TOOLS)
    (host.folder / "link.sh").symlink_to(bundle / "convert.sh")
    assert host.run("sh", "link.sh").returncode == 0
    assert host.calls == list(commands.values()) and all(host.calls[0].count(name) == 2 for name in ODD_NAMES)
    assert (bundle / "vendor/model.dlc").is_file() and not list(tmp_path.rglob("sprung"))


def test_a_missing_sdk_is_explained_before_anything_is_written(tmp_path):
    bundle, _ = scripted(tmp_path)
    done = Host(tmp_path / "host", SNPE[:1]).run(bundle / "convert.sh")
    assert done.returncode == 2 and "snpe-dlc-graph-prepare is not on PATH" in done.stderr and "envsetup" in done.stderr
    assert not (bundle / "vendor").exists()


def test_the_first_failure_stops_the_chain_and_leaves_no_older_result(tmp_path):
    bundle, _ = scripted(tmp_path, precision="w8a8")
    host = Host(tmp_path / "host", SNPE)
    assert host.run(bundle / "convert.sh").returncode == 0
    done = host.run(bundle / "convert.sh", FAILING="snpe-dlc-quantize")
    assert done.returncode == 7 and [call[0] for call in host.calls] == SNPE + SNPE[:2]
    assert [path.name for path in (bundle / "vendor").iterdir()] == ["model.dlc"]


def test_qnn_says_where_it_stopped_without_its_compiler(tmp_path):
    bundle, _ = scripted(tmp_path, converter="qnn")
    done = Host(tmp_path / "host", QNN[:1]).run(bundle / "convert.sh")
    assert "Made vendor/model.cpp only" in done.stderr and "Next" not in done.stderr


def test_a_failed_bundle_needs_force(tmp_path):
    bundle, _ = scripted(tmp_path, passed=False)
    host = Host(tmp_path / "host", SNPE)
    done = host.run(bundle / "convert.sh")
    assert (done.returncode, host.calls) == (1, []) and "--force" in done.stderr
    assert host.run(bundle / "convert.sh", "--forse").returncode == 2
    assert host.run(bundle / "convert.sh", "--force").returncode == 0 and host.calls


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
@pytest.mark.parametrize(
    "options",
    [
        {"inputs": ODD_NAMES, "outputs": ODD_NAMES, "precision": "w8a8"},
        {"outputs": ["$a", "b'"], "converter": "qnn", "passed": False},
        {"sdk": "1.59", "soc": "865", "dlc": False},
        {"converter": "qnn", "runtime": "cpu"},
    ],
)
def test_both_scripts_pass_shellcheck(tmp_path, options):
    bundle, _ = scripted(tmp_path, **options)
    done = subprocess.run(["shellcheck", "convert.sh", "run_on_device.sh"], cwd=bundle, capture_output=True)
    assert (done.stdout, done.returncode) == (b"", 0)
