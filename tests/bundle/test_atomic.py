import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from export_sdk.bundle import atomic
from export_sdk.bundle.atomic import staged
from export_sdk.bundle.manifest import is_bundle, read_manifest
from export_sdk.errors import InputError
from export_sdk.system.hashing import sha256
from tests.bundle.made_up import read_files, write_files
from tests.shared import ROOT

OLD = {"model.pb": "old", "model.dlc": "old", "samples/0.raw": "old", "checkpoint/model.index": "old"}
NEW = {"model.pb": "new", "samples/0.raw": "new", "expected/Result_0/y.raw": "new"}
MINE = {"notes.txt": "mine", "samples/cat.jpg": "mine", "vendor/out/model.dlc": "mine"}


def export(out, files, sources=(), meanwhile=lambda folder: None):
    with staged(out, sources) as folder:
        write_files(folder, files)
        hashes = {name: sha256(folder / name) for name in read_files(folder)}
        write_files(folder, {"manifest.json": json.dumps({"schema_version": 1, "parity": [], "files": hashes})})
        meanwhile(folder)


def contents(out):
    """Every file but the manifest, which must match those that it lists."""
    files = {name: data.decode() for name, data in read_files(out).items() if not name.startswith(".export_sdk")}
    listed = json.loads(files.pop("manifest.json"))["files"]
    assert {name: sha256(out / name) for name in listed} == listed
    return files


def leftovers(folder):
    return list(folder.rglob(".export_sdk*"))


@pytest.fixture
def out(tmp_path):
    export(tmp_path / "my 模型", OLD)
    write_files(tmp_path / "my 模型", MINE)
    return tmp_path / "my 模型"


@pytest.fixture(params=["swapped", "working directory", "no exchange", "no hard links"])
def way(request, out, monkeypatch):
    def unsupported(*arguments, **options):
        raise OSError(errno.EINVAL, "not on this file system")

    if request.param == "working directory":
        monkeypatch.chdir(out)
    elif request.param == "no exchange":
        monkeypatch.setattr(atomic, "_exchange", unsupported)
    elif request.param == "no hard links":
        monkeypatch.setattr(os, "link", unsupported)
    return request.param


def test_nothing_appears_before_the_end(tmp_path):
    out = tmp_path / "a" / "b"
    seen = []
    export(out, NEW, meanwhile=lambda _: seen.append(out.parent.exists()))
    assert (seen, contents(out), leftovers(tmp_path)) == ([False], NEW, [])
    assert out.stat().st_mode == out.parent.stat().st_mode


def test_a_failed_export_writes_nothing(tmp_path, out):
    before = read_files(tmp_path)
    for target in (out, tmp_path / "a" / "b"):
        with pytest.raises(ZeroDivisionError):
            export(target, NEW, meanwhile=lambda _: 1 / 0)
    assert read_files(tmp_path) == before
    assert list(tmp_path.iterdir()) == [out]


def test_exporting_again_replaces_listed_files_and_keeps_the_rest(out, way):
    (out / "empty").mkdir()
    (out / "link").symlink_to("vendor")
    out.chmod(0o750)
    (out / "vendor").chmod(0o700)
    inode = out.stat().st_ino
    export(out, NEW)
    assert contents(out) == NEW | MINE
    assert (out / "empty").is_dir() and (out / "link").readlink() == Path("vendor")
    assert not (out / "checkpoint").exists() and not leftovers(out.parent)
    assert (out.stat().st_mode & 0o777, (out / "vendor").stat().st_mode & 0o777) == (0o750, 0o700)
    assert (out.stat().st_ino == inode) == (way != "swapped")


def test_a_link_to_the_folder_stays_a_link(out, tmp_path):
    (tmp_path / "latest").symlink_to(out)
    export(tmp_path / "latest", NEW)
    assert (tmp_path / "latest").is_symlink() and contents(out) == NEW | MINE


@pytest.mark.parametrize("files", [{"notes.txt": "mine"}, {"manifest.json": '{"name": "an app", "files": {"a": 1}}'}])
def test_a_strangers_folder_is_refused(tmp_path, files):
    write_files(tmp_path, files)
    with pytest.raises(InputError, match="neither empty nor a bundle"):
        export(tmp_path, NEW)
    assert [path.name for path in tmp_path.iterdir()] == list(files)


@pytest.mark.parametrize(("name", "message"), [("notes.txt", "is a file"), ("notes.txt/below", "Cannot write")])
def test_a_file_is_no_folder(out, name, message):
    with pytest.raises(InputError, match=message):
        export(out / name, NEW)


@pytest.mark.parametrize("name", ["expected", "expected/Result_0/y.raw", "expected/Result_0/y.raw/below"])
def test_the_owners_file_is_not_overwritten(out, name):
    write_files(out, {name: "mine"})
    with pytest.raises(InputError, match="which no export wrote"):
        export(out, NEW)
    assert contents(out) == OLD | MINE | {name: "mine"}


