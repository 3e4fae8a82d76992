"""The parts of what `inspect` returns."""

from dataclasses import dataclass
from typing import Any

from export_sdk.records import Shape


@dataclass(frozen=True)
class LikelyTensor:
    """`source` is the name with its port, as in a manifest. None stands for what the file does not say."""

    name: str
    source: str
    shape: Shape | None
    dtype: str | None
    reason: str


@dataclass(frozen=True)
class TrainingSwitch:
    """`value` is what an export pins it to."""

    name: str
    value: Any
    reason: str


@dataclass(frozen=True)
class Likely:
    """`flags` name the endpoints for `export`."""

    inputs: tuple[LikelyTensor, ...] = ()
    outputs: tuple[LikelyTensor, ...] = ()
    switches: tuple[TrainingSwitch, ...] = ()
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Parameters:
    trainable: int
    non_trainable: int
    optimizer: int
    total: int


@dataclass(frozen=True)
class GraphNode:
    """Control inputs start with "^"."""

    name: str
    op: str
    inputs: tuple[str, ...]
    device: str
