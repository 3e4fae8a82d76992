"""Finds PReLU in any of its spellings, each step of which would otherwise be rounded.

    Relu(x) + a * (x - Abs(x)) * 0.5    or    Relu(x) - a * Relu(-x)    or    Max(x, a * x)    ->    PRelu(x, a)

Every step is tracked as two slopes, for x > 0 and for x < 0. Steps that something else reads stay.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, helper

from export_sdk.quantize.float_graph import FloatGraph

_STEPS: dict[str, Callable[..., np.ndarray]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "Abs": np.abs,
    "Neg": np.negative,
    "Mul": np.multiply,
    "Add": np.add,
    "Sub": np.subtract,
    "Max": np.maximum,
    "Min": np.minimum,
}
_JOINING = ("Add", "Sub", "Max", "Min")


@dataclass(frozen=True)
class _Bend:
    """`at_one` and `at_minus_one` are the values of a step where `source` is 1 and -1."""

    source: str
    at_one: np.ndarray
    at_minus_one: np.ndarray


def fuse_prelu(graph: FloatGraph) -> None:
    bends: dict[str, _Bend] = {}
    for node in graph.nodes:
        bend = _bend(graph, node, bends)
        shape = graph.shapes.get(node.output[0])
        if bend is None or shape is None or shape != graph.shapes.get(bend.source):
            continue
        if node.op_type in _JOINING and np.all(bend.at_one == 1) and np.any(bend.at_minus_one):
            slopes = graph.add_constant(f"{node.name}/slopes", np.asarray(-bend.at_minus_one, np.float32))
            node.CopyFrom(helper.make_node("PRelu", [bend.source, slopes], node.output, node.name))
        else:
            bends[node.output[0]] = bend


def _bend(graph: FloatGraph, node: NodeProto, bends: dict[str, _Bend]) -> _Bend | None:
    varying = [name for name in node.input if name not in graph.constants]
    if node.op_type not in _STEPS or not varying or node.output[0] not in graph.floats:
        return None
    fixed = [graph.constants[name] for name in node.input if name in graph.constants]
    if (node.op_type in _JOINING and any(np.any(value) for value in fixed)) or len(node.input) > 2:
        return None
    if node.op_type == "Mul" and not fixed:
        return None
    known = [bends.get(name, _Bend(name, np.array(1.0), np.array(-1.0))) for name in varying]
    if len({bend.source for bend in known}) > 1:
        return None
    by_name = dict(zip(varying, known, strict=True))
    ends = [
        _STEPS[node.op_type](*(getattr(by_name[n], end) if n in by_name else graph.constants[n] for n in node.input))
        for end in ("at_one", "at_minus_one")
    ]
    return _Bend(known[0].source, *ends)
