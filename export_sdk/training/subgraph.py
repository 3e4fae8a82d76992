"""Cuts a model at its endpoints, and finds the switches that choose its branches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.cut import without_side_effects
from export_sdk.graph.discovery.switches import StoredValue, controlling_nodes, default_value
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.resolve import Resolved, resolve
from export_sdk.graph.signatures import with_default_attrs
from export_sdk.graph.soundness import refuse_misfits
from export_sdk.graph.tensors import is_numeric
from export_sdk.graph.writes import writes_to
from export_sdk.options.config import GraphOptions
from export_sdk.records import Arrays, Decision, Shape
from export_sdk.sources.model import Model
from export_sdk.training.choices import Choice
from export_sdk.training.delays import end_delays
from export_sdk.training.endpoints import Endpoints, choose_endpoints, likely_endpoints
from export_sdk.training.loop_constants import enter_loops
from export_sdk.training.naming import Names, SourceTensor
from export_sdk.training.never_trained import without_gradient
from export_sdk.training.settings import find_settings
from export_sdk.training.switches import Search, Setting, Switch, pins_of
from export_sdk.training.text_flags import split_text_flags
from export_sdk.training.values import stored_value


@dataclass(frozen=True)
class Subgraph:
    """The part of a model between its endpoints. `graph` has every branch, and `resolved` those that are taken.

    `pins` go by node: the user's constants, the switches at their inference values, and the placeholders' defaults.
    `settings` has the outcome for each flag and rate, and `choices` include those of the endpoints.
    """

    names: Names
    endpoints: Endpoints
    graph: Graph
    settings: Sequence[Setting]
    pins: Arrays
    resolved: Resolved
    choices: Sequence[Choice]

    @property
    def outputs(self) -> list[str]:
        return list(self.endpoints.outputs)

    @property
    def switches(self) -> list[Switch]:
        return [setting.switch for setting in self.settings if setting.switch]

    @property
    def is_built_for_inference(self) -> bool:
        return self.names.model.is_built_for_inference

    @cached_property
    def inputs(self) -> dict[str, SourceTensor]:
        """The inputs that are no switches, and whose data reaches the outputs."""
        needed = self.resolved.graph.upstream(self.outputs, controls=False)
        return {name: end for name, end in self.endpoints.inputs.items() if name in needed and name not in self.pins}

    @property
    def own_inputs(self) -> dict[str, SourceTensor]:
        return {name: end for name, end in self.inputs.items() if not end.is_state}

    @property
    def unused_inputs(self) -> dict[str, SourceTensor]:
        used = {*self.inputs, *self.pins}
        return {name: end for name, end in self.endpoints.inputs.items() if name not in used}

    def label(self, node: str) -> str:
        """What users call a pinned node."""
        return _label(self.names, self.endpoints, node)

    def declared_shape(self, end: SourceTensor) -> Shape | None:
        """The shape that this part of the graph was built for."""
        return self.endpoints.whole_batch.fitted(end.tensor, self.names.shape(end.tensor))

    def as_stored(self) -> tuple[Graph, dict[str, SourceTensor]]:
        """The branches that are taken, with their dropout and batch statistics but no updates; and what they read."""
        graph = without_side_effects(self.resolved.graph, self.outputs)
        inputs = {name: end for name, end in self.endpoints.inputs.items() if name in graph and name not in self.pins}
        return graph.with_nodes(graph.ordered()), inputs

    def switched_to_training(self) -> list[str]:
        """The labels of the switches that --const sets otherwise than inference needs."""
        given, labels = self.endpoints.values, []
        search = _search(self.names, self.endpoints, self.graph, {})
        for name, value in given.items():
            others = {other: given[other] for other in given if other != name}
            switches = [setting.switch for setting in find_settings(search, others) if setting.switch]
            if any(switch.node == name and np.any(switch.value != value) for switch in switches):
                labels.append(self.label(name))
        return labels


def find_subgraph(model: Model, options: GraphOptions) -> Subgraph:
    names = Names(model)
    endpoints = choose_endpoints(names, options)
    return with_switches(names, endpoints, checked(endpoints.cut(names.graph)))


def likely_subgraph(model: Model, options: GraphOptions) -> Subgraph:
    """The same without TensorFlow, to be described only: its types are guesses, and its nodes are not checked."""
    names = Names(model)
    endpoints = likely_endpoints(names, options)
    return with_switches(names, endpoints, endpoints.cut(names.graph))


def checked(graph: Graph) -> Graph:
    """The graph with every attribute spelt out, if its nodes fit TensorFlow's definitions."""
    refuse_misfits(graph)
    return graph.with_nodes(map(with_default_attrs, graph))


