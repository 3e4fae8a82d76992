"""Run the `sh` and `python` blocks of the manual, each page in an empty folder with a copy of samples/.

python scripts/run_docs.py [PAGE ...]

Commands that need a device, the vendor's SDK or a model of the reader's own are in `text` blocks.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def failures(page: Path) -> int:
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "samples", Path(folder) / "samples")
        # The README's commands set up the checkout's own environment.
        (Path(folder) / "scripts").symlink_to(ROOT / "scripts")
        for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
            if "bootstrap.py test" in code:
                continue
            done = subprocess.run(
                [*RUNNERS[language], code], cwd=folder, env=environment, capture_output=True, text=True
            )
            print(f"{page.name}: {code.splitlines()[0][:90]} -> exit {done.returncode}", flush=True)
            if done.returncode:
                print(done.stdout, done.stderr)
                return 1
    return 0


if __name__ == "__main__":
    pages = [Path(name) for name in sys.argv[1:]] or [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    sys.exit(sum(map(failures, pages)))
