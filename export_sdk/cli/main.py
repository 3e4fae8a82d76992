"""The command line's frame: finds the command, and turns every outcome into a message and an exit status."""

import atexit
import gc
import importlib
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from export_sdk.cli import output
from export_sdk.errors import ExportSdkError, InputError, suggestion
from export_sdk.system import chatter
from export_sdk.system.failures import as_our_error
from export_sdk.system.supervisor import STOPS, fork_under_watch

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# A command's module is imported only when it runs.
_COMMANDS = {
    "export": "Write a verified bundle.",
    "batch": "Export many models for many chips, from one file.",
    "inspect": "Show a model's variables, nodes, likely inputs and outputs, and switches.",
    "run": "Show the values of any tensors.",
    "compare": "Judge the parity of two models.",
    "check": "List everything that would stop a model on the target.",
    "verify": "Check a bundle again, or judge the results from a device.",
    "doctor": "Show versions, paths and what works on this host.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            fix = suggestion(cmd_name, _COMMANDS, f"The commands are {', '.join(_COMMANDS)}.", count=1)
            raise InputError(f"There is no command {cmd_name!r}.", fix)
        return importlib.import_module(f"export_sdk.cli.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


class Interrupted(ExportSdkError):
    """A stop by a signal."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Interrupted by {signal.Signals(number).name}.")
        self.exit_code = 128 + number


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="export-sdk", prog_name="export-sdk")
def cli() -> None:
    """TensorFlow models to verified frozen graphs and Qualcomm DLCs."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. A command returns its own, or None for 0."""
    if arguments is None:
        return _as_process(sys.argv[1:])
    arguments = list(arguments)
    try:
        with chatter.captured() as log:
            return _run(arguments, log)
    except ExportSdkError as error:
        return _report(error, "--json" in arguments)


def _as_process(arguments: list[str]) -> int:
    _restart_in_utf8()
    if stop := fork_under_watch():
        output.leave_status_line()
        return _report(Interrupted(stop), "--json" in arguments)
    # Graphs and imports make many objects and little garbage, and nothing needs collecting at the exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    status = main(arguments)
    if status in (Interrupted(number).exit_code for number in STOPS):
        # All is cleared and said. Were the exit slow, the watcher would say it again.
        os._exit(status)
    return status


def _restart_in_utf8() -> None:
    """In a strictly ASCII locale other letters in paths become surrogates, which native libraries refuse."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONUTF8": "1"})


def _run(arguments: list[str], log: Path) -> int:
    try:
        with ExitStack() as stack:
            stack.enter_context(_signals_as_interrupts())
            stack.enter_context(_temporary_files_in(log.parent))
            stack.enter_context(output.signs_of_life())
            if not {"-h", "--help", "--version"} & set(arguments):
                stack.enter_context(output.stdout_reserved())
            with cli.make_context(output.command_line(), arguments) as context:
                return cli.invoke(context) or 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except BrokenPipeError:
        output.echo()
        return 0
    except click.exceptions.NoArgsIsHelpError as error:
        output.progress(f"{error.format_message()}\n")
        raise InputError("No command was given.", "Choose one of those above.") from None
    except click.ClickException as error:
        usage = getattr(error, "ctx", None)
        raise InputError(error.format_message(), f"See `{usage.command_path} --help`." if usage else "") from None
    except Exception as error:
        raise as_our_error(error, log) from None


def _report(error: ExportSdkError, as_json: bool) -> int:
    if as_json:
        details = {"type": type(error).__name__, "message": str(error), "cause": error.cause, "fix": error.fix}
        output.echo_json({"status": "error", "exit_code": error.exit_code, "error": details})
    output.progress(f"Error: {error}")
    return error.exit_code


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    """Whatever any library or child leaves there goes with the log's folder, after a kill too."""
    before = tempfile.tempdir
    # The capture restores the environment.
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = before


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind like Ctrl-C, so that children and temporary folders go."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # A second one would cut the clearing up short.
        if len(received) == 1:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in STOPS:
            is_default = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
            if is_default and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield
        except (KeyboardInterrupt, Exception) as error:
            # A native import that is interrupted reports an ImportError instead.
            if received or isinstance(error, KeyboardInterrupt):
                raise Interrupted(received[0] if received else signal.SIGINT) from None
            raise
