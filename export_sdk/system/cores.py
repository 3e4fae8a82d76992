"""The processor cores that this process may use."""

import ctypes
import math
import os
from collections.abc import Iterator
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
    _confine_threads({ctypes.CDLL(None).sched_getcpu()} & allowed or allowed)
    try:
        yield
    finally:
        _confine_threads(allowed)


def _confine_threads(cores: set[int]) -> None:
    for thread in Path("/proc/self/task").glob("*"):
        # The thread may have ended, or a sandbox may forbid the call.
        with suppress(OSError):
            os.sched_setaffinity(int(thread.name), cores)
