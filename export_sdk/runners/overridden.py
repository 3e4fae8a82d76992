"""Runs a frozen graph with the encodings of an overrides file, as a stand-in for what Qualcomm's converter makes.

It knows nothing but the two files. Each tensor that has an entry is rounded to it, and the arithmetic is float32.
"""

import json
from collections.abc import Mapping, Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from export_sdk.errors import InputError, one_line
from export_sdk.feeds.contents import find_contents
from export_sdk.graph import ops, protos
from export_sdk.graph.channel_axes import kernel_axes
from export_sdk.graph.ir import Graph, Node, reachable, without_port_zero
from export_sdk.graph.safety import refuse_unsafe
from export_sdk.records import Arrays, Endpoint
from export_sdk.runners.base import Runner

Entries = Sequence[Mapping[str, Any]]
# The converter would give float ids a grid of its own choice, on which whole numbers do not lie.
WHOLE_NUMBERS: Mapping[str, Any] = {"bitwidth": 16, "is_symmetric": "False", "min": 0.0, "max": 2.0**16 - 1}
_JOINING_LAYERS = ("Conv2D", "DepthwiseConv2dNative", "MatMul")
_PRELU_ENDS = ops.ADDS | {"Sub", "Maximum", "Minimum"}
_PRELU_STEPS = _PRELU_ENDS | {"Relu", "Abs", "Neg", "Mul"}


@dataclass(frozen=True)
class Stage:
    """A graph's file, and that of its overrides. A part on the host has none.

    A chip that `joins_prelu` to the layer before does not round between the two.
    """

    graph: Path
    overrides: Path | None
    inputs: Sequence[Endpoint]
    outputs: Sequence[Endpoint]
    joins_prelu: bool = False


