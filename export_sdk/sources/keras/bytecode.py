"""Tells whether a Lambda's bytecode is this Python's. Nothing is unmarshalled: that of another can crash it."""

import base64
import binascii
import dis
import opcode
import struct

_CODE, _BYTES, _HAS_REFERENCE = ord("c"), ord("s"), 0x80
# A code object starts with some counts, four bytes each, and then has its instructions.
_PYTHONS_BY_COUNTS = {4: "Python 2", 5: "another Python 3", 6: "Python 3.8, 3.9 or 3.10"}
_COUNTS_NOW = 5


def other_python(encoded: str) -> str | None:
    """The Python that wrote it, in words, or None if this one can run it."""
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except (binascii.Error, ValueError):
        data = encoded.encode("raw_unicode_escape")
    for counts, python in _PYTHONS_BY_COUNTS.items():
        at = 1 + 4 * counts
        if len(data) >= at + 7 and (data[0] & ~_HAS_REFERENCE, data[at] & ~_HAS_REFERENCE) == (_CODE, _BYTES):
            instructions = data[at + 5 :][: struct.unpack_from("<I", data, at + 1)[0]]
            if counts == _COUNTS_NOW and _runs_here(instructions):
                return None
            return python
    return "another Python"


def _runs_here(instructions: bytes) -> bool:
    """Each release numbers its instructions anew, or changes how many empty words follow them."""
    codes = list(instructions[::2])
    names = []
    at = 0
    while at < len(codes):
        name = dis.opname[codes[at]]
        caches = _caches(name)
        if name == "CACHE" or name.startswith("<") or codes[at + 1 : at + 1 + caches] != [0] * caches:
            return False
        names.append(name)
        at += 1 + caches
    return next((name for name in names if name not in ("COPY_FREE_VARS", "MAKE_CELL")), None) == "RESUME"


def _caches(name: str) -> int:
    table = vars(opcode)["_inline_cache_entries"]
    return table.get(name, 0) if isinstance(table, dict) else table[dis.opmap.get(name, 0)]
