"""Runs a model in the form that ships where that is enough, and else as a graph that can be cut."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack

from export_sdk.records import Arrays
from export_sdk.runners.base import Runner


class WholeOrCutRunner(Runner):
    """The `whole` runner gets the runs from the inputs to the outputs. Each runner is opened when first needed."""

    def __init__(
        self, whole: Callable[[], Runner], cut: Callable[[], Runner], inputs: Collection[str], outputs: Collection[str]
    ) -> None:
        self._openers = {True: whole, False: cut}
        self._inputs, self._outputs = set(inputs), set(outputs)
        self._opened: dict[bool, Runner] = {}
        self._closing = ExitStack()

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        is_whole = set(feed) == self._inputs and set(fetch) <= self._outputs
        if is_whole not in self._opened:
            self._opened[is_whole] = self._closing.enter_context(self._openers[is_whole]())
        return self._opened[is_whole].run(feed, fetch)

    def close(self) -> None:
        self._closing.close()
