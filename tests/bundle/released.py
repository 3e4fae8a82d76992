"""The bundles of schema version 1, which every release must open. Never make them again."""

from pathlib import Path

STORED = Path(__file__).parent / "version_1"
QUANTISED = STORED.with_name("version_1_quantised")
