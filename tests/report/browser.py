"""Pages in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")


def measured(folder, page):
    """The JSON that this page, opened in the folder, leaves in its body."""
    (folder / "measure.html").write_text(page, "utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    ) + " --no-sandbox" * (os.geteuid() == 0)
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={folder / 'profile'}", (folder / "measure.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300).stdout
    return json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
