"""The reference of a .tflite file: the interpreter, beside the translated graph for what the file has no tensor for."""

from collections.abc import Sequence

import numpy as np

from export_sdk.feeds.spool import Spool
from export_sdk.graph.inference import InferenceGraph
from export_sdk.records import Arrays, Endpoint
from export_sdk.runners.interpreter import InterpreterRunner
from export_sdk.runners.source import SourceRunner
from export_sdk.sources.tflite.origin import Place
from export_sdk.training.reference import Interpreted, SourceGraph


class TfliteRunner(SourceRunner):
    """A source runner whose outputs are the interpreter's.

    The interpreter hides its state, so the translated graph gives that. The state in a feed only tells which calls
    came before: the interpreter keeps its own, and runs them again where it must go back.
    """

    def __init__(self, source: SourceGraph, interpreted: Interpreted, model: InferenceGraph) -> None:
        super().__init__(source)
        origin = interpreted.origin

        def placed(ends: Sequence[Endpoint], places: dict[str, Place]) -> dict[str, Place]:
            return {end.name: places[end.source] for end in ends if end.source in places}

        inputs, outputs = placed(model.inputs, interpreted.inputs), placed(model.outputs, interpreted.outputs)
        self._fed = {*self._switches, *(end.name for end in model.inputs)}
        self._state = {name: output for name, output in model.state.items() if name not in inputs}
        inner = {name: place for name, place in origin.places.items() if name not in self._fed}
        self._interpreter = InterpreterRunner(origin, inputs, outputs, inner, interpreted.pins)
        self._resets = bool(source.untouched and source.untouched.resets)
        self._calls = Spool()
        self._expected_state: Arrays = {}

    def _compute(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        # Only the translated graph can start from an inner tensor.
        if not feed.keys() <= self._fed:
            return super()._compute(feed, fetch)
        own = [name for name in fetch if name in self._interpreter.tensors]
        others = list(dict.fromkeys([*(name for name in fetch if name not in own), *self._state.values()]))
        results = super()._compute(feed, others) if others else {}
        if self._resets:
            self._interpreter.reset()
        if self._state:
            self._go_back_to(feed)
            self._calls.append(feed)
            self._expected_state = {name: results[output] for name, output in self._state.items()}
        results |= self._interpreter.run(feed, own)
        return {name: results[name] for name in fetch}

    def _go_back_to(self, feed: Arrays) -> None:
        """A state that no earlier call had is taken for the next call's."""

        def has_same_state(other: Arrays) -> bool:
            return all(np.array_equal(feed[name], other[name], equal_nan=True) for name in self._state)

        if not self._calls or has_same_state(self._expected_state):
            return
        if (count := next((at for at, call in enumerate(self._calls) if has_same_state(call)), None)) is not None:
            self._calls.keep_first(count)
            self._interpreter.reset()
            for call in self._calls:
                self._interpreter.run(call, [])

    def close(self) -> None:
        self._interpreter.close()
        super().close()
