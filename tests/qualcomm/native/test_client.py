"""The real worker, killed, stopped and orphaned."""

import io
import logging
import os
import select
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from export_sdk.errors import InputError
from export_sdk.qualcomm.native import client, hexagon
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from export_sdk.qualcomm.native.protocol import receive, send
from export_sdk.runners.worker_errors import WorkerCrash, WorkerError, WorkerKilled, WorkerRefusal, WorkerTimeout
from export_sdk.system import progress
from tests.runners.emulator import needs_emulator, one_op, workers

FEED = {"x": np.array([[-1, 1 / 3]], np.float32)}


def started(path, timeout=60):
    """A runner, and its process."""
    before = workers()
    runner = HexagonRunner(path, 57, timeout)
    (process,) = set(workers()) - set(before)
    return runner, process


def test_arrays_cross_the_pipe_unchanged_and_a_cut_message_is_no_answer():
    arrays = {"a\n": np.arange(6).reshape(2, 3).T, "b": np.array(True), "c": np.zeros((0, 2), np.float16)}
    stream = io.BytesIO()
    send(stream, {"job": "模型"}, arrays)
    message, received = receive(io.BytesIO(stream.getvalue()))
    assert message == {"job": "模型"}
    for name, value in arrays.items():
        np.testing.assert_array_equal(received[name], value, strict=True)
    for length in range(stream.tell()):
        with pytest.raises(EOFError):
            receive(io.BytesIO(stream.getvalue()[:length]))


@needs_emulator
def test_it_computes_in_fp16_quietly_and_leaves_nothing(tmp_path, monkeypatch, capfd, caplog):
    path, home = one_op(tmp_path, "Relu"), tmp_path / "home"
    home.mkdir()
    monkeypatch.chdir(home)
    for name in ("HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(home))
    caplog.set_level(logging.INFO)
    runner, process = started(path)
    with runner:
        result = runner.run(FEED, ["y"])["y"]
        assert not [part for part in process.memory_maps() if "libtensorflow" in part.path]
        assert not process.net_connections()
        with pytest.raises(InputError, match="no tensor 'z:0'"):
            runner.run(FEED, ["z"])
    assert result.tolist() == [[0, pytest.approx(float(np.float16(1 / 3)), abs=1e-7)]]
    assert capfd.readouterr() == ("", "")
    assert "Qualcomm's libraries said" in caplog.text
    assert not process.is_running()
    assert not list(home.iterdir())


@needs_emulator
def test_an_op_that_the_backend_lacks_does_not_fall_back_to_the_cpu(tmp_path):
    with HexagonRunner(one_op(tmp_path, "Erf"), 57, 60) as runner, pytest.raises(WorkerRefusal, match="refused"):
        runner.run(FEED, ["y"])


@needs_emulator
@pytest.mark.parametrize(
    ("number", "error", "words"),
    [
        (signal.SIGSEGV, WorkerCrash, "crashed.*Segmentation fault"),
        (signal.SIGKILL, WorkerKilled, "killed from outside.*nothing of the model.*more free memory"),
        (signal.SIGTERM, WorkerKilled, "killed from outside.*Terminated"),
    ],
)
def test_a_death_is_named_and_lasts(tmp_path, number, error, words):
    runner, process = started(one_op(tmp_path, "Relu"))
    with runner:
        process.send_signal(number)
        for _ in range(2):
            with pytest.raises(error, match=words):
                runner.run(FEED, ["y"])


@needs_emulator
def test_a_hang_ends_at_the_time_limit_even_while_sending(tmp_path):
    runner, process = started(one_op(tmp_path, "Relu"), timeout=0.2)
    with runner, pytest.raises(WorkerTimeout, match=r"0\.2 s"):
        process.suspend()
        runner.run({"x": np.zeros(2**20)}, ["y"])
    assert not process.is_running()


@needs_emulator
def test_a_worker_that_joins_amid_a_job_gets_only_the_time_that_is_left(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(client, "time", clock)
    with client.Worker(60) as first, client.Worker(60) as joining:

        def answer_once_the_time_is_up(_):
            clock.monotonic = lambda: 60
            joining.take_over(first)
            return {}, {}

        with monkeypatch.context() as patch:
            patch.setattr(client, "receive", answer_once_the_time_is_up)
            first.ask("nothing")
        os.kill(joining.pid, signal.SIGSTOP)
        with pytest.raises(WorkerTimeout), progress.time_limit(10, joining.close):
            joining.ask("nothing")


@needs_emulator
def test_it_outlives_the_thread_that_started_it(tmp_path):
    runners = []
    thread = threading.Thread(target=lambda: runners.append(HexagonRunner(one_op(tmp_path, "Abs"), 57, 60)))
    thread.start()
    thread.join()
    with runners[0] as runner:
        assert runner.run(FEED, ["y"])["y"][0, 0] == pytest.approx(1, abs=1e-3)


@needs_emulator
def test_a_stuck_worker_dies_with_a_killed_parent(tmp_path):
    script = (
        "import sys; from export_sdk.qualcomm.native.hexagon import HexagonRunner\n"
        "runner = HexagonRunner(sys.argv[1], 57, 60); runner.run({}, []); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, one_op(tmp_path, "Relu")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as parent:
        parent.stdout.readline()
        (worker,) = workers(parent.pid)
        ended = os.pidfd_open(worker.pid)
        worker.suspend()
        parent.kill()
    with os.fdopen(ended) as descriptor:
        assert select.select([descriptor], [], [], 30)[0]


def test_another_host_is_told_why(tmp_path, monkeypatch):
    monkeypatch.setattr(hexagon.platform, "machine", lambda: "arm64")
    with pytest.raises(WorkerError, match=r"only on x86-64 Linux.*arm64"):
        HexagonRunner(tmp_path, 57, 60)
