"""Builds the C++ program of a bundle."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

needs_compiler = pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("g++")), reason="no gcc and g++ here")
needs_headers = pytest.mark.skipif(
    "ORT_INCLUDE" not in os.environ, reason="ORT_INCLUDE does not name the folder of onnxruntime_cxx_api.h"
)


def follow_the_readme(bundle):
    """Builds main.cpp and runs it, by the README's own commands."""
    section = (bundle / "deploy/README.md").read_text("utf-8").partition("from C++")[2]
    commands = re.search("```sh\n(.*?)```", section, re.DOTALL)[1].replace("g++", "g++ -Wall -Wextra -Werror")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["sh", "-ec", commands], cwd=bundle, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
