"""What `verify --results` and run_on_device.sh make of run.py."""

import shutil
import sys

import pytest

from export_sdk import verify
from export_sdk.cli.main import main
from export_sdk.records import Finding
from export_sdk.system.hashing import sha256
from tests.app.apps import as_board, copied, edit_record, image_bundle, pair_bundle, rewrite, run_py
from tests.runners.emulator import needs_emulator
from tests.stand_ins import Host

pytestmark = needs_emulator
BOARD = ("--tool", "ort", "--ssh", "me@board.invalid")


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulated")
    assert run_py(pair_bundle() / "deploy", folder).returncode == 0
    return folder / "device_results"


@pytest.fixture
def results(emulated, tmp_path):
    return shutil.copytree(emulated, tmp_path / "pulled/device_results")


@pytest.fixture
def blocked(tmp_path):
    """A bundle that only a device can prove."""
    bundle = copied(pair_bundle(), tmp_path)
    rewrite(bundle, findings=(Finding("blocker", None, "The manual forbids it."),))
    return bundle


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "host", ["adb", "ssh", "scp", "snpe-net-run"], DEVICE=str(tmp_path / "device"))


@pytest.mark.parametrize("above", [False, True])
def test_the_emulator_is_no_device(blocked, results, above):
    result = verify(blocked, results=results.parent if above else results)
    assert (result.status, result.checks[-1].status, result.deployable) == ("passed", "skipped", False)
    assert "device (emulated) passed" in result.verdict
    page = result.report.read_text("utf-8")
    assert "meaningless on the emulator" in page and "results from a device" not in page


def test_a_board_proves_the_bundle_and_its_timings_are_shown(blocked, tmp_path, capfd):
    run_py(blocked / "deploy", tmp_path, setup=as_board(tmp_path, "SM8650"))
    result = verify(blocked, results=tmp_path / "device_results")
    run = result.parity[0].run
    assert result.deployable and "deploy/model_qnn.bin" in result.checks[-1].reason
    figures = f"100 runs: median {run.median_ms:.3f} ms, 95th percentile {run.p95_ms:.3f} ms."
    assert 0 < run.median_ms <= run.p95_ms and figures in result.report.read_text("utf-8")
    assert main(["verify", str(blocked), "--results", str(tmp_path / "device_results")]) == 0
    assert figures in capfd.readouterr().out


def test_another_chip_proves_nothing_of_the_target(blocked, tmp_path):
    run_py(blocked / "deploy", tmp_path, "--any-chip", "--runs", "0", setup=as_board(tmp_path, "SM8750"))
    result = verify(blocked, results=tmp_path / "device_results")
    assert (result.status, result.deployable) == ("passed", False) and "SM8750" in result.checks[-1].reason


def keep_lines(path, count):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:count]))


@pytest.mark.parametrize(
    ("damage", "status"),
    [
        (lambda results: (results / "run.json").unlink(), "skipped"),
        (lambda results: (results / "model.sha256").unlink(), "skipped"),
        (lambda results: (results / "run.json").write_text("{}"), "failed"),
        (lambda results: edit_record(results, emulator="no"), "failed"),
        (lambda results: keep_lines(results / "model.sha256", 1), "failed"),
        (lambda results: keep_lines(results / "model.sha256", 0), "failed"),
        (lambda results: (results / "model.sha256").write_text(f"{'0' * 64} a.dlc\n{'0' * 64} b.dlc"), "failed"),
    ],
)
def test_an_incomplete_record_proves_no_device(blocked, results, damage, status):
    edit_record(results, emulator=False)
    assert verify(blocked, results=results).deployable
    damage(results)
    result = verify(blocked, results=results)
    assert (result.checks[-1].status, result.deployable) == (status, False)


def test_a_dlcs_hash_does_not_make_the_emulator_a_device(blocked, results):
    (results / "model.sha256").write_text(sha256(blocked / "model.dlc"))
    assert not verify(blocked, results=results).deployable
    (results / "run.json").unlink()
    assert verify(blocked, results=results).deployable


def test_results_of_another_binary_fail(blocked, results):
    with (blocked / "deploy/model_qnn.bin").open("ab") as binary:
        binary.write(b"\0")
    rewrite(blocked)
    result = verify(blocked, results=results)
    assert result.status == "failed" and "model_qnn.bin" in result.checks[-1].reason


def test_the_script_runs_it_on_a_linux_board(tmp_path, host):
    bundle, results = copied(image_bundle(), tmp_path), host.folder / "device_results"
    script = bundle / "run_on_device.sh"
    done = host.run(script, *BOARD, "--python", sys.executable, "--profile", "basic", "--any-chip")
    assert done.returncode == 0 and "median" in done.stdout, done.stderr
    result = verify(bundle, results=results)
    assert result.status == "passed" and result.parity[0].run.emulator and (results / "profile.csv").exists()
    assert host.run(script, *BOARD, "--python", "absent").returncode == 1 and (results / "run.json").exists()
    assert host.run(script, "--installed").returncode == 0 and not (results / "run.json").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--tool", "ort"], "needs a Linux board"),
        ([*BOARD, "--debug"], "cannot save its layers"),
        ([*BOARD, "--runtime", "gpu"], "HTP alone"),
        ([*BOARD, "--model", "vendor"], "Leave --model out"),
        ([*BOARD, "--python", "my python"], "only letters"),
        (["--python", "python3.12"], "go with --tool ort"),
    ],
)
def test_bad_usage_reaches_no_board(host, options, words):
    done = host.run(image_bundle() / "run_on_device.sh", *options)
    assert (done.returncode, host.calls) == (2, []) and words in done.stderr
