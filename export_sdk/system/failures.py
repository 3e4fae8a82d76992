"""Any exception as one of our errors, which has a message and an exit status."""

import errno
import tempfile
import traceback
from pathlib import Path

from export_sdk.errors import ExportSdkError, InputError, InternalError, one_line
from export_sdk.system import scratch
from export_sdk.system.memory import out_of_memory


def as_our_error(error: BaseException, log: Path) -> ExportSdkError:
    """For a bug, a copy of the log is kept with the traceback."""
    if isinstance(error, ExportSdkError) and not isinstance(error, InternalError):
        return error
    if isinstance(error, MemoryError):
        return out_of_memory()
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return InputError(f"A disk is full: {one_line(error)}.", "Free some space, or set TMPDIR.")
    cause = f"A bug in export-sdk: {type(error).__name__}: {one_line(error).rstrip('.')}."
    return InternalError(cause, _keep_log(error, log))


def _keep_log(bug: BaseException, log: Path) -> str:
    # While a command runs, the temporary folder is one that goes with it.
    folder = Path(tempfile.gettempdir())
    folder = folder.parent if folder.name.startswith(scratch.PREFIX) else folder
    try:
        with tempfile.NamedTemporaryFile(prefix="export_sdk-bug-", suffix=".log", dir=folder, delete=False) as kept:
            kept.write(log.read_bytes())
            kept.write("".join(traceback.format_exception(bug)).encode("utf-8", "backslashreplace"))
    except OSError as error:
        return f"The log could not be kept: {error.strerror}."
    return f"Please report it with the log {kept.name}"
