"""Spreads independent runs of one model over several emulators, where that pays."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from export_sdk.qualcomm.native.client import Worker
from export_sdk.qualcomm.native.reserve import Reserve
from export_sdk.records import Arrays
from export_sdk.system import cores, memory

# An emulator is started only for work that takes this many times as long as starting it.
_WORK_PER_START = 2
# The rest is for the steps that run meanwhile.
_SHARE_OF_MEMORY = 0.5
# Enough that no emulator waits while a result is judged.
_RUNS_AHEAD = 2
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Usage:
    """What an emulator took for one run: processor time to get ready and to compute, and memory."""

    start_seconds: float
    run_seconds: float
    peak_bytes: int


_Run = Callable[[Worker, Arrays], tuple[Usage, Arrays]]


def emulators_for(runs: int, usage: Usage, usable_cores: int, free_bytes: int) -> int:
    """How many should share these runs, with the one that exists."""
    by_work = runs * usage.run_seconds / (_WORK_PER_START * usage.start_seconds)
    by_memory = 1 + _SHARE_OF_MEMORY * free_bytes / max(1, usage.peak_bytes)
    return max(1, int(min(runs, usable_cores, by_work, by_memory)))


class WorkerPool:
    """One worker, and those that join it. All have the same time limit, so it bounds the time on the clock."""

    def __init__(self, reserve: Reserve) -> None:
        self.first = reserve.worker()
        self._reserve = reserve
        self._workers = [self.first]
        self._cores: dict[Worker, set[int]] = {}
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._idle.put(self.first)
        self._is_closed = False
        self._changing = threading.Lock()

    def map(self, run: _Run, feeds: Iterable[Arrays], count: int, loaded: Usage) -> Iterator[Arrays]:
        """Results and errors come in the order of the `count` feeds, of which only a few are held at a time.

        Workers join as the first run goes on. Until it ends, the first worker's usage once `loaded` stands in.
        """
        rest, threads = iter(feeds), ThreadPoolExecutor(cores.usable())
        pending: deque[Future[tuple[Usage, Arrays]]] = deque()

        def top_up() -> None:
            for feed in islice(rest, _RUNS_AHEAD * len(self._workers) - len(pending)):
                pending.append(threads.submit(self._on_idle, run, feed))

        try:
            top_up()
            while pending and wait([pending[0]], _POLL_SECONDS).not_done:
                so_far = cores.seconds_used(self.first.pid) - loaded.start_seconds
                self._grow_for(count, replace(loaded, run_seconds=so_far))
                top_up()
            if pending:
                self._grow_for(count - 1, pending[0].result()[0])
            while pending:
                yield pending.popleft().result()[1]
                top_up()
        finally:
            # A thread that still waits for an answer ends when its worker is closed.
            threads.shutdown(wait=False, cancel_futures=True)

    def _on_idle(self, run: _Run, feed: Arrays) -> tuple[Usage, Arrays]:
        worker = self._idle.get()
        try:
            if worker in self._cores:
                # Each stays on one core for a run, and two could otherwise be left on the same.
                cores.confine(worker.pid, self._cores[worker])
            return run(worker, feed)
        finally:
            self._idle.put(worker)

    def _grow_for(self, runs: int, usage: Usage) -> None:
        wanted = emulators_for(runs, usage, cores.usable(), memory.available())
        joining: list[Worker] = []
        # If the host allows no further process or file, those that exist can do the work.
        with self._changing, suppress(OSError):
            while len(self._workers) < wanted and not self._is_closed:
                joining.append(self._reserve.worker())
                self._workers.append(joining[-1])
        if joining:
            self._cores = dict(zip(self._workers, cores.shares([one.pid for one in self._workers]), strict=True))
        for worker in joining:
            worker.take_over(self.first)
            self._idle.put(worker)

    def close(self) -> None:
        """Any thread may call this. One that waits for a result gets a WorkerCrash."""
        with self._changing:
            self._is_closed = True
        for worker in self._workers:
            worker.close()
