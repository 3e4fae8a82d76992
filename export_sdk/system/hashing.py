"""The hashes that a manifest records."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# A thread waits for Python's lock after each piece, so beside a busy one it needs few.
_PIECE_BYTES = 8 * 2**20
_THREADS = 4


def sha256(*paths: Path) -> str:
    """The hash of one file, or of the hashes of several."""
    if len(paths) > 1:
        return hashlib.sha256("".join(map(sha256, paths)).encode()).hexdigest()
    digest = hashlib.sha256()
    with paths[0].open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            digest.update(piece)
    return digest.hexdigest()


def sha256_by_name(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """The hash of each of these files. Large ones are hashed side by side."""
    with ThreadPoolExecutor(_THREADS) as threads:
        paths = {name: folder / name for name in names}
        large = {name: threads.submit(sha256, p) for name, p in paths.items() if p.stat().st_size > _PIECE_BYTES}
        return {name: large[name].result() if name in large else sha256(path) for name, path in paths.items()}
