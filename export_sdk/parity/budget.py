"""The time for finding out why a hop failed. An export may search again for each part and each retry."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from export_sdk import limits
from export_sdk.records import Progress, silent
from export_sdk.system.progress import Update


@dataclass
class Budget:
    """What the searches for a layer have left between them. `cut_short` has what each unfinished search sought."""

    seconds: float
    progress: Progress
    cut_short: list[str] = field(default_factory=list)


_shared: ContextVar[Budget] = ContextVar("budget")


@contextmanager
def shared_budget(progress: Progress) -> Iterator[Budget]:
    """The searches within share it, however deep they start. Any other has its own, and is silent."""
    budget = Budget(limits.ALL_SEARCHES_SECONDS, progress)
    token = _shared.set(budget)
    try:
        yield budget
    finally:
        _shared.reset(token)


def _budget() -> Budget:
    return _shared.get(Budget(limits.ALL_SEARCHES_SECONDS, silent))


def next_search_seconds() -> float:
    return max(0.0, min(limits.SEARCH_SECONDS, _budget().seconds))


class Search:
    """The clock of one search for `what`, by default on the budget's time. Its `with` block is charged to that."""

    def __init__(self, what: str, seconds: float | None = None) -> None:
        self._what, self._budget, self._started = what, _budget(), time.monotonic()
        self.deadline = self._started + (next_search_seconds() if seconds is None else seconds)
        self.was_cut_short = False

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def give_up(self) -> None:
        self.was_cut_short = True
        if self._what not in self._budget.cut_short:
            self._budget.cut_short.append(self._what)

    def report(self, step: str, share_done: float = 0.0) -> None:
        """With an estimate, if the share is known and the search should end in time."""
        spent, left = time.monotonic() - self._started, self.seconds_left
        needed = spent * (1 - share_done) / share_done if share_done else left
        estimate = f"about {needed:.0f}" if needed < left else f"at most {left:.0f}"
        self._budget.progress(Update(f"{step}, {estimate} s left"))

    def __enter__(self) -> "Search":
        return self

    def __exit__(self, *exception: object) -> None:
        self._budget.seconds -= time.monotonic() - self._started
