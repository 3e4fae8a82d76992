"""Input that claims a huge size is refused by a process that has little memory."""

import os
import resource
import subprocess
import sys
import zipfile

import pytest

import export_sdk
from export_sdk.graph import protos
from tests.building import graph_of
from tests.shared import ROOT

CAP_BYTES = 2**30


def graph(size, values):
    tensor = f"dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} float_val: {values}"
    attrs = (
        f'attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}'
    )
    return lambda path: path.write_text(f'node {{ name: "c" op: "Const" {attrs} }}')


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("metadata.json", "{}")
        with archive.open("config.json", "w") as member:
            for _ in range(100):
                member.write(bytes(2**20))


@pytest.mark.parametrize(
    ("write", "flags", "words"),
    [
        (graph(10**12, [1]), [], "past the limit"),
        (graph(500_000_000, [1, 2]), [], "do not fit its shape"),
        (graph(1, [1]), ["--input", "c:1000000x1000000"], "past the limit"),
        (zip_bomb, [], "past the limit"),
    ],
    ids=["constant", "padded constant", "input", "zip"],
)
def test_refused_under_a_cap_on_memory(tmp_path, write, flags, words):
    write(tmp_path / "model")
    done = subprocess.run(
        [sys.executable, "-m", "export_sdk", "export", "model", *flags],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and words in done.stderr, done.stderr
    assert not (tmp_path / "export_out").exists()


def test_an_input_that_memory_cannot_hold_is_named(tmp_path):
    protos.write(graph_of(abs, (1, None, None, 3)), tmp_path / "model.pb")
    done = subprocess.run(
        [sys.executable, "-c", "import export_sdk; export_sdk.export('model.pb', inputs='x:1,12000,12000,3')"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (8 * CAP_BYTES, 8 * CAP_BYTES)),
        capture_output=True,
        text=True,
    )
    assert "InputError: With 'x' at [1, 12000, 12000, 3]" in done.stderr, done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.pb"]


@pytest.mark.parametrize("command", ["export", "check", "run"])
def test_the_api_explains_a_lack_of_memory(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(export_sdk.InputError, match="out of memory"):
        getattr(export_sdk, command)(progress=lambda _: bytearray(2**60))
