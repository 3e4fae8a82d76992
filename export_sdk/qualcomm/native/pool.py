"""Spreads independent runs of one model over several emulators, where that pays."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Usage:
    """What an emulator took for one run: processor time to get ready and to compute, and memory."""

    start_seconds: float
    run_seconds: float
    peak_bytes: int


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
        self._is_closed = False
        self._changing = threading.Lock()

    def grow_for(self, runs: int, usage: Usage) -> None:
        wanted = emulators_for(runs, usage, cores.usable(), memory.available())
        with self._changing:
            while len(self._workers) < wanted and not self._is_closed:
                try:
                    worker = self._reserve.worker()
                except OSError:
                    # The host allows no further process or file, and those that exist can do the work.
                    return
                worker.take_over(self.first)
                self._workers.append(worker)

    def map(self, run: Callable[[Worker, Arrays], Arrays], feeds: Iterable[Arrays]) -> Iterator[Arrays]:
        """Results and errors come in the order of the feeds, of which only a few are held at a time."""
        idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            idle.put(worker)
        # Each stays on one core for a run, and two could otherwise be left on the same.
        cores.share_out([worker.pid for worker in self._workers])

        def run_on_idle(feed: Arrays) -> Arrays:
            worker = idle.get()
            try:
                return run(worker, feed)
            finally:
                idle.put(worker)

        threads = ThreadPoolExecutor(len(self._workers))
        pending: deque[Future[Arrays]] = deque()
        try:
            for feed in feeds:
                pending.append(threads.submit(run_on_idle, feed))
                if len(pending) >= _RUNS_AHEAD * len(self._workers):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            # A thread that still waits for an answer ends when its worker is closed.
            threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        """Any thread may call this. One that waits for a result gets a WorkerCrash."""
        with self._changing:
            self._is_closed = True
        for worker in self._workers:
            worker.close()
