import pytest

from export_sdk import limits
from export_sdk.errors import InputError
from export_sdk.options.files import make_config
from export_sdk.sources.graph_files import load_graph_file
from export_sdk.system.text import numbered_lines, read_text
from tests.feeds.helpers import firsts, load, raw

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
WESTERN = ["", "2", "2\n", "é,1\n", "ÉÈ\t7\nÉÈ\t8\n", "Größe.png 3", "€ “œ”\n", "# coding: cp1252\né"]
OTHER = ['{"猫.png":0}', "Кошка,9\n😀,3\n", "고양이 1\n"]


def saved(path, text, encoding):
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(text, encoding) for text in WESTERN + OTHER for encoding in UNICODE] + [(text, "cp1252") for text in WESTERN],
)
def test_short_files(tmp_path, text, encoding):
    assert read_text(saved(tmp_path / "a", text, encoding)) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_every_reader_reads_a_name_alike(tmp_path, encoding):
    name = "café€"
    raw(tmp_path / f"{name}.raw", 7)
    listing = saved(tmp_path / "list.txt", f"{name}.raw", encoding)
    samples = load(listing, labels=saved(tmp_path / "labels.csv", f"{name}.raw,3", encoding))
    assert (firsts(samples), samples.labels) == ([7], ((3,),))
    assert make_config(saved(tmp_path / "c.toml", f'output = "{name}"', encoding)).outputs == (name,)
    graph = saved(tmp_path / "g.pbtxt", f'node {{ name: "{name}" op: "NoOp" }}', encoding)
    assert name in load_graph_file(graph).graph


def test_a_graph_may_have_comments_in_any_code_page(tmp_path):
    assert "a" in load_graph_file(saved(tmp_path / "g.pbtxt", '# 猫、犬\nnode { name: "a" op: "NoOp" }', "cp932")).graph


def test_lines_have_an_editors_numbers(tmp_path):
    path = saved(tmp_path / "a", "a\r\r\n\r\n b \r\ufeffc\n\x1a", "utf-8")
    assert numbered_lines(path) == [(1, "a"), (3, "b"), (4, "c")]


@pytest.mark.parametrize("data", [b"a\x01b", b"\x81\x8d", b"a\0\0", bytes(8)])
def test_other_bytes_are_refused(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(InputError, match="not a text file"):
        read_text(tmp_path / "a")


def test_a_large_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CONFIG_BYTES", 3)
    with pytest.raises(InputError, match="past the limit"):
        read_text(saved(tmp_path / "a", "1234", "utf-8"))
