"""Samples spread over real emulators."""

import os
import signal
import threading
import time
from contextlib import closing

import numpy as np
import psutil
import pytest

from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import FP16_MARK
from export_sdk.qualcomm.native import pool
from export_sdk.qualcomm.native.pool import Usage, emulators_for
from export_sdk.qualcomm.native.precompiled import CompilingRunner, PrecompiledRunner
from export_sdk.qualcomm.native.reserve import Reserve
from export_sdk.records import Endpoint
from export_sdk.runners.worker_errors import WorkerCrash, WorkerTimeout
from export_sdk.system import cores, memory, progress
from tests.runners.emulator import needs_emulator, one_op, workers

pytestmark = needs_emulator
FEEDS = [{"x": np.array([[-number, number / 3]], np.float32)} for number in range(40)]
GIGABYTE = 2**30


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    with CompilingRunner(one_op(folder, "Neg"), folder / "model.onnx", 57, 60) as runner:
        runner.run(FEEDS[0], ["y"])
    return folder / "model.onnx"


@pytest.fixture
def two_pay(monkeypatch):
    monkeypatch.setattr(pool, "_WORK_PER_START", 1e-9)
    monkeypatch.setattr(cores, "usable", lambda: 2)


@pytest.mark.parametrize(
    ("runs", "run_seconds", "usable_cores", "free_gigabytes", "wanted"),
    [
        (100, 2, 8, 64, 8),
        (3, 20, 8, 64, 3),
        (0, 2, 8, 64, 1),
        (100, 0.01, 8, 64, 1),
        (100, 2, 8, 4, 3),
        (9, 2, 8, 0, 1),
    ],
)
def test_cores_work_and_memory_each_bound_the_emulators(runs, run_seconds, usable_cores, free_gigabytes, wanted):
    assert emulators_for(runs, Usage(1, run_seconds, GIGABYTE), usable_cores, free_gigabytes * GIGABYTE) == wanted


def test_a_container_bounds_cores_and_memory(tmp_path, monkeypatch):
    files = {"cpu": "50000 100000", "limit": "1000", "use": "anon 300\nfile 600\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_QUOTAS", [[tmp_path / "cpu"]])
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "limit"])
    monkeypatch.setattr(memory, "_CONTAINER_USE", [tmp_path / "use"])
    assert (cores.usable(), memory.available()) == (1, 700)
    (tmp_path / "cpu").write_text("max 100000")
    assert cores.usable() == len(os.sched_getaffinity(0))


def test_a_process_gets_its_cores_back():
    before = os.sched_getaffinity(0)
    with cores.on_one_core():
        assert len(os.sched_getaffinity(0)) == 1
    assert os.sched_getaffinity(0) == before


def test_little_work_stays_with_one_emulator(compiled):
    with PrecompiledRunner(compiled, 57, 60) as runner:
        assert len(list(runner.run_each(FEEDS[:3], 3, ["y"]))) == 3
        assert len(workers()) == 1


def test_results_are_those_of_one_emulator_in_order_and_few_feeds_are_held(compiled, two_pay):
    taken, results = [], []
    with PrecompiledRunner(compiled, 57, 60) as runner:
        alone = [runner.run(feed, ["y"])["y"].tobytes() for feed in FEEDS]
        for result in runner.run_each((taken.append(feed) or feed for feed in FEEDS), len(FEEDS), ["y"]):
            results.append(result["y"].tobytes())
            assert len(taken) - len(results) < 4
        processes = workers()
        assert [any("libQnnHtp" in part.path for part in one.memory_maps()) for one in processes] == [True, True]
    assert results == alone
    assert len(set(results)) == len(FEEDS)
    assert not any(map(psutil.Process.is_running, processes))


@pytest.mark.parametrize(("allocated", "emulators"), [(GIGABYTE, 2), (1000 * GIGABYTE, 1)])
def test_an_emulator_joins_during_a_long_first_run_if_there_is_room(monkeypatch, allocated, emulators):
    monkeypatch.setattr(cores, "usable", lambda: 2)
    monkeypatch.setattr(memory, "available", lambda: 8 * GIGABYTE)
    polls, used, is_over = [], set(), threading.Event()

    def seconds_used(_):
        polls.append(len(workers()))
        if len(polls) == 2:
            is_over.set()
        return 10

    def run(worker, feed):
        used.add(worker)
        is_over.wait(60)
        return Usage(1, 0, 1), feed

    monkeypatch.setattr(cores, "seconds_used", seconds_used)
    with closing(pool.WorkerPool(Reserve(60))) as loaders:
        assert len(list(loaders.map(run, FEEDS[:4], 4, Usage(1, 0, allocated)))) == 4
    assert (polls[:2], len(used)) == ([1, emulators], emulators)


def test_the_time_that_a_process_has_used():
    before = time.process_time()
    assert before - 0.05 <= cores.seconds_used(os.getpid()) <= time.process_time() + 0.05


@pytest.mark.parametrize(
    ("number", "timeout", "error"), [(signal.SIGSEGV, 60, WorkerCrash), (signal.SIGSTOP, 4, WorkerTimeout)]
)
def test_a_crash_or_a_hang_of_a_further_emulator_is_reported(compiled, two_pay, number, timeout, error):
    with PrecompiledRunner(compiled, 57, timeout) as runner, pytest.raises(error):
        (first,) = workers()
        results = runner.run_each(FEEDS, len(FEEDS), ["y"])
        next(results)
        (further,) = set(workers()) - {first}
        further.send_signal(number)
        list(results)
    assert not workers()


def test_another_thread_can_end_the_runs(compiled, two_pay):
    with PrecompiledRunner(compiled, 57, 60) as runner, pytest.raises(WorkerCrash):
        results = runner.run_each(FEEDS, len(FEEDS), ["y"])
        next(results)
        for process in workers():
            process.suspend()
        threading.Timer(0.1, runner.close).start()
        list(results)
    assert not workers()


@pytest.mark.parametrize(("state", "emulators"), [({}, 2), ({"x": "y"}, 1)])
def test_a_hop_reports_progress_and_keeps_calls_in_a_row(compiled, two_pay, monkeypatch, state, emulators):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN", 0)
    x, y = ((Endpoint(name, name, (1, 2), "float32"),) for name in "xy")
    feeds = FEEDS[1:6]
    answers = [feeds[0]["x"] * (-1) ** call for call in range(1, 6)] if state else [-feed["x"] for feed in feeds]
    model = InferenceGraph(Graph(), x, y, {}, {}, {}, state=state)
    examiner, said = Examiner(model, Samples.of(feeds), Samples.of({"y": one} for one in answers)), []
    with PrecompiledRunner(compiled, 57, 60) as runner:
        assert examiner.hop("hexagon", runner, FP16_MARK, said.append).status == "passed"
        assert len(workers()) == emulators
    assert said[-1].startswith("Samples of the hexagon hop: 4 of 5, about ")
