"""The ways in which a runner that lives in a child process gives no result."""

import signal

from export_sdk.errors import BlockedError, ExportSdkError, InputError

# No fault in a library raises these.
FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU)


class WorkerError(BlockedError):
    """A failure of Qualcomm's libraries."""


class WorkerRefusal(WorkerError):
    """A graph that they declined."""


class WorkerCrash(WorkerError):
    """The death of their process."""


class WorkerTimeout(WorkerError):
    """A run past the time limit."""


class WorkerKilled(ExportSdkError):
    """An end by a signal from outside. It is no WorkerError, so that no verdict or search takes it for evidence."""

    exit_code = InputError.exit_code
