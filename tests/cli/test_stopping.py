"""A real process obeys a signal whatever it is doing, and leaves nothing behind."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.shared import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the watcher")


@pytest.fixture
def start(tmp_path):
    """Gives the process and its descendants, once it is at work."""
    started = []

    def start(work, stop_seconds=0.3):
        (tmp_path / "tmp").mkdir()
        process = psutil.Popen(
            [sys.executable, "-m", "tests.cli.stuck_export", "export", work, tmp_path / "out", "--json"],
            cwd=ROOT,
            env=os.environ | {"TMPDIR": str(tmp_path / "tmp"), "STOP_SECONDS": str(stop_seconds)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        assert process.stderr.readline() == "working\n"
        family = process.children(recursive=True)
        while work != "crash" and family[0].status() != psutil.STATUS_SLEEPING:
            time.sleep(0.01)
        return process, family

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.communicate()


def have_ended(processes):
    for _ in range(600):
        if all(not process.is_running() or is_zombie(process) for process in processes):
            return True
        time.sleep(0.05)
    return False


def is_zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("work", "stop_seconds"), [("native", 0.3), ("python", 600)])
@pytest.mark.parametrize(("stop", "send"), [(signal.SIGTERM, os.kill), (signal.SIGINT, os.killpg)])
def test_a_stop_is_reported_once_and_leaves_nothing(start, tmp_path, work, stop_seconds, stop, send):
    process, family = start(work, stop_seconds)
    assert len(family) == 2 and list(tmp_path.rglob("half"))
    send(process.pid, stop)
    out, err = process.communicate(timeout=30)
    assert (process.returncode, json.loads(out)["exit_code"]) == (128 + stop, 128 + stop)
    assert err == f"Error: Interrupted by {stop.name}.\n"
    assert list(tmp_path.rglob("*")) == [tmp_path / "tmp"]
    assert have_ended(family)


def test_the_work_ends_with_a_watcher_that_is_killed(start):
    process, family = start("native")
    process.kill()
    assert have_ended(family)


def test_a_crash_keeps_its_signal(start):
    process, _ = start("crash")
    assert process.wait(30) == -signal.SIGABRT
