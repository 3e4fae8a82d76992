"""What commands print: results on stdout, as text or as one JSON document, and progress on stderr."""

import json
import os
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from typing import Any, TextIO

from export_sdk.errors import InputError
from export_sdk.system.jsonable import to_json
from export_sdk.system.progress import Pulse, Update, seconds_to_limit
from export_sdk.system.text import safe

_SECONDS_BETWEEN_LOGGED_UPDATES = 30.0
_SECONDS_OF_SILENCE = 2.0
_results: ContextVar[TextIO] = ContextVar("results")


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Only `echo` reaches stdout; what a builder or a library prints goes to stderr."""
    token = _results.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.reset(token)


def _write(stream: TextIO | None, text: str) -> None:
    with _status.lock:
        _status.reset()
        _write_as_is(stream, "".join("\t".join(map(safe, line.split("\t"))) + "\n" for line in text.split("\n")))


def _write_as_is(stream: TextIO | None, lines: str) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(lines.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # Python would try the buffered rest again at exit, and complain.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
        # A reader that has seen enough, or lost progress, changes neither the work nor the exit status.
        if not isinstance(error, BrokenPipeError) and stream is not sys.stderr:
            raise InputError(f"Cannot write the output: {error.strerror}.", "Send it somewhere else.") from error


def echo(text: str = "") -> None:
    """Print results. Newlines and tabs pass, so put names from a model through `safe` first."""
    _write(_results.get(sys.stdout), text)


def is_terminal() -> bool:
    return _results.get(sys.stdout).isatty()


def echo_json(document: Any) -> None:
    """Print dataclasses, paths, arrays and plain values as strict JSON."""
    echo(json.dumps(to_json(document), indent=2, allow_nan=False))


def show(result: Any, lines: Iterable[str], as_json: bool) -> None:
    """Print a command's result in the form that was asked for."""
    if as_json:
        echo_json(result)
    else:
        echo("\n".join(lines))


class _StatusLine:
    """The line that updates overwrite on a terminal. A log gets one of them now and then."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._width = 0
        self.reset()

    def reset(self) -> None:
        """Clear the line for a new step."""
        if self._width:
            _write_as_is(sys.stderr, f"\r{' ' * self._width}\r")
        self._width, self._update = 0, ""
        self._started = self._updated = self._logged = time.monotonic()

    def update(self, message: str) -> None:
        with self.lock:
            self._update, self._updated = message, time.monotonic()
            self._show(message, self._updated)

    def beat(self) -> None:
        """Show that a silent step is alive. Its last update says more, until a log has had its turn to get it."""
        with self.lock:
            now = time.monotonic()
            silence = now - self._updated
            if silence < _SECONDS_OF_SILENCE:
                return
            if self._update and silence <= _SECONDS_BETWEEN_LOGGED_UPDATES:
                self._show(f"{self._update} ({silence:.0f} s ago)", now)
                return
            left = seconds_to_limit()
            limit = "" if left is None else f", time limit in {left:.0f} s"
            self._show(f"Still working: {now - self._started:.0f} s so far{limit}", now)

    def _show(self, message: str, now: float) -> None:
        if sys.stderr and sys.stderr.isatty():
            # A line that wraps cannot be overwritten.
            line = safe(message)[: shutil.get_terminal_size().columns - 1]
            _write_as_is(sys.stderr, f"\r{line.ljust(self._width)}")
            self._width = len(line)
        elif now - self._logged >= _SECONDS_BETWEEN_LOGGED_UPDATES:
            self._logged = now
            _write_as_is(sys.stderr, f"{safe(message)}\n")


_status = _StatusLine()


@contextmanager
def signs_of_life() -> Iterator[None]:
    """Any step within that says nothing for a while shows the time that it has taken."""
    _status.reset()
    try:
        with Pulse(_status.beat):
            yield
    finally:
        _status.reset()


def leave_status_line() -> None:
    """For one that a killed process may have left unfinished."""
    if sys.stderr and sys.stderr.isatty():
        _write_as_is(sys.stderr, "\n")


def progress(message: str) -> None:
    if isinstance(message, Update):
        _status.update(message)
    else:
        _write(sys.stderr, message)


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = (), indent: int = 0) -> str:
    """Aligned columns of safe text; None is an empty cell."""
    from tabulate import tabulate

    cells = [["" if cell is None else safe(cell) for cell in row] for row in rows]
    text = tabulate(cells, headers, tablefmt="plain", disable_numparse=True) if cells else "  ".join(headers)
    return "\n".join(" " * indent + line.rstrip() for line in text.split("\n"))


def command_line(*arguments: object) -> str:
    """A command of ours to paste, spelt the way that this one was started."""
    program = ["export-sdk"] if os.path.basename(sys.argv[0]) == "export-sdk" else ["python", "-m", "export_sdk"]  # noqa: PTH119
    return safe(shlex.join([*program, *map(str, arguments)]))
