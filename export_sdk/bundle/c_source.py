"""Values as C and C++ spell them. Whatever a model's names hold, they stay text."""

import re
from collections.abc import Iterable, Sequence

# Each type's number in ONNX, and its name in C++.
TYPES = {
    "float32": (1, "float"),
    "uint8": (2, "uint8_t"),
    "int8": (3, "int8_t"),
    "uint16": (4, "uint16_t"),
    "int16": (5, "int16_t"),
    "int32": (6, "int32_t"),
    "int64": (7, "int64_t"),
    "bool": (9, "bool"),
    "float16": (10, "Ort::Float16_t"),
    "float64": (11, "double"),
    "uint32": (12, "uint32_t"),
    "uint64": (13, "uint64_t"),
}
_IDENTIFIER_LENGTH = 48


def c_string(text: str) -> str:
    """An octal escape ends after three digits, which a hexadecimal one does not. "?" could start a trigraph."""
    escaped = re.sub(rb'[^ -~]|["\\?*]', lambda match: b"\\%03o" % ord(match[0]), text.encode())
    return f'"{escaped.decode()}"'


def c_identifiers(names: Iterable[str]) -> list[str]:
    """The end of an identifier for each name, all different. C++ reserves those with two underscores in a row.

    None of the names that would share one gets it, so that code which means another of them does not compile.
    """
    wanted = ["_".join(re.findall("[A-Za-z0-9]+", name[-_IDENTIFIER_LENGTH:])).upper() or "TENSOR" for name in names]
    # No wanted identifier has a small letter.
    return [f"{one}_at{index}" if wanted.count(one) > 1 else one for index, one in enumerate(wanted)]


def c_list(numbers: Sequence[float | None]) -> str:
    """An initialiser, which C does not allow to be empty. An unknown size is -1."""
    return "{" + ", ".join(str(-1 if number is None else number) for number in numbers or [0]) + "}"
