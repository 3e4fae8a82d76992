"""Judges a graph with FakeQuant on its activations, one stretch between two of those at a time.

A value on the edge of a step may round either way in a right graph, and then moves all later values by far more than
any float mark allows. So the reference goes on from the target's rounded values, and each of those is checked to be a
rounding of what the reference computes before it.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.matching import activations
from export_sdk.parity.metrics import problem
from export_sdk.parity.verdict import worst_sqnr_db
from export_sdk.records import Arrays, Hop
from export_sdk.runners.base import Runner
from export_sdk.runners.onnx import tensor_names

# Two ways to compute one step's value differ by this share of the largest.
_SAME_STEP = 1e-6


@dataclass(frozen=True)
class _Comparison:
    """One sample's outputs, and its first `wrong` FakeQuant. `right_feed` adds the results of those before that one."""

    expected: Arrays
    actual: Arrays
    wrong: str | None
    right_feed: Arrays


def rounded_activations(model: InferenceGraph) -> list[str]:
    computed = activations(model.graph, [endpoint.name for endpoint in model.inputs])
    return [name for name in computed if model.graph[name].op.startswith("FakeQuantWithMinMax")]


def rounding_hop(examiner: Examiner, target: Runner, path: Path) -> Hop:
    """The hop of the ONNX file at `path`, which `target` runs; if it fails, with the layer at fault.

    The source's own noise counts for nothing here: FakeQuant makes it so large that a wrong graph could hide in it.
    """
    from export_sdk.runners.tensorflow import TensorFlowRunner

    mark, count = examiner.float_mark, len(examiner.samples)
    plain = examiner.hop("onnx", target, mark)
    if plain.status != "failed":
        return plain
    present = set(tensor_names(path))
    rounded = [name for name in rounded_activations(examiner.model) if name in present]
    faults: list[str] = []

    @lru_cache(1)
    def compared(index: int) -> _Comparison:
        comparison = _compare(examiner, reference, target, examiner.samples[index], rounded)
        if comparison.wrong:
            faults.append(f"{comparison.wrong!r}, sample {index}: it is no rounding of the values that should reach it")
        return comparison

    with TensorFlowRunner(examiner.model.graph) as reference:
        guided = replace(examiner, expected=replace(examiner.expected, load=lambda index: compared(index).expected))
        hop = guided.judge("onnx", (compared(index).actual for index in range(count)), mark)
        if faults or hop.status == "failed":
            hop = replace(plain, reason=f"{faults[0]}; {plain.reason}") if faults else hop
            fed = replace(examiner.samples, load=lambda index: compared(index).right_feed)
            return replace(examiner, samples=fed).explained(hop, target, path, mark)
    reason = hop.reason or (
        "given the same rounding in each FakeQuant; values on the edge of a step round the other way, "
        f"which leaves {worst_sqnr_db(plain):.1f} dB against the source"
    )
    return replace(hop, reason=reason, accuracy=plain.accuracy, seconds=plain.seconds + hop.seconds)


def _compare(examiner: Examiner, reference: Runner, target: Runner, feed: Arrays, rounded: list[str]) -> _Comparison:
    graph, outputs = examiner.model.graph, [output.name for output in examiner.model.outputs]
    actual = target.run(feed, [*outputs, *rounded])
    given = {name: actual[name] for name in rounded}
    expected = reference.run(feed | given, [*outputs, *(graph[name].inputs[0] for name in rounded)])
    tolerance = examiner.float_mark.max_relative_error or 0.0
    right = list(takewhile(lambda name: _is_a_rounding(graph, reference, name, expected, actual, tolerance), rounded))
    wrong = next(iter(rounded[len(right) :]), None)
    right_feed = feed | {name: given[name] for name in right}
    return _Comparison({name: expected[name] for name in outputs}, actual, wrong, right_feed)


def _is_a_rounding(
    graph: Graph, reference: Runner, name: str, expected: Arrays, actual: Arrays, tolerance: float
) -> bool:
    """FakeQuant never falls as its input rises, so a right result lies between those for the input's two bounds."""
    source = graph[name].inputs[0]
    before, result = expected[source], actual[name]
    if problem(before, result):
        return False
    # Values far outside the range are clipped, and must not widen the bounds of the others.
    largest = float(np.abs(result).max(initial=0))
    error = tolerance * min(float(np.abs(before).max(initial=0)), largest)
    low, high = (reference.run({source: before + shift}, [name])[name] for shift in (-error, error))
    slack = _SAME_STEP * max(largest, float(np.abs(high).max(initial=0)))
    return bool(np.all((low - slack <= result) & (result <= high + slack)))
