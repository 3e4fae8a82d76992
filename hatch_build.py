"""Leaves Qualcomm's emulator out of the dependencies on a host whose C library is too old for its wheel."""

from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags

EMULATOR_PLATFORM = "manylinux_2_35_x86_64"


def is_too_old_for_emulator() -> bool:
    """Only x86-64 Linux can be: the emulator's own marker speaks for other hosts."""
    platforms = set(tags.platform_tags())
    return "linux_x86_64" in platforms and EMULATOR_PLATFORM not in platforms


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        emulator = [] if is_too_old_for_emulator() else [self.config["emulator"]]
        metadata["dependencies"] = [*self.config["dependencies"], *emulator]
