"""Progress through a long step, as one line that changes."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from export_sdk.records import Progress

_Item = TypeVar("_Item")
_SECONDS_BETWEEN = 1.0


class Update(str):
    """A message that the next one may overwrite."""


def tracked(items: Iterable[_Item], total: int, what: str, progress: Progress) -> Iterator[_Item]:
    """The items, with a count and an estimate now and then. A quick step says nothing."""
    started = said = first_done = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        first_done = now if done == 1 else first_done
        if now - said >= _SECONDS_BETWEEN and done < total:
            said = now
            # The first item often pays for getting ready.
            each = (now - first_done) / (done - 1) if done > 1 else now - started
            progress(Update(f"{what}: {done} of {total}, about {each * (total - done):.0f} s left"))
