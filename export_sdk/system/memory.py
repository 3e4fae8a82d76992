"""How much memory this process can get, and the error for too little."""

import ctypes
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from export_sdk.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_CONTAINER_USE = ("/sys/fs/cgroup/memory.stat", "/sys/fs/cgroup/memory/memory.stat")


def out_of_memory() -> InputError:
    return InputError("This machine ran out of memory.", "Use smaller inputs or a larger machine.")


@contextmanager
def memory_explained() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise out_of_memory() from error


def room() -> int:
    """An upper bound on the bytes that this process can still take."""
    sizes = _linux_sizes("/proc/meminfo") | _linux_sizes("/proc/self/status")
    physical = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            physical.append(int(Path(path).read_bytes()))
    bounds = [min(physical) + sizes.get("SwapTotal", 0)]
    for limit, taken in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (cap := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
            bounds.append(max(0, cap - sizes.get(taken, 0)))
    return min(bounds)


def available() -> int:
    """The bytes that further processes can take without swapping; 0 where the host does not tell."""
    bounds = [_linux_sizes("/proc/meminfo").get("MemAvailable", 0)]
    for limit, use in zip(_CONTAINER_LIMITS, _CONTAINER_USE, strict=True):
        with suppress(OSError, ValueError):
            # Cached files make way, so they do not count.
            rows = map(str.split, Path(use).read_text("ascii").splitlines())
            taken = sum(int(size) for kind, size in rows if kind in ("anon", "shmem", "total_rss"))
            bounds.append(int(Path(limit).read_bytes()) - taken)
    return max(0, min(bounds))


def peak() -> int:
    """The most bytes that this process has held; 0 where the host does not tell."""
    sizes = _linux_sizes("/proc/self/status")
    return sizes.get("VmHWM", sizes.get("VmRSS", 0))


def allocated() -> int:
    """The bytes that this process has asked for, touched or not; 0 where the host does not tell."""
    return _linux_sizes("/proc/self/status").get("VmData", 0)


def give_back() -> None:
    """What glibc keeps of freed memory goes back to the system. Only for a host with glibc."""
    ctypes.CDLL(None).malloc_trim(0)


def _linux_sizes(path: str) -> dict[str, int]:
    with suppress(OSError):
        rows = (line.split() for line in Path(path).read_text("ascii", "replace").splitlines())
        return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows if row[2:] == ["kB"] and row[1].isdigit()}
    return {}
