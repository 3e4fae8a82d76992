"""What commands print: results on stdout, as text or as one JSON document, and progress on stderr."""

import json
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from typing import Any, TextIO

from export_sdk.errors import InputError
from export_sdk.system.jsonable import to_json
from export_sdk.system.progress import Update
from export_sdk.system.text import safe

_SECONDS_BETWEEN_LOGGED_UPDATES = 30.0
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
    _status.clear()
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
        self._width = 0
        self._quiet_until = 0.0

    def show(self, message: str) -> None:
        if sys.stderr and sys.stderr.isatty():
            # A line that wraps cannot be overwritten.
            line = safe(message)[: shutil.get_terminal_size().columns - 1]
            _write_as_is(sys.stderr, f"\r{line.ljust(self._width)}")
            self._width = len(line)
        elif time.monotonic() >= self._quiet_until:
            _write(sys.stderr, message)

    def clear(self) -> None:
        if self._width:
            _write_as_is(sys.stderr, f"\r{' ' * self._width}\r")
        self._width, self._quiet_until = 0, time.monotonic() + _SECONDS_BETWEEN_LOGGED_UPDATES


_status = _StatusLine()


def progress(message: str) -> None:
    if isinstance(message, Update):
        _status.show(message)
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
