"""Finds the node at which a model's own NaN or infinity arises."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk.errors import InputError
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node
from export_sdk.parity.matching import activations
from export_sdk.records import Arrays
from export_sdk.runners.base import Runner

NAN, INFINITY = "NaN", "infinity"
# Layers are fetched a window at a time, so memory does not grow with the model's depth.
_WINDOW = 64


@dataclass(frozen=True)
class Origin:
    """The first node that gives this `fault` on the way to an output.

    `constant` is one that holds the fault already, and `loop` one that lies just before the node and cannot be looked
    into. `cause` is the origin of the infinity that the node makes NaN of.
    """

    node: str
    op: str
    fault: str
    constant: str | None = None
    loop: str | None = None
    cause: "Origin | None" = None

    def __str__(self) -> str:
        text = f"the first node that gives {self.fault} is {self.node!r} ({self.op})"
        if self.constant:
            return f"{text}, whose constant {self.constant!r} holds it"
        if self.cause:
            return f"{text}, and {self.cause}"
        return f"{text}, or one in the loop before it, which ends at {self.loop!r}" if self.loop else text


def fault_of(values: np.ndarray) -> str:
    """NaN, else infinity, else nothing."""
    if values.dtype.kind not in "fc" or np.isfinite(values).all():
        return ""
    return NAN if np.isnan(values).any() else INFINITY


def faulty_samples(expected: Iterable[Arrays]) -> dict[int, str]:
    """For each sample with such an output, the first of them."""
    outputs = (next((name for name, values in one.items() if fault_of(values)), None) for one in expected)
    return {index: name for index, name in enumerate(outputs) if name}


def find_origin(graph: Graph, runner: Runner, feed: Arrays, output: str) -> Origin | None:
    """Walks back from the output, since an infinity elsewhere may be harmless, as in 1 / (1 + exp(x))."""
    graph = graph.pruned([output])
    # What leaves a loop may be only the token of a TensorArray.
    inner = [name for name in activations(graph, feed) if graph[name].op not in ops.EXITS]
    faults = _faults(runner, feed, list(dict.fromkeys([*inner, output])))
    if not faults.get(output):
        return None
    return _origin(graph, faults, output)


def _origin(graph: Graph, faults: Mapping[str, str], tensor: str) -> Origin:
    def between(name: str) -> list[Node]:
        """Its node, and those before it that were not fetched: constants, loops and branches."""
        return [graph[name], *map(graph.__getitem__, sorted(graph.upstream(graph[name].inputs, faults)))]

    def earlier(name: str, fault: str) -> str | None:
        return next((read for node in between(name) for read in node.inputs if faults.get(read) == fault), None)

    fault = faults[tensor]
    while source := earlier(tensor, fault):
        tensor = source
    nodes = between(tensor)
    constant = next((node.name for node in nodes if node.value is not None and fault_of(node.value) == fault), None)
    loop = next((node.name for node in nodes if node.op in ops.EXITS), None)
    infinite = earlier(tensor, INFINITY)
    cause = _origin(graph, faults, infinite) if infinite else None
    return Origin(nodes[0].name, nodes[0].op, fault, constant, loop, cause)


def _faults(runner: Runner, feed: Arrays, tensors: Sequence[str]) -> dict[str, str]:
    """The fault, if any, of each float tensor that can be fetched."""
    faults: dict[str, str] = {}
    windows = [tensors[start : start + _WINDOW] for start in range(0, len(tensors), _WINDOW)]
    for window in windows:
        try:
            fetched = runner.run(feed, window)
        except InputError:
            half = len(window) // 2
            windows += [window[:half], window[half:]] if half else []
        else:
            faults |= {name: fault_of(values) for name, values in fetched.items() if values.dtype.kind in "fc"}
    return faults
