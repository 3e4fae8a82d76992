"""Outputs that lie on a grid, as those of a quantised model do. Its integers are judged as the real values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node, type_attr
from export_sdk.parity.metrics import problem
from export_sdk.records import Arrays, Task

_CODES = ("int8", "uint8", "int16")
# With room for the rounding of the values themselves.
_ONE_STEP = 1.1
# Rounding goes both ways, so values that are many and varied are not off by this many steps on average.
_SHIFT, _MANY, _VARIED = 0.75, 16, 3
# On a coarser grid one step is a large error, whatever the samples.
_FINE_BITS = 8


@dataclass(frozen=True)
class Code:
    """An output that is round(real / scale) + zero_point, where a FakeQuant node has put `real` on that grid."""

    real: str
    scale: float
    zero_point: int


def find_codes(model: InferenceGraph) -> dict[str, Code]:
    found = {end.name: _code(model.graph, end.name) for end in model.outputs if end.dtype in _CODES}
    return {name: code for name, code in found.items() if code}


def grid_steps(model: InferenceGraph) -> dict[str, float]:
    """Of the float outputs that a FakeQuant node puts on a fine grid."""
    nodes = {end.name: model.graph[model.graph.origin(end.name)] for end in model.outputs}
    steps = {name: _step(model.graph, node) for name, node in nodes.items() if node.attr("num_bits", 8) >= _FINE_BITS}
    return {name: step for name, step in steps.items() if step > 0}


def _code(graph: Graph, output: str) -> Code | None:
    def before(node: Node) -> Node:
        return graph[graph.origin(node.inputs[0])]

    def number(node: Node) -> float | None:
        value = graph.value(node.inputs[1])
        return float(value.item()) if value is not None and value.size == 1 else None

    node = graph[graph.origin(output)]
    if node.op != "Cast":
        return None
    node, zero_point, factor = before(node), 0.0, 1.0
    if node.op in ops.ADDS and (added := number(node)) is not None:
        node, zero_point = before(node), added
    if node.op != "Round":
        return None
    node = before(node)
    if node.op == "Mul" and (times := number(node)):
        node, factor = before(node), times
    # A mask or a class is rounded too, but more coarsely than the grid before it.
    is_code = math.isclose(factor * _step(graph, node), 1, rel_tol=1e-4)
    return Code(node.name, 1 / factor, round(zero_point)) if is_code else None


def _step(graph: Graph, node: Node) -> float:
    """0 unless it is a FakeQuant node with one constant range."""
    if node.op not in ("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs"):
        return 0.0
    low, high = [graph.value(tensor) for tensor in node.inputs[1:]] or (node.attr("min", -6.0), node.attr("max", 6.0))
    steps = 2 ** node.attr("num_bits", 8) - 1 - node.attr("narrow_range", False)
    return 0.0 if low is None or high is None else float(high - low) / steps


def giving_real_values(model: InferenceGraph, codes: Mapping[str, Code]) -> InferenceGraph:
    graph = model.graph.copy()
    for name, code in codes.items():
        graph.put(Node(name, "Identity", (code.real,)).with_attrs(T=type_attr("float32")))
    return replace(model, graph=graph)


def decoded(outputs: Arrays, tasks: Mapping[str, Task], reference: Arrays | None = None) -> Arrays:
    """With real values for the codes. The `reference` tells which those are, since a device gives them as floats."""
    result = dict(outputs)
    for name, like in (reference or outputs).items():
        task = tasks.get(name)
        if task and task.scale and like.dtype.kind in "iu" and name in outputs:
            result[name] = (outputs[name].astype(np.float32) - task.zero_point) * np.float32(task.scale)
    return result


def past_one_step(reference: Arrays, actual: Arrays, tasks: Mapping[str, Task]) -> set[str]:
    """The outputs that differ by more than rounding to their grid explains, or have none. Both sides are real."""

    def is_within(name: str) -> bool:
        step = tasks.get(name, Task()).scale
        if not step or problem(reference[name], actual.get(name)):
            return False
        steps = (actual[name] - reference[name]) / step
        is_shifted = steps.size >= _MANY and abs(steps.mean()) > _SHIFT and len(np.unique(reference[name])) >= _VARIED
        return bool(np.abs(steps).max(initial=0) < _ONE_STEP) and not is_shifted

    return {name for name in reference if not is_within(name)}
