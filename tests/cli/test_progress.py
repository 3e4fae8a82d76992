"""A long step is one line that changes."""

import io
import itertools

from export_sdk.cli import output
from export_sdk.feeds.samples import Samples
from export_sdk.system import progress
from export_sdk.system.progress import Update, tracked


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream):
    monkeypatch.setattr("sys.stderr", stream)
    for message in ("Searching", *(Update(f"Plan {number}\x1b") for number in range(80)), "Judging"):
        output.progress(message)
    return stream.getvalue()


def test_a_terminal_overwrites_each_update_and_clears_the_last(monkeypatch):
    text = shown(monkeypatch, Terminal())
    assert text.count("\n") == 2 and "\rPlan 79" in text and "\x1b" not in text
    assert text.endswith(" \rJudging\n")


def test_a_log_is_spared_quick_updates(monkeypatch):
    assert shown(monkeypatch, io.StringIO()) == "Searching\nJudging\n"


def test_the_estimate_follows_from_the_pace_so_far(monkeypatch):
    clock, said = itertools.count(0, 2), []
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": clock.__next__}))
    assert list(tracked("abc", 3, "Running", said.append)) == ["a", "b", "c"]
    assert said == ["Running: 1 of 3, about 4 s left", "Running: 2 of 3, about 2 s left"]


def test_samples_report_their_first_pass_only(monkeypatch):
    clock, said = itertools.count(0, 2), []
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": clock.__next__}))
    samples = Samples.of({"x": value} for value in range(3)).tracked("Running", said.append)
    assert [feed["x"] for feed in (*samples, *samples)] == [0, 1, 2] * 2
    assert said == ["Running: 1 of 3, about 4 s left", "Running: 2 of 3, about 2 s left"]
