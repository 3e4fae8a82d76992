"""The specs of --rename, as far as they can be judged without the model."""

from collections.abc import Sequence

from export_sdk.errors import InputError
from export_sdk.graph.cut import valid_name


def parse_renames(texts: Sequence[str]) -> list[tuple[str, str]]:
    """Each OLD as typed, with its NEW node name."""
    return list(map(_parse_rename, texts))


def _parse_rename(text: str) -> tuple[str, str]:
    old, _, new = (part.strip() for part in text.replace("＝", "=").rpartition("="))
    new = new.removesuffix(":0")
    if not old or not new:
        raise InputError(f"--rename {text!r} is not OLD=NEW.", "Give both names, as in --rename input_1=image.")
    if valid_name(new) != new:
        rule = "A name starts with an ASCII letter or a digit, and goes on with those and _ . / -"
        raise InputError(f"--rename {text!r}: TensorFlow refuses the name {new!r}.", f"{rule}: try {valid_name(new)}.")
    return old, new
