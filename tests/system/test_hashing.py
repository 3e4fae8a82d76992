import hashlib

from export_sdk.system.hashing import sha256


def test_several_files_give_the_hash_of_their_hashes(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    a, b = (hashlib.sha256(content).hexdigest() for content in (b"a", b"b"))
    assert sha256(tmp_path / "a") == a
    assert sha256(tmp_path / "a", tmp_path / "b") == hashlib.sha256((a + b).encode()).hexdigest()
