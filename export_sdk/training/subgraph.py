"""Cuts a model at its endpoints, and finds the switches that choose its branches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.cut import without_side_effects
from export_sdk.graph.discovery.switches import StoredValue, Switch, controlling_nodes, default_value, find_switches
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.resolve import Resolved, resolve
from export_sdk.graph.signatures import with_default_attrs
from export_sdk.graph.soundness import refuse_misfits
from export_sdk.graph.tensors import is_numeric
from export_sdk.options.config import GraphOptions
from export_sdk.records import Arrays
from export_sdk.sources.model import Model
from export_sdk.training.choices import Choice
from export_sdk.training.endpoints import Endpoints, choose_endpoints, likely_endpoints
from export_sdk.training.naming import Names, SourceTensor
from export_sdk.training.values import stored_value


@dataclass(frozen=True)
class Subgraph:
    """The part of a model between its endpoints. `graph` has every branch, and `resolved` those that are taken.

    `pins` go by node: the user's constants, the switches at their inference values, and the placeholders' defaults.
    `choices` include those of the endpoints.
    """

    names: Names
    endpoints: Endpoints
    graph: Graph
    switches: Sequence[Switch]
    pins: Arrays
    resolved: Resolved
    choices: Sequence[Choice]

    @property
    def outputs(self) -> list[str]:
        return list(self.endpoints.outputs)

    @cached_property
    def inputs(self) -> dict[str, SourceTensor]:
        """The inputs that are no switches, and whose data reaches the outputs."""
        needed = self.resolved.graph.upstream(self.outputs, controls=False)
        return {name: end for name, end in self.endpoints.inputs.items() if name in needed and name not in self.pins}

    @property
    def unused_inputs(self) -> dict[str, SourceTensor]:
        used = {*self.inputs, *self.pins}
        return {name: end for name, end in self.endpoints.inputs.items() if name not in used}

    def label(self, node: str) -> str:
        """What users call a pinned node."""
        end = self.endpoints.inputs.get(node) or self.endpoints.consts.get(node)
        return end.label if end else self.names.label(node)

    def as_stored(self) -> tuple[Graph, dict[str, SourceTensor]]:
        """The branches that are taken, with their dropout and batch statistics but no updates; and what they read."""
        graph = without_side_effects(self.resolved.graph, self.outputs)
        inputs = {name: end for name, end in self.endpoints.inputs.items() if name in graph and name not in self.pins}
        return graph.with_nodes(graph.ordered()), inputs

    def switched_to_training(self) -> list[str]:
        """The labels of the switches that --const sets otherwise than inference needs."""
        given, labels = self.endpoints.values, []
        for name, value in given.items():
            others = {other: given[other] for other in given if other != name}
            switches = find_switches(self.graph, self.outputs, others, partial(stored_value, self.names.model))
            if any(switch.node == name and np.any(switch.value != value) for switch in switches):
                labels.append(self.label(name))
        return labels


def find_subgraph(model: Model, options: GraphOptions) -> Subgraph:
    names = Names(model)
    endpoints = choose_endpoints(names, options)
    return _with_switches(names, endpoints, checked(endpoints.cut(names.graph)))


def likely_subgraph(model: Model, options: GraphOptions) -> Subgraph:
    """The same without TensorFlow, to be described only: its types are guesses, and its nodes are not checked."""
    names = Names(model)
    endpoints = likely_endpoints(names, options)
    return _with_switches(names, endpoints, endpoints.cut(names.graph))


def checked(graph: Graph) -> Graph:
    """The graph with every attribute spelt out, if its nodes fit TensorFlow's definitions."""
    refuse_misfits(graph)
    return graph.with_nodes(map(with_default_attrs, graph))


def _with_switches(names: Names, endpoints: Endpoints, graph: Graph) -> Subgraph:
    outputs, stored = list(endpoints.outputs), partial(stored_value, names.model)
    switches = find_switches(graph, outputs, endpoints.values, stored)
    pins = endpoints.values | {switch.node: switch.value for switch in switches}
    for node in graph:
        if node.op == "PlaceholderWithDefault" and node.name not in pins:
            value = default_value(graph, node, stored)
            if value is not None and is_numeric(node.attr("dtype")):
                pins[node.name] = value
            else:
                graph.put(Node(node.name, "Identity", node.inputs, {"T": node.attrs.get("dtype")}, node.controls))
    resolved = resolve(graph, _settings(graph, stored) | pins, outputs)
    return Subgraph(names, endpoints, graph, switches, pins, resolved, endpoints.choices)


def _settings(graph: Graph, stored: StoredValue) -> Arrays:
    """Stored scalars that steer a branch but are no training switch: they keep their value."""
    scalars = [node.name for node in graph if node.op in ops.VARIABLES and node.attr("shape") == ()]
    steering = set().union(*controlling_nodes(graph)) if scalars else set()
    return {name: value for name in scalars if name in steering and (value := stored(name)) is not None}
