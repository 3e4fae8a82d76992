"""A batch size that training baked into a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class BakedBatch:
    """The batch that the source must run at, the batch of the export, and the batch axis of the source's tensors."""

    size: int
    wanted: int
    axes: Mapping[str, int] = field(default_factory=dict)
