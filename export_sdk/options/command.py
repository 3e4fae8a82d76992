"""An `export` command that repeats a config, for the user to paste."""

import shlex
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from export_sdk.options.config import SourceOptions, Unset

_REPEATED = {"inputs": "input", "outputs": "output", "consts": "const", "rename": "rename", "state_pair": "state-pair"}


def export_command(config: SourceOptions) -> str:
    words = ["python", "-m", "export_sdk", "export", str(config.model or "MODEL")]
    for field in fields(config):
        value = getattr(config, field.name)
        is_given = not isinstance(value, Unset) if isinstance(field.default, Unset) else value != field.default
        if is_given and field.name != "model":
            words += _flag(field.name, value)
    return shlex.join(words)


def _flag(name: str, value: Any) -> Iterator[str]:
    flag = name.replace("_", "-")
    if name in _REPEATED:
        for spec in value:
            yield from (f"--{_REPEATED[name]}", spec)
    elif isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
    else:
        yield from (f"--{flag}", ",".join(map(str, value)) if isinstance(value, tuple) else str(value))
