"""Workers that start before they are needed, while a core is idle."""

from collections import deque

from export_sdk.qualcomm.native.client import Worker
from export_sdk.qualcomm.native.hexagon import start_worker


class Reserve:
    """Hands out workers that have had no job, each with `timeout` seconds. One that is handed out is the caller's."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._waiting: deque[Worker] = deque()

    def fill(self, count: int) -> None:
        self._waiting.extend(start_worker(self._timeout) for _ in range(count))

    def worker(self) -> Worker:
        try:
            return self._waiting.popleft()
        except IndexError:
            return start_worker(self._timeout)

    def close(self) -> None:
        while self._waiting:
            self._waiting.popleft().close()
