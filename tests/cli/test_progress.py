"""A long step is one line that changes."""

import io
import itertools
import signal
import threading
from types import SimpleNamespace

import pytest

import export_sdk
from export_sdk.cli import output
from export_sdk.cli.main import main
from export_sdk.errors import InputError
from export_sdk.feeds.samples import Samples
from export_sdk.system import progress
from export_sdk.system.progress import Update, time_limit, tracked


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


@pytest.fixture
def wait(monkeypatch):
    """Lets seconds pass on a clock of its own, with a beat for each."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(output, "time", clock)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(output, "_status", output._StatusLine())

    def waiting(seconds):
        for _ in range(seconds):
            clock.now += 1
            output._status.beat()

    return waiting


def test_a_silent_step_shows_its_time_and_the_nearest_limit(monkeypatch, wait):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    wait(1)
    output.progress("Compiling")
    with time_limit(600, pytest.fail), time_limit(900, pytest.fail):
        wait(2)
    wait(1)
    lines = ["Compiling", "Still working: 2 s so far, time limit in 598 s", "Still working: 3 s so far"]
    assert [line.strip() for line in terminal.getvalue().split("\r")] == lines


def test_a_log_gets_two_lines_a_minute_and_an_estimate_while_it_is_recent(monkeypatch, wait):
    monkeypatch.setattr("sys.stderr", log := io.StringIO())
    wait(10)
    output.progress(Update("1 of 2"))
    wait(100)
    assert log.getvalue() == "1 of 2 (20 s ago)\nStill working: 60 s so far\nStill working: 90 s so far\n"


def test_a_command_shows_life_while_it_waits_and_clears_the_line(monkeypatch):
    seen = threading.Event()

    class Watched(Terminal):
        def flush(self):
            seen.set()

    def stuck(**_):
        assert seen.wait(30)
        raise InputError("Stuck.")

    monkeypatch.setattr("sys.stderr", terminal := Watched())
    monkeypatch.setattr(output, "_SECONDS_OF_SILENCE", 0)
    monkeypatch.setattr(export_sdk, "doctor", stuck)
    assert main(["doctor"]) == 2
    assert terminal.getvalue().startswith("\rStill working: ") and terminal.getvalue().endswith(" \rError: Stuck.\n")
    assert not any(isinstance(thread, progress.Pulse) for thread in threading.enumerate())


def test_a_command_runs_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert main(["--version"]) == 0


def test_the_watchers_error_gets_a_line_of_its_own(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal("\rStill working"))
    terminal.seek(0, io.SEEK_END)
    monkeypatch.setattr("sys.argv", ["export-sdk", "doctor"])
    monkeypatch.setattr("export_sdk.cli.main.fork_under_watch", lambda: signal.SIGTERM)
    assert main() == 143
    assert terminal.getvalue() == "\rStill working\nError: Interrupted by SIGTERM.\n"
