"""Runs a source that keeps its state in variables, call after call."""

from collections.abc import Sequence
from dataclasses import replace

from export_sdk.records import Arrays
from export_sdk.runners.base import Runner
from export_sdk.runners.source import SourceRunner
from export_sdk.training.reference import SourceGraph
from export_sdk.training.state import Untouched


class UntouchedRunner(Runner):
    """Each run is the next call. It gives the model's own outputs alone: the source has none for its state."""

    def __init__(self, source: SourceGraph, untouched: Untouched) -> None:
        self._untouched = untouched
        self._runner = SourceRunner(replace(source, graph=untouched.graph, fed=source.fed | untouched.initial))

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        graph = self._untouched.graph
        if self._untouched.resets:
            self._runner.reset()
        own = [name for name in fetch if name in graph]
        results = self._runner.run({name: feed[name] for name in feed if name in graph}, [*own, self._untouched.done])
        return {name: results[name] for name in own}

    def close(self) -> None:
        self._runner.close()