def _label(names: Names, endpoints: Endpoints, node: str) -> str:
    end = endpoints.inputs.get(node) or endpoints.consts.get(node)
    return end.label if end else names.label(node)


def _search(names: Names, endpoints: Endpoints, graph: Graph, spoken: Mapping[str, str]) -> Search:
    model = names.model
    signed = set(model.signature.inputs.values()) if model.signature else set()
    return Search(
        graph=graph,
        outputs=list(endpoints.outputs),
        stored=partial(stored_value, model),
        trainable=model.trainable,
        find_untrained=partial(without_gradient, model),
        fed=_named_inputs(endpoints),
        declared={name for name, end in endpoints.inputs.items() if end.tensor in signed},
        is_built_for_inference=model.is_built_for_inference,
        label=partial(_label, names, endpoints),
        spoken=spoken,
    )


def _named_inputs(endpoints: Endpoints) -> set[str]:
    return {name for name, end in endpoints.inputs.items() if end.is_named or end.is_state}


def with_switches(names: Names, endpoints: Endpoints, graph: Graph) -> Subgraph:
    """`graph` is cut at the endpoints already."""
    outputs, stored = list(endpoints.outputs), partial(stored_value, names.model)
    enter_loops(graph, names.graph, {name: end.tensor for name, end in endpoints.consts.items()})
    spoken = split_text_flags(graph, _named_inputs(endpoints))
    graph = graph.pruned(outputs) if spoken else graph
    defaults = _take_defaults(graph, stored)
    search = _search(names, endpoints, graph, spoken)
    delays = end_delays(search, endpoints.values)
    pins = endpoints.values | pins_of(delays)
    settings = [*delays, *(one for one in find_settings(search, pins) if one.node not in pins_of(delays))]
    pins |= pins_of([one for one in settings if not _restates_the_graph(graph, one, stored)])
    pins |= {name: value for name, value in defaults.items() if name not in pins}
    resolved = resolve(graph, _steady(graph, _stored_scalars(graph, stored), pins) | pins, outputs)
    choices = [*endpoints.choices, *(setting.choice for setting in settings)]
    return Subgraph(names, endpoints, graph, settings, pins, resolved, choices)


def _take_defaults(graph: Graph, stored: StoredValue) -> Arrays:
    """The defaults that are constant numbers. A placeholder with any other becomes a copy of it."""
    defaults = {}
    for node in (node for node in graph if node.op == "PlaceholderWithDefault"):
        value = default_value(graph, node, stored)
        if value is not None and is_numeric(node.attr("dtype")):
            defaults[node.name] = value
        else:
            graph.put(Node(node.name, "Identity", node.inputs, {"T": node.attrs.get("dtype")}, node.controls))
    return defaults


def _restates_the_graph(graph: Graph, setting: Setting, stored: StoredValue) -> bool:
    """A constant or a stored option that keeps its value needs no pin."""
    node = graph[setting.node]
    held = None if node.op in ops.PLACEHOLDERS else default_value(graph, node, stored)
    if held is None or setting.value is None:
        return False
    is_plain = node.op == "Const" or (not setting.switch and isinstance(setting.choice, Decision))
    return is_plain and not node.attr("shape") and np.array_equal(held, setting.value)


def _steady(graph: Graph, scalars: Arrays, pins: Arrays) -> Arrays:
    """Without those that the call writes: a count of frames may choose another branch next time."""
    writes = {write.name: name for name in scalars if name not in pins for write in writes_to(graph, name)}
    dead = resolve(graph, scalars | pins, list(writes)).dead_outputs if writes else ()
    written = {name for write, name in writes.items() if write not in dead}
    steady = {name: value for name, value in scalars.items() if name not in written}
    return _steady(graph, steady, pins) if written else steady


def _stored_scalars(graph: Graph, stored: StoredValue) -> Arrays:
    """Stored scalars that steer a branch but are no training switch: they keep their value."""
    scalars = [node.name for node in graph if node.op in ops.VARIABLES and node.attr("shape") == ()]
    steering = set().union(*controlling_nodes(graph)) if scalars else set()
    return {name: value for name in scalars if name in steering and (value := stored(name)) is not None}
