"""Makes a process obey a signal that arrives amid a long native call.

Python runs a handler only once such a call is over, and no thread can help where the call holds the interpreter's
lock. So the work goes on in a fork, and the original process only watches it.
"""

import ctypes
import os
import resource
import signal
import sys
from pathlib import Path
from typing import NoReturn

from export_sdk import limits
from export_sdk.system import scratch

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1


def fork_under_watch() -> int | None:
    """Returns None in the fork, whose end the original then shares. Call it before any thread starts.

    The original returns only if a signal stopped the fork without its unwinding: with that signal, and with the
    fork's scratch folders gone. Only Linux is safe to fork, and elsewhere this does nothing.
    """
    if sys.platform != "linux":
        return None
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    original, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    try:
        ledger = os.memfd_create("scratch")
        fork = os.fork()
    except (OSError, AttributeError):
        # The work can do without a watcher.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return None
    if not fork:
        _die_with(original)
        scratch.list_parents_in(ledger)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return None

    received = _pass_stops_to(fork)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    # Until it is reaped, no other process can get the fork's id.
    os.waitid(os.P_PID, fork, os.WEXITED | os.WNOWAIT)
    for number in (*STOPS, signal.SIGALRM):
        signal.signal(number, signal.SIG_IGN)
    status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    if status >= 0 or not received:
        _end_as(status)
    for parent in set(os.pread(ledger, os.fstat(ledger).st_size, 0).split(b"\0")[:-1]):
        scratch.clear_abandoned(Path(os.fsdecode(parent)))
    return received[0]


def _die_with(original: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != original:
        os._exit(1)
    # Ctrl-C comes twice, from the terminal and from the watcher. A late one must not print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _pass_stops_to(fork: int) -> list[int]:
    """The list gets the first signal, some seconds after which the fork is killed."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        if not received:
            received.append(number)
            os.kill(fork, number)
            signal.setitimer(signal.ITIMER_REAL, limits.STOP_SECONDS)

    signal.signal(signal.SIGALRM, lambda *_: os.kill(fork, signal.SIGKILL))
    for number in STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    return received


def _end_as(status: int) -> NoReturn:
    """A negative status is a death by that signal."""
    if status < 0:
        # The watcher's core dump would replace the fork's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)
