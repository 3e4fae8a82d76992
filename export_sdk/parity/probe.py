"""Asks a reference and a target for the same inner tensors of one sample."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk.errors import ExportSdkError
from export_sdk.parity.budget import Search
from export_sdk.parity.metrics import MAX_DB, MAX_RELATIVE_ERROR, Error, measure, problem, sliced
from export_sdk.records import Arrays, Slice
from export_sdk.runners.base import Runner
from export_sdk.runners.worker_errors import WorkerKilled, WorkerTimeout

_log = logging.getLogger(__name__)

UNMEASURABLE = Error(MAX_RELATIVE_ERROR, -MAX_DB, -MAX_DB)


class OutOfTime(Exception):
    """A run that was not made, and so is no evidence against any layer."""


@dataclass(frozen=True)
class Probe:
    """Two runners and one sample. Tensors go by the target's names; `part` is the slice of `output` that failed."""

    reference: Runner
    target: Runner
    feed: Arrays
    reference_names: Mapping[str, str]
    output: str
    part: Slice | None
    search: Search

    def expected(self, fetch: Sequence[str], given: Arrays | None = None) -> Arrays:
        """The reference's values, computed from `given` where that holds inner tensors. Nothing if it refuses."""
        feed = {self.reference_names.get(name, name): value for name, value in {**self.feed, **(given or {})}.items()}
        names = {name: self.reference_names.get(name, name) for name in fetch}
        values = self._attempt(self.reference, feed, list(dict.fromkeys(names.values())))
        return {name: values[theirs] for name, theirs in names.items() if theirs in values}

    def actual(self, fetch: Sequence[str]) -> Arrays:
        """The target's values. Nothing if it refuses."""
        return self._attempt(self.target, self.feed, fetch)

    def error(self, name: str, expected: np.ndarray | None, actual: np.ndarray | None) -> Error:
        if expected is None or actual is None or problem(expected, actual):
            return UNMEASURABLE
        part = self.part if name == self.output else None
        return measure(sliced(expected, part), sliced(actual, part))

    def output_given(self, layer: str, value: np.ndarray) -> np.ndarray | None:
        """What the reference makes of the target's value of one layer."""
        return value if layer == self.output else self.expected([self.output], {layer: value}).get(self.output)

    def _attempt(self, runner: Runner, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        if not self.search.seconds_left:
            raise OutOfTime
        try:
            return runner.run(feed, fetch)
        except WorkerTimeout as error:
            raise OutOfTime from error
        except WorkerKilled:
            raise
        except ExportSdkError as error:
            _log.info("Cannot fetch %d inner tensors, from %r on: %s", len(fetch), fetch[0], error)
            return {}
