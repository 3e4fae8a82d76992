"""Workers that start before they are needed, while a core is idle."""

import os
from collections import deque

from export_sdk.qualcomm.native.client import Worker
from export_sdk.qualcomm.native.hexagon import start_worker
from export_sdk.system import cores


class Reserve:
    """Hands out workers that have had no job, each with `timeout` seconds. One that is handed out is the caller's."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._waiting: deque[Worker] = deque()

    def fill(self, count: int) -> None:
        for _ in range(count):
            self._waiting.append(start_worker(self._timeout))
            # Several that start at once would slow this process, which the rest waits for.
            cores.keep_away(self._waiting[-1].pid)

    def worker(self) -> Worker:
        try:
            worker = self._waiting.popleft()
        except IndexError:
            return start_worker(self._timeout)
        cores.confine(worker.pid, os.sched_getaffinity(0))
        return worker

    def close(self) -> None:
        while self._waiting:
            self._waiting.popleft().close()