class OverriddenRunner(Runner):
    """A whole model, or its parts in a row. Raises InputError for overrides that do not describe their graph."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        from export_sdk.runners.tensorflow import TensorFlowRunner

        self._stages = []
        with ExitStack() as sessions:
            for stage in stages:
                graph, rounded = _read(stage)
                results = {end.name: rounded.get(end.name, end.name) for end in stage.outputs}
                self._stages.append((sessions.enter_context(TensorFlowRunner(graph)), stage.inputs, results))
            self._sessions = sessions.pop_all()

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        known = dict(feed)
        for runner, inputs, results in self._stages:
            values = runner.run({end.name: known[end.name] for end in inputs}, list(results.values()))
            known |= {name: values[tensor] for name, tensor in results.items()}
        return {name: known[name] for name in fetch}

    def close(self) -> None:
        self._sessions.close()


def _read(stage: Stage) -> tuple[Graph, dict[str, str]]:
    """The graph with its rounding, and for each activation that has an entry the tensor that holds it rounded."""
    try:
        graph = protos.read(stage.graph)
        refuse_unsafe(graph)
        if stage.overrides is None:
            return graph, {}
        overrides = json.loads(stage.overrides.read_bytes())
        _round_constants(graph, overrides["param_encodings"])
        activations = {without_port_zero(name): entries for name, entries in overrides["activation_encodings"].items()}
        if missing := [tensor for tensor in activations if tensor not in graph]:
            raise ValueError(f"there is no tensor {missing[0]!r}")
        _refuse_cut_ids(graph, [end for end in stage.inputs if activations.get(end.name) == [WHOLE_NUMBERS]])
        joined = _before_prelu(graph, activations.keys()) - {end.name for end in stage.outputs}
        for tensor in joined if stage.joins_prelu else ():
            del activations[tensor]
        return graph, _round_activations(graph, activations)
    except (DecodeError, ArithmeticError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{stage.graph.name} and its overrides do not fit together: {one_line(error)}."
        raise InputError(cause, "Export again.") from error


def _refuse_cut_ids(graph: Graph, ids: Sequence[Endpoint]) -> None:
    """By the size of their tables, since the last ids of a vocabulary are too rare for the samples to show."""
    most = WHOLE_NUMBERS["max"]
    for name, contents in find_contents(graph, ids).items():
        if any(content.high > most for content in contents):
            raise ValueError(f"the ids in {name!r} can exceed {most:,.0f}, so the model must take them as int32")


def _round_constants(graph: Graph, encodings: Mapping[str, Entries]) -> None:
    layers = (node for node in graph if node.op in ops.LINEAR and len(node.inputs) > 1)
    readers = {graph.origin(layer.inputs[1], ops.FAKE_QUANTS): layer for layer in layers}
    for name, entries in encodings.items():
        if name not in graph or (values := graph[name].value) is None:
            raise ValueError(f"{name!r} is no constant")
        graph.put(graph[name].but(value=_rounded(name, values, entries, readers.get(name))))


def _rounded(name: str, values: np.ndarray, entries: Entries, layer: Node | None) -> np.ndarray:
    first = entries[0]
    if first.get("dtype") == "float":
        with np.errstate(over="ignore"):
            return values.astype(np.float16).astype(values.dtype)
    low, high = (np.array([entry[end] for entry in entries], float) for end in ("min", "max"))
    axes = kernel_axes(layer, values.ndim) if layer and len(entries) > 1 else []
    last = list(range(-len(axes), 0))
    by_channel = np.moveaxis(values, axes, last)
    sizes = [values.shape[axis] for axis in axes]
    if len(entries) != np.prod(sizes):
        raise ValueError(f"{name!r} has {len(entries)} encodings, which is not one for each channel")
    count = 2 ** first["bitwidth"] - (2 if first["is_symmetric"] == "True" else 1)
    step = ((high - low) / count).reshape(sizes)
    least = np.rint(low.reshape(sizes) / step)
    whole = np.clip(np.rint(by_channel / step), least, least + count)
    return np.asarray(np.moveaxis(whole * step, last, axes), values.dtype)


def _before_prelu(graph: Graph, encoded: Set[str]) -> set[str]:
    """The results of layers that only a leaky ReLU reads, or only the steps of one PReLU, which have no entries."""
    readers = graph.consumers()

    def is_joined(tensor: str) -> bool:
        if graph[graph.origin(tensor, ("BiasAdd",))].op not in _JOINING_LAYERS:
            return False
        if len(readers[tensor]) < 2:
            return [reader.op for reader in readers[tensor]] == ["LeakyRelu"]
        first = [reader.name for reader in readers[tensor]]
        steps = reachable(first, lambda name: [] if name in encoded else [reader.name for reader in readers[name]])
        read = {source for name in steps for source in graph[name].inputs if graph.value(source) is None}
        ends = [graph[name].op for name in steps & encoded]
        is_alone = read <= {tensor, *steps} and all(graph[name].op in _PRELU_STEPS for name in steps)
        return is_alone and len(ends) == 1 and ends[0] in _PRELU_ENDS and len(steps) > 1

    return set(filter(is_joined, encoded))


def _round_activations(graph: Graph, encodings: Mapping[str, Entries]) -> dict[str, str]:
    own = list(graph)
    rounded = {tensor: _add_rounding(graph, tensor, entry) for tensor, (entry,) in encodings.items()}
    for node in own:
        graph.put(node.but(inputs=tuple(rounded.get(tensor, tensor) for tensor in node.inputs)))
    return rounded


def _add_rounding(graph: Graph, tensor: str, entry: Mapping[str, Any]) -> str:
    name = f"{graph[tensor].name}/rounded"
    if entry.get("dtype") == "float":
        half, single = np.dtype("float16"), np.dtype("float32")
        narrow = graph.add(name, "Cast", [tensor], SrcT=single, DstT=half)
        return graph.add(name, "Cast", [narrow], SrcT=half, DstT=single)
    limits = {end: float(entry[end]) for end in ("min", "max")}
    return graph.add(name, "FakeQuantWithMinMaxArgs", [tensor], num_bits=entry["bitwidth"], **limits)
