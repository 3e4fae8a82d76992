"""Set up .venv with the pinned versions, then run a command of export_sdk, or the tests. Needs only Python.

python scripts/bootstrap.py export --input input0:6,6,3 --output add
python scripts/bootstrap.py test [PYTEST ARGUMENTS]
"""

import hashlib
import os
import platform
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
# As requires-python in pyproject.toml, which an older Python cannot read.
OLDEST, NEWEST = (3, 11), (3, 14)
RECIPE = ("pyproject.toml", "constraints.txt", "hatch_build.py")


def why_unfit() -> str:
    """What is wrong with this Python, or nothing. pip would tell it late, or try to compile."""
    this = f"Python {platform.python_version()}"
    if sys.version_info[:2] < OLDEST:
        return f"{this} is too old"
    if sys.version_info[:2] > NEWEST:
        return f"The TensorFlow that is needed does not exist for {this}"
    if sys.implementation.name != "cpython" or sys.maxsize < 2**32 or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "TensorFlow exists only for 64-bit CPython with the GIL"
    return ""


def install(target: str) -> None:
    """Does nothing once this target is installed from these pins in this place."""
    recipe = b"".join([os.fsencode(ROOT), *((ROOT / name).read_bytes() for name in RECIPE)])
    stamp = VENV / f"installed-{hashlib.sha256(recipe + target.encode()).hexdigest()[:16]}"
    if stamp.exists():
        return
    print(f"Installing into {VENV}; the first time takes a few minutes.", file=sys.stderr)
    if not (VENV / "bin" / "pip").exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-c", "constraints.txt"]
    if subprocess.run([*pip, "--editable", target], cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("The install failed; pip's message above says why.")
    stamp.touch()


def main() -> None:
    reason = why_unfit()
    if reason:
        sys.exit("{}. Run this with Python {}.{} to {}.{}.".format(reason, *OLDEST, *NEWEST))
    arguments = sys.argv[1:]
    if arguments[:1] == ["test"]:
        install(".[dev]")
        os.chdir(ROOT)
        arguments = ["pytest", "--numprocesses", "2", "--dist", "loadfile", *arguments[1:]]
    else:
        install(".")
        arguments = ["export_sdk", *arguments]
    os.execv(PYTHON, [str(PYTHON), "-m", *arguments])


if __name__ == "__main__":
    main()
