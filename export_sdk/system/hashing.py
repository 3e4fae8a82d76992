"""The hashes that a manifest records."""

import hashlib
from pathlib import Path


def sha256(*paths: Path) -> str:
    """The hash of one file, or of the hashes of several."""
    if len(paths) > 1:
        return hashlib.sha256("".join(map(sha256, paths)).encode()).hexdigest()
    with paths[0].open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
