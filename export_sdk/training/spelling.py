"""Values of switches as a user types them."""

import numpy as np


def value_text(value: np.ndarray | float) -> str:
    """The shortest text that gives the same float32 back. An array of one repeated value is that value."""
    array = np.asarray(value)
    if array.size and (array == array.flat[0]).all():
        array = np.asarray(array.flat[0])
    if array.ndim:
        return f"[{','.join(map(value_text, array))}]"
    if array.dtype.kind == "f":
        return np.format_float_positional(np.float32(array), trim="-")
    return str(array.item()).lower()


def const_option(label: str, value: np.ndarray | float) -> str:
    return f"{label}={value_text(value)}"
