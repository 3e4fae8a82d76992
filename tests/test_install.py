"""What an install asks for on other hosts, and what it says to another Python."""

import os
import platform
import runpy
import subprocess
import sys
import tomllib

import pytest

from tests.shared import ROOT

BOOTSTRAP = ROOT / "scripts/bootstrap.py"
METADATA = "import sys, hatchling.build as backend; backend.prepare_metadata_for_build_wheel(sys.argv[1])"


def requirements(folder, glibc):
    """A module named _manylinux is the standard way to tell installers which wheels a host takes."""
    folder.mkdir()
    (folder / "_manylinux.py").write_text(f"manylinux_compatible = lambda *given: given[:2] <= {glibc}")
    environment = os.environ | {"PYTHONPATH": str(folder)}
    subprocess.run([sys.executable, "-c", METADATA, folder], cwd=ROOT, env=environment, check=True)
    lines = next(folder.glob("*.dist-info/METADATA")).read_text("utf-8").splitlines()
    return {line.split()[1].partition(">")[0] for line in lines if line.startswith("Requires-Dist")}


def takes_the_emulator():
    library, version = platform.libc_ver()
    return (platform.machine(), library) == ("x86_64", "glibc") and int(version.split(".")[1]) >= 35


@pytest.mark.skipif(not takes_the_emulator(), reason="a host can only be made to look older")
def test_an_older_glibc_gets_all_but_the_emulator(tmp_path):
    old, new = requirements(tmp_path / "old", (2, 34)), requirements(tmp_path / "new", (2, 35))
    assert new - old == {"onnxruntime-qnn"} and "tensorflow" in old


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("sys.version_info", (3, 10, 13), "too old"),
        ("sys.version_info", (3, 99, 0), "TensorFlow that is needed does not exist"),
        ("sys.maxsize", 2**31 - 1, "64-bit CPython"),
    ],
)
def test_an_unfit_python_is_told_before_any_install(monkeypatch, name, value, words):
    script = runpy.run_path(BOOTSTRAP)
    assert script["why_unfit"]() == ""
    with monkeypatch.context() as patched, pytest.raises(SystemExit, match=f"{words}.* Run this with Python 3.11 to"):
        patched.setattr(name, value)
        patched.setitem(script["main"].__globals__, "install", pytest.fail)
        script["main"]()


def test_pip_and_the_script_take_the_same_pythons():
    script = runpy.run_path(BOOTSTRAP)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["requires-python"] == f">=3.{script['OLDEST'][1]},<3.{script['NEWEST'][1] + 1}"
