"""Progress through a long step, as one line that changes."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from export_sdk.records import Progress

_Item = TypeVar("_Item")
_SECONDS_BETWEEN = 1.0
_deadlines: list[float] = []


class Update(str):
    """A message that the next one may overwrite."""


class Tally:
    """A count and an estimate now and then. A quick step says nothing."""

    def __init__(self, what: str, progress: Progress) -> None:
        self._what, self._progress = what, progress
        self._started = self._said = self._first_done = time.monotonic()

    def reach(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done == 1:
            self._first_done = now
        if now - self._said >= _SECONDS_BETWEEN and done < total:
            self._said = now
            # The first item often pays for getting ready.
            each = (now - self._first_done) / (done - 1) if done > 1 else now - self._started
            self._progress(Update(f"{self._what}: {done} of {total}, about {each * (total - done):.0f} s left"))


def tracked(items: Iterable[_Item], total: int, what: str, progress: Progress) -> Iterator[_Item]:
    """The items, with a tally."""
    tally = Tally(what, progress)
    for done, item in enumerate(items, 1):
        yield item
        tally.reach(done, total)


@contextmanager
def time_limit(seconds: float, expire: Callable[[], object]) -> Iterator[None]:
    """Another thread calls `expire` if the block takes longer."""
    deadline = time.monotonic() + seconds
    alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
    alarm.daemon = True
    alarm.start()
    _deadlines.append(deadline)
    try:
        yield
    finally:
        _deadlines.remove(deadline)
        alarm.cancel()


def seconds_to_limit() -> float | None:
    """Until the nearest `time_limit` of any thread."""
    deadlines = _deadlines.copy()
    return max(0.0, min(deadlines) - time.monotonic()) if deadlines else None


class Pulse(threading.Thread):
    """A thread that calls `beat` every second while its `with` block lasts. `beat` must import nothing."""

    def __init__(self, beat: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._beat, self._over = beat, threading.Event()

    def run(self) -> None:
        while not self._over.wait(_SECONDS_BETWEEN):
            self._beat()

    def __enter__(self) -> None:
        # The host may allow no further thread, and the work can do without this one.
        with suppress(RuntimeError):
            self.start()

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        if self.is_alive():
            self.join()
