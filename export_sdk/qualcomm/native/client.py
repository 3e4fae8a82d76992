"""The child process that holds Qualcomm's native libraries, as its parent sees it."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any, Self

from export_sdk.errors import ExportSdkError, InputError
from export_sdk.qualcomm.native.protocol import receive, send
from export_sdk.records import Arrays
from export_sdk.runners.worker_errors import FROM_OUTSIDE, WorkerCrash, WorkerKilled, WorkerRefusal, WorkerTimeout
from export_sdk.system.progress import time_limit

_log = logging.getLogger(__name__)
_COMMAND = (sys.executable, "-P", "-m", "export_sdk.qualcomm.native.worker")
# A worker does no algebra, and NumPy would start a thread for each core.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
_LOGGED_BYTES = 2**20


class Worker:
    """A child that answers for `timeout` seconds in all. It dies with this process; its chatter goes to the log."""

    def __init__(self, timeout: float) -> None:
        self._timeout = self._remaining = timeout
        self._deadline: float | None = None
        self._expired = self._killed_here = False
        self._busy = threading.Lock()
        self._resources = contextlib.ExitStack()
        # A file without a name cannot be left behind.
        self._chatter = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        lifeline, held_end = os.pipe()
        self._resources.enter_context(os.fdopen(held_end, "wb"))
        try:
            self._process = subprocess.Popen(
                [*_COMMAND, str(lifeline)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._chatter,
                pass_fds=[lifeline],
                env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                # Ctrl-C is for the parent, which would otherwise take it for a crash.
                process_group=0,
            )
        finally:
            os.close(lifeline)
        self._resources.enter_context(self._process)
        self.pid = self._process.pid

    def ask(self, job: str, arrays: Arrays | None = None, **arguments: Any) -> tuple[dict[str, Any], Arrays]:
        """Have the worker do one job, and wait for its answer."""
        assert self._process.stdin and self._process.stdout
        with self._busy, time_limit(self._remaining, self._expire):
            self._deadline = time.monotonic() + self._remaining
            try:
                send(self._process.stdin, {"job": job, **arguments}, arrays or {})
                answer, results = receive(self._process.stdout)
            except (EOFError, OSError, ValueError) as error:
                raise self._why_silent() from error
            finally:
                self._remaining = self._deadline - time.monotonic()
                self._deadline = None
        if "refusal" in answer:
            raise WorkerRefusal(answer["refusal"])
        if "bad_input" in answer:
            raise InputError(*answer["bad_input"])
        return answer, results

    def take_over(self, earlier: "Worker") -> None:
        """Go on with the time that another worker has left, even amid a job."""
        deadline = earlier._deadline
        self._remaining = earlier._remaining if deadline is None else deadline - time.monotonic()

    def _expire(self) -> None:
        self._expired = True
        self._kill()

    def _kill(self) -> None:
        self._killed_here = True
        self._process.kill()

    def _why_silent(self) -> ExportSdkError:
        if self._expired:
            cause = f"Qualcomm's emulator did not finish in {self._timeout:g} s."
            return WorkerTimeout(cause, "Raise --emulator-timeout, or give fewer samples.")
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._kill()
        status = self._process.wait()
        how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
        if -status in FROM_OUTSIDE and not self._killed_here:
            cause = (
                f"The process that runs Qualcomm's libraries was killed from outside ({how}), "
                "as the system does when memory runs out. That says nothing of the model."
            )
            return WorkerKilled(cause, "Run this again with more free memory. `export --no-dlc` needs no such process.")
        fix = "Its last words are in the log. If memory ran out, free some; convert.sh is the other way to a DLC."
        return WorkerCrash(f"The process that runs Qualcomm's libraries crashed ({how}).", fix)

    def chatter(self) -> str:
        """The end of what the libraries have printed."""
        descriptor = self._chatter.fileno()
        start = max(0, os.fstat(descriptor).st_size - _LOGGED_BYTES)
        return os.pread(descriptor, _LOGGED_BYTES, start).decode(errors="replace")

    def close(self) -> None:
        """End the process. Another thread that waits for an answer gets a WorkerCrash."""
        self._kill()
        with self._busy:
            if not self._chatter.closed and (said := self.chatter().strip()):
                _log.info("Qualcomm's libraries said:\n%s", said)
            with contextlib.suppress(BrokenPipeError):
                self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
