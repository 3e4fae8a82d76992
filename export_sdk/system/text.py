"""Text as editors, shells and spreadsheets save it, and text that is safe to show."""

import re
from pathlib import Path

from export_sdk import limits
from export_sdk.errors import InputError

# Given both kinds, the detector takes a short cp1252 file for Chinese in UTF-16. Only wide text has zero bytes.
_NARROW = ["utf_8", "utf_16", "cp1252"]
_WIDE = ["utf_32", "utf_16", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"]
CONTROL_CHARACTERS = r"[\x00-\x08\x0e-\x1f]"


def decode(data: bytes) -> str | None:
    """The text in UTF-8, UTF-16, UTF-32 or cp1252; None if the bytes are in none of them."""
    from charset_normalizer import from_bytes

    encodings = _WIDE if b"\0" in data else _NARROW
    readings = from_bytes(data, cp_isolation=encodings, preemptive_behaviour=False, threshold=99)
    # The detector's scores are for prose, and misjudge lists of names. A wrong reading is longer than the right one.
    return min(map(str, readings), key=lambda text: len(text.encode()), default=None)


def decode_leniently(data: bytes) -> str:
    """For a file whose comments and folder names may be in any code page."""
    return decode(data) or data.decode("utf-8-sig", "replace")


def read_text(path: Path) -> str:
    """A small text file, with every kind of line end as a newline."""
    with path.open("rb") as file:
        data = file.read(limits.CONFIG_BYTES + 1)
    if len(data) > limits.CONFIG_BYTES:
        cause = f"{str(path)!r} is past the limit of {limits.CONFIG_BYTES >> 20} MiB for a text file."
        raise InputError(cause, "Check that it is the file you meant.")
    text = decode(data)
    # DOS tools end a file with Ctrl-Z, and files that were joined keep their marks in the middle.
    if text is None or re.search(CONTROL_CHARACTERS, text.rstrip("\x1a")):
        raise InputError(f"{str(path)!r} is not a text file.", "Check that it is the file you meant; save it as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text.rstrip("\x1a").replace("\ufeff", ""))


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The file's lines that are not blank, stripped, each with the number that an editor shows."""
    lines = map(str.strip, read_text(path).split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def safe(text: object) -> str:
    """One line in which control characters, newlines too, are spelt out and so cannot act."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
