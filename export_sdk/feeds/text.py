"""Text files as editors, shells and spreadsheets save them."""

import codecs
import re
from pathlib import Path

from export_sdk import limits
from export_sdk.errors import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return (encoding,)
    if b"\0" in data:
        return ("utf-16-be" if data[::2].count(0) > data[1::2].count(0) else "utf-16-le",)
    return ("utf-8", "cp1252")


def read_text(path: Path) -> str:
    if path.stat().st_size > limits.CONFIG_BYTES:
        cause = f"{str(path)!r} is past the limit of {limits.CONFIG_BYTES >> 20} MiB for a text file."
        raise InputError(cause, "Check that it is the file you meant.")
    data = path.read_bytes()
    for encoding in _encodings(data):
        try:
            # Files that were joined keep their marks in the middle, and DOS tools end a file with Ctrl-Z.
            text = data.decode(encoding).replace("\ufeff", "").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
        if not re.search(r"[\x00-\x08\x0e-\x1f]", text):
            return text
    raise InputError(f"{str(path)!r} is not a text file.", "Check that it is the file you meant; save it as UTF-8.")


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with the number that an editor shows."""
    lines = (line.strip() for line in re.split(r"\r*\n|\r", text))
    return [(number, line) for number, line in enumerate(lines, 1) if line]
