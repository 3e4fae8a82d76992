import hashlib

from export_sdk.system import hashing
from export_sdk.system.hashing import sha256


def test_several_files_give_the_hash_of_their_hashes(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    a, b = (hashlib.sha256(content).hexdigest() for content in (b"a", b"b"))
    assert sha256(tmp_path / "a") == a
    assert sha256(tmp_path / "a", tmp_path / "b") == hashlib.sha256((a + b).encode()).hexdigest()


def test_large_and_small_files_keep_their_names(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_PIECE_BYTES", 4)
    contents = {"long": b"0123456789", "empty": b"", "short": b"abc", "longer": b"9876543210ab"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    wanted = [(name, hashlib.sha256(content).hexdigest()) for name, content in contents.items()]
    assert list(hashing.sha256_by_name(tmp_path, list(contents)).items()) == wanted
