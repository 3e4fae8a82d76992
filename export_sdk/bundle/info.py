"""model.pb.info: the names and shapes that a converter's command line needs."""

from collections.abc import Sequence
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.records import Endpoint


def write_info(folder: Path, inputs: Sequence[Endpoint], outputs: Sequence[Endpoint]) -> None:
    lines = []
    for side, endpoints in (("input", inputs), ("output", outputs)):
        for endpoint in endpoints:
            name = endpoint.name if endpoint.name.isprintable() else repr(endpoint.name)[1:-1]
            shape = tuple(None if size is None else int(size) for size in endpoint.shape)
            lines += [f"[{side} tensor]: {name}:0\n", f"[{side} shape]: {shape}\n"]
    (folder / layout.INFO).write_text("".join(lines), "utf-8")
