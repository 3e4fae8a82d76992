"""Sends what TensorFlow, Qualcomm's libraries and our own loggers say to a log file instead of the terminal."""

import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.errors import InputError
from export_sdk.system.scratch import scratch_folder

_LIBRARIES = ("tensorflow", "absl", "tensorboard", "keras", "tf_keras", "tf2onnx", "onnx", "onnxruntime", "h5py")
_OURS = logging.getLogger("export_sdk")


class _Capture:
    """The one capture that nested and concurrent users share, since descriptors and logging belong to the process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()
        self._log = Path()

    @contextmanager
    def captured(self) -> Iterator[Path]:
        """Yield the log, which lasts until the outermost capture ends. `print` still reaches the terminal."""
        with self._lock:
            if not self._users:
                self._start()
            self._users += 1
        try:
            yield self._log
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()

    def _start(self) -> None:
        with ExitStack() as stack:
            try:
                self._log = stack.enter_context(scratch_folder()) / layout.LOG
                descriptor = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            except OSError as error:
                cause = f"Cannot write to the temporary folder: {error.strerror}."
                raise InputError(cause, "Free some space, or set TMPDIR.") from error
            stack.callback(os.close, descriptor)
            stack.enter_context(_environment_kept())
            stack.enter_context(_logging_to(descriptor))
            for standard in (1, 2):
                stack.enter_context(_redirected(standard, descriptor))
            self._undo = stack.pop_all()


captured = _Capture().captured


@contextmanager
def _environment_kept() -> Iterator[None]:
    """Importing TensorFlow or OpenCV sets variables."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


class _LogHandler(logging.Handler):
    """An unbuffered handler, so that records stay in order with native output. A full disk only loses the record."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, TypeError, ValueError):
            os.write(self._descriptor, f"{self.format(record)}\n".encode("utf-8", "backslashreplace"))


@contextmanager
def _logging_to(descriptor: int) -> Iterator[None]:
    root, logger_class, asked_level = logging.getLogger(), logging.getLoggerClass(), _OURS.getEffectiveLevel()
    loggers = [root, *(one for one in list(root.manager.loggerDict.values()) if isinstance(one, logging.Logger))]
    before = [(logger, logger.level, list(logger.handlers), logger.propagate) for logger in loggers]
    callers_handlers = {handler for logger in loggers for handler in logger.handlers}

    def is_for_caller(record: logging.LogRecord) -> bool:
        package = record.name.partition(".")[0]
        return record.levelno >= asked_level if package == _OURS.name else package not in _LIBRARIES

    for handler in callers_handlers:
        handler.addFilter(is_for_caller)
    # With a handler on the root, TensorFlow, absl and basicConfig install none of their own.
    root.addHandler(_LogHandler(descriptor))
    _OURS.setLevel(logging.DEBUG)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _log_warning
            yield
    finally:
        for handler in callers_handlers:
            handler.removeFilter(is_for_caller)
        for logger, level, handlers, propagate in before:
            logger.handlers, logger.propagate = handlers, propagate
            if logger.level != level:
                logger.setLevel(level)
        logging.setLoggerClass(logger_class)


def _log_warning(message: object, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any) -> None:
    _OURS.debug("%s:%d: %s: %s", filename, lineno, category.__name__, message)


@contextmanager
def _redirected(standard: int, log: int) -> Iterator[None]:
    """Point a standard descriptor at the log, and Python's own file for it at where the descriptor led."""
    try:
        terminal = os.dup(standard)
    except OSError:
        yield
        return
    files = _python_files(standard)
    try:
        for file in files:
            _repoint(file, terminal)
        os.dup2(log, standard)
        yield
    finally:
        os.dup2(terminal, standard)
        for file in files:
            _repoint(file, standard)
        os.close(terminal)


def _python_files(descriptor: int) -> set[io.FileIO]:
    buffers = [getattr(stream, "buffer", None) for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)]
    files = [getattr(buffer, "raw", buffer) for buffer in buffers]
    return {
        file
        for file in files
        if isinstance(file, io.FileIO) and not file.closed and not file.closefd and file.fileno() == descriptor
    }


def _repoint(file: io.FileIO, descriptor: int) -> None:
    """In place: logging handlers and callbacks hold the stream itself, so replacing sys.stderr would miss them."""
    name = file.name
    io.FileIO.__init__(file, descriptor, "w", closefd=False)
    file.name = name
