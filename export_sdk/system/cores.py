"""The processor cores that this process may use."""

import ctypes
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# A container's quota of time and its period, in each version of Linux's control groups.
_QUOTAS = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)


def usable() -> int:
    """How many can be kept busy at once. Linux only."""
    counts = [len(os.sched_getaffinity(0))]
    for paths in _QUOTAS:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for path in paths for word in Path(path).read_bytes().split())
            if quota > 0:
                counts.append(math.ceil(quota / period))
    return min(counts)


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keeps all threads on the core that the kernel has chosen for this one. Linux only."""
    allowed = os.sched_getaffinity(0)
    _confine(os.getpid(), _own_core() & allowed or allowed)
    try:
        yield
    finally:
        _confine(os.getpid(), allowed)


def keep_away(process: int) -> None:
    """Keeps that process off the core which this thread is on, if there is another. Linux only."""
    allowed = os.sched_getaffinity(0)
    _confine(process, allowed - _own_core() or allowed)


def let_back(process: int) -> None:
    """Undoes `keep_away`."""
    _confine(process, os.sched_getaffinity(0))


def share_out(processes: Sequence[int]) -> None:
    """Gives each process cores of its own, as far as they go. Linux only."""
    allowed = sorted(os.sched_getaffinity(0))
    for position, process in enumerate(processes):
        _confine(process, set(allowed[position :: len(processes)] or allowed))


def _own_core() -> set[int]:
    return {ctypes.CDLL(None).sched_getcpu()}


def _confine(process: int, cores: set[int]) -> None:
    for thread in Path(f"/proc/{process}/task").glob("*"):
        # The thread may have ended, or a sandbox may forbid the call.
        with suppress(OSError):
            os.sched_setaffinity(int(thread.name), cores)
