import shutil
import subprocess

import pytest

from tests.bundle.scripted import ODD_NAMES, scripted
from tests.stand_ins import HOST_TOOLS, Host

SNPE = ["snpe-tensorflow-to-dlc", "snpe-dlc-quantize", "snpe-dlc-graph-prepare"]
QAIRT = ["qairt-converter", "qairt-quantizer", "snpe-dlc-graph-prepare"]
QNN = ["qnn-tensorflow-converter", "qnn-model-lib-generator", "qnn-context-binary-generator"]


@pytest.mark.parametrize(
    ("options", "tools"),
    [
        *(({"sdk": sdk, "precision": "w8a8"}, SNPE[:2]) for sdk in ("1.15", "1.25", "1.42", "1.59")),
        ({"sdk": "2.5", "precision": "auto"}, SNPE),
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
        {"sdk": "1.15", "soc": "855", "dlc": False},
    ],
)
def test_both_scripts_pass_shellcheck(tmp_path, options):
    bundle, _ = scripted(tmp_path, **options)
    done = subprocess.run(["shellcheck", "convert.sh", "run_on_device.sh"], cwd=bundle, capture_output=True)
    assert (done.stdout, done.returncode) == (b"", 0)
