"""The ways in which a runner that lives in a child process gives no result."""

from export_sdk.errors import BlockedError


class WorkerError(BlockedError):
    """A failure of Qualcomm's libraries."""


class WorkerRefusal(WorkerError):
    """A graph that they declined."""


class WorkerCrash(WorkerError):
    """The death of their process."""


class WorkerTimeout(WorkerError):
    """A run past the time limit."""
