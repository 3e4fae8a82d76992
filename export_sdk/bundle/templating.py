"""Writes a bundle's file from the template of its name."""

import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from export_sdk.bundle import layout


def render(path: Path, facts: Mapping[str, Any], filters: Mapping[str, Callable[..., Any]]) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("export_sdk.bundle", "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # The shell has its own use for "{#".
        comment_start_string="{##",
    )
    templates.filters.update(filters, quote=shlex.quote, json=json.dumps)
    text = templates.get_template(path.name + ".j2").render(facts, layout=layout)
    path.write_text(text, encoding="utf-8", newline="\n")
    if text.startswith("#!"):
        # Executable for whoever may read it, so the user's umask holds.
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)
