import os
import subprocess
import sys

import numpy as np
import pytest

from tests.feeds.helpers import PAIR, X, firsts, flat, load, picture, raw, refusal, tensor, values
from tests.shared import ROOT


@pytest.fixture
def listing(tmp_path):
    for value, name in enumerate(["d/a.raw", "d/b.raw", "d/é c.raw"], 1):
        raw(tmp_path / name, value)

    def write(text, encoding="utf-8"):
        (tmp_path / "input_list.txt").write_bytes(text.encode(encoding))
        return tmp_path / "input_list.txt"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \t\r\r\n\n"])
def test_a_list_as_editors_save_it(listing, encoding, end):
    assert firsts(load(listing(end.join(["%a:0 b:0", "d/b.raw", "d/é c.raw", "d/a.raw"]), encoding))) == [2, 3, 1]


@pytest.mark.parametrize(
    "line", ['"d/é c.raw"', ".\\d\\é c.raw", "d/e\u0301 c.raw", "x:=d/é c.raw", "x:0 := d/é c.raw"]
)
def test_a_path_as_people_type_it(listing, line):
    assert firsts(load(listing(f"#out\n{line}\n"))) == [3]


@pytest.mark.parametrize(
    "line",
    ["left:0:=d/é c.raw right:0:=d/b.raw", "right:=d/b.raw \t left:=d/é c.raw", '"d/é c.raw" d/b.raw'],
)
def test_several_inputs(listing, line):
    samples = load(listing(line), *PAIR)
    assert (firsts(samples, "left"), firsts(samples, "right")) == ([3], [2])


def test_paths_start_at_the_list_or_else_at_the_working_directory(listing, tmp_path, monkeypatch):
    path = listing(f"d/a.raw\nb.raw\n{tmp_path}/d/a.raw")
    monkeypatch.chdir(tmp_path / "d")
    assert firsts(load(path)) == firsts(load(tmp_path)) == [1, 2, 1]


def test_a_list_may_mix_images_and_arrays(listing, tmp_path):
    picture(tmp_path / "p.png", flat((10, 10, 10)))
    np.save(tmp_path / "v.npy", np.float32([5, 6]))
    samples = load(listing("x:=p.png v:=v.npy"), X, tensor("v", (1, 2)), scale=0.5)
    assert (firsts(samples), samples[0]["v"].tolist()) == ([5], [[5, 6]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n%out\n", "gives no samples"),
        ("\n\nleft:=d/a.raw right:=d/z.raw", "Line 3 of 'input_list.txt' names 'd/z.raw'"),
        ("left:=d/a.raw", "nothing for 'right'"),
        ("left:=d/a.raw left:=d/b.raw", "twice"),
        ("left:=d/a.raw rigth:=d/b.raw", "'rigth', which is no input"),
        ("left:=right:=d/b.raw", "without a path"),
        ("d/a.raw", "1 path(s) for 2 inputs"),
        ("\x01\x02\x03", "not a text file"),
    ],
)
def test_a_bad_list_is_refused_by_its_line(listing, text, words):
    assert words in refusal(listing(text), *PAIR)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.ones(48, np.uint8), "a quarter of the size: uint8, not float32?"),
        (np.ones(48, np.float16), "float16"),
        (np.ones(48, np.float64), "float64"),
        (np.ones(16, np.float32), "one channel, not three"),
        (np.ones(48 * 5, np.float32), "5 times the size"),
        (np.ones(47, np.float32), "cut off"),
        (np.ones(0, np.float32), "empty"),
        (np.arange(-5, 43, dtype=np.int32), "int32"),
    ],
)
def test_a_wrong_raw_file_gets_a_diagnosis(tmp_path, array, words):
    array.tofile(tmp_path / "a.raw")
    assert words in refusal(tmp_path / "a.raw")


def test_raw_files_for_integers_are_float32_or_bytes(tmp_path):
    assert values(raw(tmp_path / "a.raw", 7), tensor(dtype="int32")).tolist() == np.full((1, *X.shape), 7).tolist()
    np.full(48, 200, np.uint8).tofile(tmp_path / "a.raw")
    assert firsts(load(tmp_path / "a.raw", tensor(dtype="uint8"))) == [200]


def test_non_ascii_names_in_an_ascii_locale(listing, tmp_path):
    (tmp_path / "labels.txt").write_text("a.raw 0\nb.raw 1\né c.raw 2\n", "utf-8")
    script = (
        "import sys; from pathlib import Path; from tests.feeds.helpers import load\n"
        "print([load(Path(path), labels=Path(sys.argv[1])).labels[-1] for path in sys.argv[2:]])"
    )
    argv = [sys.executable, "-c", script, tmp_path / "labels.txt", listing("d/é c.raw"), tmp_path / "d"]
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output(argv, env=ascii_locale, cwd=ROOT, text=True) == "[(2,), (2,)]\n"
