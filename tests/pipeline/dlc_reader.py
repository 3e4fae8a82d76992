import json
import shutil
import subprocess
from pathlib import Path

import pytest


def read_dlc(dlc, folder):
    """The ops and tensors that Netron finds in the file. Its modules are copied into `folder`."""
    if not shutil.which("node"):
        pytest.skip("Netron's reader needs Node.js")
    netron = pytest.importorskip("netron")
    for module in Path(netron.__file__).parent.glob("*.js"):
        shutil.copy(module, folder)
    (folder / "package.json").write_text('{"type": "module"}', "utf-8")
    command = ["node", Path(__file__).with_name("read_dlc.mjs"), folder, dlc]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
