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
    confine(os.getpid(), _own_core() & allowed or allowed)
    try:
        yield
    finally:
        confine(os.getpid(), allowed)


def seconds_used(process: int) -> float:
    """Its processor time so far; 0 where the host does not tell. Linux only."""
    with suppress(OSError):
        user, system = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return 0


def keep_away(process: int) -> None:
    """Keeps that process off the core which this thread is on, if there is another. Linux only."""
    allowed = os.sched_getaffinity(0)
    confine(process, allowed - _own_core() or allowed)


def shares(processes: Sequence[int]) -> list[set[int]]:
    """Cores of its own for each process, as far as they go. The first keeps one that it is confined to. Linux only."""
    held = set()
    with suppress(OSError):
        held = os.sched_getaffinity(processes[0])
    allowed = sorted(os.sched_getaffinity(0), key=lambda core: core not in held)
    return [set(allowed[position :: len(processes)] or allowed) for position in range(len(processes))]


def _own_core() -> set[int]:
    return {ctypes.CDLL(None).sched_getcpu()}


def confine(process: int, cores: set[int]) -> None:
    """With all its threads. Linux only."""
    for thread in Path(f"/proc/{process}/task").glob("*"):
        # The thread may have ended, or a sandbox may forbid the call.
        with suppress(OSError):
            os.sched_setaffinity(int(thread.name), cores)
