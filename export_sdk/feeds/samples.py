"""Samples that load one at a time, so that memory does not grow with their number."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.feeds.classes import Labels
from export_sdk.records import Arrays, Progress
from export_sdk.system.progress import tracked


@dataclass(frozen=True)
class Samples:
    """Arrays keyed by endpoint name, batch axis included. A model's outputs for samples take the same form.

    `origins` says where each sample came from; `labels` has one class for each row of each sample's batch.
    `assumed` is there if only the names of the classes gave their numbers.
    """

    load: Callable[[int], Arrays]
    origins: tuple[str, ...]
    random: bool = False
    labels: tuple[tuple[int, ...], ...] | None = None
    notes: tuple[str, ...] = ()
    assumed: Labels | None = None

    @classmethod
    def of(cls, arrays: Iterable[Arrays], random: bool = False) -> "Samples":
        held = list(arrays)
        return cls(held.__getitem__, tuple(f"#{index}" for index in range(len(held))), random)

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, index: int) -> Arrays:
        return self.load(range(len(self))[index])

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.load, range(len(self)))

    def subset(self, indices: Iterable[int]) -> "Samples":
        chosen = list(indices)
        return replace(
            self,
            load=lambda index: self.load(chosen[index]),
            origins=tuple(self.origins[index] for index in chosen),
            labels=None if self.labels is None else tuple(self.labels[index] for index in chosen),
        )

    def tracked(self, what: str, progress: Progress) -> "Samples":
        """The same samples, whose first pass reports its progress."""
        ticks = tracked(itertools.count(), len(self), what, progress)

        def load(index: int) -> Arrays:
            next(ticks)
            return self.load(index)

        return replace(self, load=load)

    def renamed(self, names: Mapping[str, str]) -> "Samples":
        return replace(self, load=lambda index: {names[name]: value for name, value in self[index].items()})

    def evenly(self, most: int) -> "Samples":
        """At most so many, from the first to the last."""
        return self.subset(np.linspace(0, len(self) - 1, min(len(self), most)).round().astype(int).tolist())
