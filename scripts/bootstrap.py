"""Set up .venv with the pinned versions, then run a command of export_sdk, or the tests. Needs only Python.

python scripts/bootstrap.py export --input input0:6,6,3 --output add
python scripts/bootstrap.py test [PYTEST ARGUMENTS]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def install(target: str) -> None:
    """Does nothing once this target is installed from these pins in this place."""
    recipe = b"".join(
        [os.fsencode(ROOT), *((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))]
    )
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
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("export_sdk needs Python 3.11 or later.")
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
