import numpy as np
import pytest

from export_sdk.errors import InputError
from export_sdk.runners.device import DeviceResults
from tests.feeds.helpers import raw

LIKE = {"a/b/Soft": np.zeros((1, 3), np.float32), "0ther": np.zeros((1, 3), np.float32)}


def read(folder, like=LIKE, count=1, batch=1, aliases=None):
    results = DeviceResults(folder, count, batch, aliases or {})
    values = [{name: value.tolist() for name, value in results.outputs(index, like).items()} for index in range(count)]
    return values, " ".join(results.faults)


@pytest.mark.parametrize(
    "files",
    [
        ("a/b/Soft:0.raw", "0ther:0.raw"),
        ("a/b/Soft_0.raw", "0ther_0.raw"),
        ("a_b_Soft_0.raw", "_0ther_0.raw"),
        ("a/b/Soft.raw", "0ther.RAW"),
        ("a_b_Soft_0_native.raw", "renamed:0.raw"),
    ],
)
@pytest.mark.parametrize("parent", [".", "output"])
def test_every_layout_in_numeric_order(tmp_path, files, parent):
    for index in range(12):
        raw(tmp_path / parent / f"Result_{index}" / files[0], index, 3)
        raw(tmp_path / parent / f"Result_{index}" / files[1], -index, 3)
    (tmp_path / parent / "SNPEDiag_0.log").touch()
    assert read(tmp_path, count=12) == ([{"a/b/Soft": [[i] * 3], "0ther": [[-i] * 3]} for i in range(12)], "")


def test_names_that_flatten_alike_keep_their_own_files(tmp_path):
    raw(tmp_path / "Result_0/a_b_0.raw", 1, 1)
    raw(tmp_path / "Result_0/a/b_0.raw", 2, 1)
    assert read(tmp_path, dict.fromkeys(["a/b", "a_b"], np.zeros(1)))[0] == [{"a/b": [2], "a_b": [1]}]


def test_files_of_one_size_are_not_guessed_but_known_by_the_graph(tmp_path):
    raw(tmp_path / "Result_0/p:0.raw", 1, 3)
    raw(tmp_path / "Result_0/q:0.raw", 2, 3)
    assert "no file for 'a/b/Soft'; it has 'p:0.raw', 'q:0.raw'" in read(tmp_path)[1]
    assert read(tmp_path, aliases={"a/b/Soft": "q"}) == ([{"a/b/Soft": [[2] * 3], "0ther": [[1] * 3]}], "")


def test_a_batch_may_come_back_a_row_at_a_time(tmp_path):
    for index in range(4):
        raw(tmp_path / f"Result_{index}/y:0.raw", index, 1)
    assert read(tmp_path, {"y": np.zeros((2, 1), np.float32)}, 2, 2) == ([{"y": [[0], [1]]}, {"y": [[2], [3]]}], "")


@pytest.mark.parametrize(("dtype", "stored"), [("int32", "<f4"), ("int32", "<i4"), ("int64", "<i8"), ("uint8", "u1")])
def test_integers_come_as_float32_or_natively(tmp_path, dtype, stored):
    (tmp_path / "Result_0").mkdir()
    np.array([7, 0], stored).tofile(tmp_path / "Result_0/y_0.raw")
    assert read(tmp_path / "Result_0", {"y": np.zeros(2, dtype)}) == ([{"y": [7, 0]}], "")


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({}, "2 of 2 results are missing"),
        ({1: 4}, "1 of 2 results are missing: 'Result_0'"),
        ({0: 4, 1: 4, 2: 4}, "no sample for 'Result_2'"),
        ({0: 4, 1: 1}, "has 4 bytes, not 16 (a quarter of the size: uint8"),
    ],
)
def test_faults(tmp_path, sizes, words):
    for index, size in sizes.items():
        raw(tmp_path / f"Result_{index}/y:0.raw", 1, size)
    assert words in read(tmp_path, {"y": np.zeros(4, np.float32)}, 2)[1]


@pytest.mark.parametrize(
    ("folders", "words"), [(["a/Result_0", "b/Result_0"], "several runs"), (["Result_1", "Result_01"], "two results")]
)
def test_unclear_folders_are_refused(tmp_path, folders, words):
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True)
    with pytest.raises(InputError, match=words):
        read(tmp_path)
