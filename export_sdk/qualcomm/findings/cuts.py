"""The --input and --output that leave the largest part of a model that converts."""

import itertools
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.inline import inline_functions
from export_sdk.graph.ir import Graph, node_of, with_port
from export_sdk.graph.partition import control_flow_groups
from export_sdk.graph.tensors import static
from export_sdk.qualcomm.findings.grouping import STRUCTURE
from export_sdk.records import Finding, Shape

# A smaller part is not "the model without its head and tail", and is not proposed.
_MIN_SHARE = 0.5
_MAX_RETREATS = 24


@dataclass(frozen=True)
class Cut:
    """A part of a model, between specs as a user types them. `places` label the tensors that become endpoints."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    has_sizes: bool
    places: dict[str, str]
    kept: set[str]
    layers: int

    def finding(self, converts: bool) -> Finding:
        """`converts` says that the kept part is known to have no blocker."""
        flags = [word for spec in self.inputs for word in ("--input", spec)]
        flags += [word for spec in self.outputs for word in ("--output", spec)]
        where = ", ".join(map(repr, self.places.values()))
        outcome = "leaves the largest part that converts" if converts else "is only a first step"
        message = f"A cut at {where} {outcome}: it keeps {len(self.kept)} of {self.layers} layers."
        fix = f"Use {shlex.join(flags)}, and do the rest in the app."
        nodes = tuple(map(node_of, self.places))
        return Finding("info", nodes[0], message, fix, STRUCTURE, nodes)


def largest_cut(
    model: InferenceGraph,
    unwanted: Collection[str],
    blocked: Collection[str],
    source: Graph | None,
    shape_of: Callable[[str], Shape | None],
) -> Cut | None:
    """The cut that removes the unwanted nodes, if they lie at the head or the tail. Other `blocked` nodes may stay.

    `source` tells which names users have.
    """
    graph = model.graph
    if not unwanted:
        return None
    names = _source_names(model, source)
    sizes = _sizes(model, unwanted)
    removed, groups = set(unwanted), control_flow_groups(model)
    for _ in range(_MAX_RETREATS):
        kept = _largest_part(graph, sizes, removed)
        dropped = sizes.keys() - kept.keys()
        inputs = dict.fromkeys(t for name in kept for t in graph[name].inputs if node_of(t) in dropped)
        leaving = (t for node in graph if node.name not in kept for t in node.inputs)
        outputs = dict.fromkeys(t for t in (*leaving, *(end.name for end in model.outputs)) if node_of(t) in kept)
        # A tensor that a rewrite made has no name in the source: give up one more layer there.
        nameless = {name for name in kept if any(t in inputs and t not in names for t in graph[name].inputs)}
        nameless |= {node_of(tensor) for tensor in outputs if tensor not in names}
        # Nor can a model end inside a branch, whose tensors have no value when it is not taken.
        nameless |= {name for group in groups if group & dropped for name in group if name in kept}
        if not nameless:
            break
        removed |= nameless
    share = sum(kept.values()) / max(1, sum(sizes.values()))
    splits_a_loop = any(name in dropped for name in blocked if name not in unwanted)
    if nameless or not outputs or splits_a_loop or share < _MIN_SHARE:
        return None
    new_inputs = [tensor for tensor in inputs if tensor not in {endpoint.name for endpoint in model.inputs}]
    new_outputs = [tensor for tensor in outputs if tensor not in {endpoint.name for endpoint in model.outputs}]
    places = [*new_inputs, *new_outputs] or list(outputs)
    input_specs = tuple(names[tensor] + _dimensions(shape_of(tensor)) for tensor in inputs)
    output_specs = tuple(names[tensor].removesuffix(":0") for tensor in outputs)
    has_sizes = all(static(shape_of(tensor)) is not None for tensor in inputs)
    labels = {tensor: names[tensor].removesuffix(":0") for tensor in places}
    return Cut(input_specs, output_specs, has_sizes, labels, set(kept), len(sizes))


def _source_names(model: InferenceGraph, source: Graph | None) -> dict[str, str]:
    # A switch that was taken out has left its name on the tensor, but may have no value at that port.
    switches = {node.name for node in inline_functions(source)[0] if node.op in ops.SWITCHES} if source else set()
    names = {new: with_port(old) for old, new in model.renames.items() if node_of(old) not in switches}
    names |= {tensor: with_port(tensor) for tensor in model.types if source is None or tensor in source}
    return names | {endpoint.name: endpoint.source for endpoint in (*model.inputs, *model.outputs)}


def _dimensions(shape: Shape | None) -> str:
    if shape is None:
        return ":DIMS"
    return ":" + ",".join("SIZE" if size is None else str(size) for size in shape) if shape else ""


def _sizes(model: InferenceGraph, unwanted: Collection[str]) -> dict[str, int]:
    """For each node that depends on an input: the weights that it reads, and 1 for itself if it is a wanted layer."""
    graph = model.graph
    varying = graph.downstream(endpoint.name for endpoint in model.inputs) | set(unwanted)
    sizes = {}
    for node in graph:
        if node.name in varying:
            values = (graph[tensor].value for tensor in node.inputs)
            weights = sum(value.size for value in values if value is not None and value.dtype.kind == "f")
            sizes[node.name] = weights + int(node.name not in unwanted and node.op != "Placeholder")
    return sizes


def _largest_part(graph: Graph, sizes: dict[str, int], removed: Collection[str]) -> dict[str, int]:
    """Of the removed nodes in running order, the first k go with all before them and the rest with all after them.

    Each other node survives for a range of k, so one sweep each way finds the best k.
    """
    rank = {name: index for index, name in enumerate(name for name in sizes if name in removed)}
    last_before: dict[str, int] = {}
    for name in sizes:
        earlier = (last_before.get(node_of(tensor), -1) for tensor in graph[name].inputs)
        last_before[name] = rank.get(name, max(earlier, default=-1))
    first_after = {name: rank.get(name, len(rank)) for name in sizes}
    for name in reversed(sizes):
        for earlier_name in map(node_of, graph[name].inputs):
            if earlier_name in sizes:
                first_after[earlier_name] = min(first_after[earlier_name], first_after[name])
    layers = [name for name in sizes if last_before[name] < first_after[name] and graph[name].op != "Placeholder"]
    steps = [0] * (len(rank) + 2)
    for name in layers:
        steps[last_before[name] + 1] += sizes[name]
        steps[first_after[name] + 1] -= sizes[name]
    totals = list(itertools.accumulate(steps))
    best = totals.index(max(totals))
    return {name: sizes[name] for name in layers if last_before[name] < best <= first_after[name]}
