"""Runs `export` under each fault for test_faults.py. TensorFlow is imported once; each export is a fork."""

import importlib
import itertools
import json
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

from export_sdk.cli import output
from export_sdk.cli.main import main
from tests.bundle.made_up import read_files


def export(folder, *flags, prepare=lambda: None):
    out = folder / "out"
    before = read_files(out)
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        os.dup2(writer, 2)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        prepare()
        os._exit(main(["export", "--no-dlc", "--out-dir", str(out), *flags]))
    os.close(writer)
    with os.fdopen(reader) as stream:
        stderr = stream.read()
    return {
        "status": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]),
        "stderr": stderr,
        "unchanged": read_files(out) == before,
        "notes": read_files(out).get("notes.txt", b"").decode(),
        "leftovers": [str(path) for path in (*folder.rglob(".export_sdk*"), *(folder / "tmp").iterdir())],
    }


def signal_at(stage, stop):
    def prepare():
        stages, show = itertools.count(), output.progress

        def progress(message):
            show(message)
            if next(stages) == stage:
                signal.raise_signal(stop)

        output.progress = progress

    return prepare


def files_up_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def run(folder):
    for module in ("tensorflow", "export_sdk.pipeline.stages"):
        importlib.import_module(module)
    (folder / "tmp").mkdir()
    tempfile.tempdir = str(folder / "tmp")
    first = export(folder)
    assert first["status"] == 0, first
    (folder / "out/notes.txt").write_text("mine")
    stages = len(first["stderr"].splitlines())
    outcomes = {"no room": [export(folder, prepare=files_up_to(size)) for size in (100, 3000, 10_000)]}
    for stop, chosen in ((signal.SIGINT, [1]), (signal.SIGTERM, [stages - 1]), (signal.SIGKILL, range(stages))):
        outcomes[stop.name] = [export(folder, prepare=signal_at(stage, stop)) for stage in chosen]
    outcomes["next"] = export(folder, "--seed", "1")
    (folder / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    run(Path(sys.argv[1]))
