from types import SimpleNamespace

from export_sdk.cli.check import _lines
from export_sdk.records import Finding


def test_a_fix_of_several_lines_is_indented_and_harmless():
    finding = Finding("info", None, "Unclear.", "Paste one.\nfirst\x1b[2J\nsecond")
    target = {"soc": "SM8550", "runtime": "htp", "precision": "fp16", "sdk": "2.50"}
    result = SimpleNamespace(**target, inputs=(), outputs=(), decisions=(), parts=(), findings=(finding,))
    assert "  Fix: Paste one.\n    first\\x1b[2J\n    second" in list(_lines(result))
