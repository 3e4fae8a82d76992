import os
import resource

import numpy as np
import pytest

from export_sdk.feeds.folders import natural_order
from tests.feeds.helpers import PAIR, X, firsts, flat, load, picture, raw, refusal, tensor


def test_only_ascii_digits_count_and_accents_keep_their_place():
    names = ["01", "1", "2", "10", "e", "F", "z", "²", "é", "１０", "２"]
    assert sorted(set(names), key=natural_order) == names


def test_files_go_in_natural_order_and_strays_are_counted(tmp_path):
    for value, name in enumerate(["a2.png", "A10.PNG", "cats/1.png", "é.png"]):
        picture(tmp_path / name, flat([value] * 3))
    for name in ["Thumbs.db", "notes.txt", "._a2.png", "page.jpg", ".git/1.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("<html>")
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "cats/loop").symlink_to(tmp_path)
    samples = load(tmp_path)
    assert firsts(samples) == [0, 1, 2, 3] and not samples.random
    assert "Skipped 5 stray" in samples.notes[0]


@pytest.mark.parametrize(
    "pattern", ["{name}/{index}.raw", "{name}_{index}.raw", "{index:04}_{name}.raw", "{index}/{name}.raw"]
)
def test_several_inputs_find_their_files_by_name(tmp_path, pattern):
    for index in range(12):
        raw(tmp_path / pattern.format(name="x", index=index), index)
        raw(tmp_path / pattern.format(name="x_1", index=index), -index)
    samples = load(tmp_path, X, tensor("x_1"))
    assert firsts(samples) == list(range(12)) and firsts(samples, "x_1") == list(range(0, -12, -1))


def test_an_array_for_each_input(tmp_path):
    np.save(tmp_path / "left.npy", np.zeros((3, 4, 4, 3)))
    np.save(tmp_path / "right.npy", np.ones((3, 4, 4, 3)))
    assert firsts(load(tmp_path, *PAIR), "right") == [1, 1, 1]


def test_a_folder_of_npz_files(tmp_path):
    for index in range(3):
        np.savez(tmp_path / f"{index}.npz", left=np.full(X.shape, index), right=np.full(X.shape, -index))
    assert firsts(load(tmp_path, *PAIR), "right") == [0, -1, -2]


def test_inputs_of_two_sizes_can_share_each_picture(tmp_path):
    picture(tmp_path / "a.png", flat((7, 7, 7)))
    samples = load(tmp_path, X, tensor("big", (1, 8, 8, 1)))
    assert samples[0]["big"].shape == (1, 8, 8, 1) and "same picture" in samples.notes[0]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["left/1.raw", "left/2.raw", "right/1.raw", "right/3.raw"], "'left/2.raw', 'right/3.raw'"),
        (["left/1.raw"], "no files for 'right'"),
        (["1.raw"], "holds none of theirs"),
        (["notes.txt"], "no samples, only 'notes.txt'"),
    ],
)
def test_files_that_do_not_pair_are_refused(tmp_path, names, words):
    for name in names:
        raw(tmp_path / name, 0)
    assert words in refusal(tmp_path, *PAIR)


def test_missing_and_foreign_paths_are_refused(tmp_path):
    assert "does not exist" in refusal(tmp_path / "nothing")
    assert "not a kind of file" in refusal(raw(tmp_path / "a.pkl", 0))
    assert "Cannot read" in refusal(tmp_path / ("n" * 5000))


def test_of_pictures_and_arrays_the_inputs_kind_is_taken(tmp_path):
    picture(tmp_path / "a.png", flat((7, 7, 7)))
    raw(tmp_path / "a.raw", 9, 5)
    for name in ("manifest.json", "model.pb", "samples/0000_x.raw"):
        raw(tmp_path / "export_out" / name, 0)
    assert firsts(load(tmp_path)) == [7] and "1 stray file(s)" in load(tmp_path).notes[0]
    assert firsts(load(tmp_path, tensor(shape=(1, 5)))) == [9]


def test_more_npz_files_than_may_be_open(tmp_path):
    for index in range(150):
        np.savez(tmp_path / f"{index}.npz", x=np.full(X.shape, index))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))  # noqa: PTH208
    try:
        assert firsts(load(tmp_path)) == list(range(150))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
