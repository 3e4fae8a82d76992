"""Reads what Qualcomm's compiler leaves beside its result: the graphs that it was given, and its verbose log."""

import contextlib
import json
import logging
import re
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from export_sdk.records import MemoryTraffic

LOG = "compiler.log"
_log = logging.getLogger(__name__)
_FIGURE = re.compile(r"\] (spill|fill|read_total|write_total)_bytes=(\d+)$")
_COMPLAINT = re.compile(r"\[[WEF]:onnxruntime|<[WE]>")
_MOST_LINES = 50
_LINE_LENGTH = 500


def read_ops(folder: Path) -> dict[str, int]:
    """How many ops of each type the graphs have, the commonest first."""
    counts: Counter[str] = Counter()
    for graph in _graphs(folder):
        counts.update(node["type"] for node in graph.get("nodes", {}).values())
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def read_encodings(folder: Path) -> dict[str, tuple[float, int]]:
    """The scale and zero point of each quantised tensor."""
    encodings = {}
    for graph in _graphs(folder):
        for name, tensor in graph.get("tensors", {}).items():
            grid = tensor.get("quant_params", {}).get("scale_offset", {})
            if grid.get("scale"):
                encodings[name] = grid["scale"], -grid["offset"]
    return encodings


def read_traffic(folder: Path) -> MemoryTraffic | None:
    """The log's "DDR bandwidth summary", summed over the graphs. None if it has none."""
    totals: Counter[str] = Counter()
    for line in _lines(folder):
        if figure := _FIGURE.search(line):
            totals[figure[1]] += int(figure[2])
    names = ("read_total", "write_total", "spill", "fill")
    return MemoryTraffic(*(totals[name] for name in names)) if totals.keys() == set(names) else None


def log_complaints(folder: Path, failed: bool) -> None:
    """Pass on the warnings and errors, and after a failure the last words. The whole log runs to megabytes."""
    complaints: deque[str] = deque(maxlen=_MOST_LINES)
    last: deque[str] = deque(maxlen=_MOST_LINES if failed else 0)
    for line in _lines(folder):
        (complaints if _COMPLAINT.search(line) else last).append(line[:_LINE_LENGTH])
    if complaints or last:
        _log.info("Qualcomm's compiler said:\n%s", "\n".join([*complaints, *last]))


def _graphs(folder: Path) -> Iterator[dict[str, Any]]:
    for path in folder.glob("*.json"):
        yield json.loads(path.read_text("utf-8", "replace")).get("graph", {})


def _lines(folder: Path) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), (folder / LOG).open(encoding="utf-8", errors="replace") as log:
        yield from filter(None, map(str.rstrip, log))
