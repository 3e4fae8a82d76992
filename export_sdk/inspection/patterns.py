"""The patterns that select names."""

import fnmatch
import re
from collections.abc import Callable

from export_sdk.errors import InputError

_ONLY_IN_REGEXES = re.compile(r"[\^$\\|+({]|\.[*?]")


def name_filter(pattern: str | None) -> Callable[[str], bool]:
    """A glob must fit the name, or its end from any "/" on. Text or a regular expression may occur anywhere in it."""
    if pattern is None:
        return lambda name: True
    is_glob = ("*" in pattern or "?" in pattern) and not _ONLY_IN_REGEXES.search(pattern)
    try:
        compiled = re.compile(f"(?:^|/){fnmatch.translate(pattern)}" if is_glob else pattern, re.IGNORECASE)
    except re.error as error:
        cause = f"The pattern {pattern!r} is no valid regular expression: {error}."
        raise InputError(cause, "Give plain text, a glob such as 'conv*/weights', or a regular expression.") from error
    return lambda name: pattern in name or compiled.search(name) is not None