def test_an_old_manifest_cannot_delete_outside_the_bundle(out, way, tmp_path):
    write_files(tmp_path, {"elsewhere/precious": "mine"})
    (out / "link").symlink_to(tmp_path / "elsewhere")
    manifest = json.loads((out / "manifest.json").read_text())
    names = ["../elsewhere/precious", "link/precious", str(tmp_path / "elsewhere/precious")]
    manifest["files"] |= dict.fromkeys(names, "")
    (out / "manifest.json").write_text(json.dumps(manifest))
    export(out, NEW)
    assert (tmp_path / "elsewhere/precious").read_text() == "mine"


def test_a_journal_cannot_delete_outside_the_bundle(out, tmp_path):
    journal = {".export_sdk-commit/stale.json": '["../precious"]', ".export_sdk-commit/new/manifest.json": "{}"}
    write_files(out, journal | {"../precious": "mine"})
    with pytest.raises(InputError, match="leads out"):
        read_manifest(out)
    assert (tmp_path / "precious").exists()


def test_a_source_inside_the_bundle_is_never_changed(out):
    with pytest.raises(InputError, match="its own source"):
        export(out, NEW, [out / "model.pb"])
    assert contents(out) == OLD | MINE
    export(out, NEW | {"model.pb": "old"}, [out / "model.pb"])
    assert contents(out) == NEW | MINE | {"model.pb": "old", "checkpoint/model.index": "old"}
    export(out, NEW, [out / "checkpoint/model", None])
    assert contents(out) == NEW | MINE | {"checkpoint/model.index": "old"}


def test_the_log_names_no_folder_that_moves(tmp_path):
    out = tmp_path / "out"
    export(out, NEW, meanwhile=lambda folder: (folder / "export.log").write_text(f"{folder}/a {out}/b"))
    assert (out / "export.log").read_text() == "./a ./b"


def test_two_exports_into_one_folder_leave_one_whole(out, way):
    both_staged = threading.Barrier(2, timeout=60)
    rivals = [NEW, {"model.pb": "other", "samples/1.raw": "other"}]
    finished = []

    def run(files):
        export(out, files, meanwhile=lambda _: both_staged.wait())
        finished.append(files)

    threads = [threading.Thread(target=run, args=[files]) for files in rivals]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == 2 and contents(out) in [files | MINE for files in rivals]
    assert not leftovers(out.parent)


def export_until(step, stop, out):
    """In a child that gets the signal before its nth change to a file system. True if it finished first."""
    child = os.fork()
    if child:
        return os.waitpid(child, 0)[1] == 0
    steps = itertools.count()

    def hook(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link") and next(steps) == step:
            signal.raise_signal(stop)

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(hook)
        export(out, NEW)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("way", ["swapped", "working directory"], indirect=True)
def test_a_stop_at_any_step_leaves_the_old_bundle_or_the_new(out, way, stop, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    outcomes = set()
    for step in itertools.count():
        if export_until(step, stop, out):
            break
        if way != "swapped" and stop == signal.SIGKILL:
            assert is_bundle(out)
        assert contents(out) in (OLD | MINE, NEW | MINE)
        outcomes.add(contents(out)["model.pb"])
        export(out, OLD)
        assert contents(out) == OLD | MINE and not leftovers(out.parent)
    assert outcomes == {"old", "new"}


def test_another_librarys_word_for_a_full_disk_is_understood(out):
    def fail(folder):
        raise RuntimeError(f"{folder}/model.ckpt; No space left on device")

    with pytest.raises(InputError, match="no space left"):
        export(out, NEW, meanwhile=fail)


ON_A_SMALL_MOUNT = """
import subprocess, sys
from pathlib import Path
import numpy, pytest
from export_sdk.errors import InputError
from tests.bundle.test_atomic import MINE, NEW, OLD, contents, export, leftovers, write_files

mount, bound = Path(sys.argv[1], "mount"), Path(sys.argv[1], "bound")
mount.mkdir(), bound.mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", mount], check=True)
subprocess.run(["mount", "--bind", bound, bound], check=True)
for out in mount, bound:
    export(out, OLD)
    write_files(out, MINE)
    export(out, NEW)
    assert contents(out) == NEW | MINE
for fill in (lambda path: path.write_bytes(bytes(2**20)), lambda path: numpy.zeros(2**20).tofile(path)):
    with pytest.raises(InputError, match="no space left"):
        export(mount, OLD, meanwhile=lambda folder: fill(folder / "model.onnx"))
    assert contents(mount) == NEW | MINE and not leftovers(mount.parent)
subprocess.run(["mount", "-o", "remount,ro,bind", bound], check=True)
with pytest.raises(InputError, match="Read-only"):
    export(bound, OLD, meanwhile=lambda _: pytest.fail("An unwritable folder is refused before the work."))
"""


def test_mount_points_a_full_disk_and_a_read_only_one(tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    probe = [*private_mounts, "mount", "-t", "tmpfs", "none", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this host gives no private mount namespace")
    command = [*private_mounts, sys.executable, "-c", ON_A_SMALL_MOUNT, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
