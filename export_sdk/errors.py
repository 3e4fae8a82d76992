"""The errors that the API raises, and the exit status of each."""

import difflib
from collections.abc import Iterable, Sequence


class ExportSdkError(Exception):
    """The base of every error that this package raises on purpose."""

    exit_code = 70

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause = cause
        self.fix = fix


class InputError(ExportSdkError):
    """Bad input or usage, or a model that cannot be exported safely. Nothing was written."""

    exit_code = 2


class BlockedError(ExportSdkError):
    """The DLC was required, but cannot be written and run for this target or on this host."""

    exit_code = 3


class InternalError(ExportSdkError):
    """A bug in this package."""


def nearest(name: str, choices: Iterable[str], count: int = 3) -> list[str]:
    """The choices that a mistyped name most likely meant, best first."""
    choices = list(choices)
    wanted = name.lower()
    same_tail = [choice for choice in choices if choice.lower().rpartition("/")[2] == wanted]
    by_case = {choice.lower(): choice for choice in choices}
    similar = [by_case[match] for match in difflib.get_close_matches(wanted, by_case, count, cutoff=0.5)]
    containing = sorted((choice for choice in choices if wanted in choice.lower()), key=len)
    return list(dict.fromkeys([*same_tail, *similar, *containing]))[:count]


def suggestion(name: str, choices: Iterable[str], otherwise: str = "", count: int = 3) -> str:
    """The fix for a mistyped name."""
    close = nearest(name, choices, count)
    return f"Did you mean {listed(close)}?" if close else otherwise


def listed(names: Sequence[str], limit: int = 8) -> str:
    """Names for a message, quoted so that control characters stay text."""
    shown = ", ".join(repr(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def one_line(error: BaseException, limit: int = 300) -> str:
    """Another library's error, short enough to quote."""
    return " ".join(str(error).split())[:limit] or type(error).__name__
