"""The parts of what `inspect` returns."""

from dataclasses import dataclass
from typing import Any

from export_sdk.records import Decision, Shape


@dataclass(frozen=True)
class LikelyTensor:
    """A likely input or output. `source` has its port, as in a manifest; None is what the file does not say."""

    name: str
    source: str
    shape: Shape | None
    dtype: str | None
    reason: str


@dataclass(frozen=True)
class TrainingSwitch:
    """A training switch, and the `value` that an export pins it to."""

    name: str
    value: Any
    reason: str


@dataclass(frozen=True)
class Likely:
    """A model's likely endpoints and switches, and the `flags` that name the endpoints for `export`."""

    inputs: tuple[LikelyTensor, ...] = ()
    outputs: tuple[LikelyTensor, ...] = ()
    switches: tuple[TrainingSwitch, ...] = ()
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    decisions: tuple[Decision, ...] = ()


@dataclass(frozen=True)
class Parameters:
    """The counts of a model's stored values, by their role."""

    trainable: int
    non_trainable: int
    optimizer: int
    total: int


@dataclass(frozen=True)
class GraphNode:
    """A node of the graph. Control inputs start with "^"."""

    name: str
    op: str
    inputs: tuple[str, ...]
    device: str
