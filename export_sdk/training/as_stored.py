"""The part of a model that its outputs need, with no rewrite and no refusal: for what `export` would not take."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.cut import cut, without_side_effects
from export_sdk.graph.discovery.switches import find_switches
from export_sdk.graph.ir import Graph, placeholder
from export_sdk.graph.resolve import resolve
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.signatures import with_default_attrs
from export_sdk.graph.soundness import refuse_misfits
from export_sdk.options.config import GraphOptions
from export_sdk.records import Arrays
from export_sdk.sources.model import Model
from export_sdk.training.endpoints import Chosen, select
from export_sdk.training.naming import Names
from export_sdk.training.values import stored_value


@dataclass(frozen=True)
class StoredPart:
    """`graph` has the branches that `fed` chooses. Endpoints go by their tensor there, and `dead` ones are on no such
    branch. `training` labels the switches that --const sets otherwise than inference needs.
    """

    names: Names
    graph: Graph
    inputs: dict[str, Chosen]
    outputs: dict[str, Chosen]
    fed: Arrays
    dead: tuple[str, ...]
    training: tuple[str, ...]


def stored_part(model: Model, config: GraphOptions) -> StoredPart:
    names = Names(model)
    selection, whole, taken = select(names, config), names.graph, names.graph.copy()

    def by_node(items: tuple[Chosen, ...]) -> dict[str, Chosen]:
        return {taken.add(i.tensor.replace(":", "_"), "NoOp") if ":" in i.tensor else i.tensor: i for i in items}

    # What a PyFunc computes from a named input would be taken for another input.
    computed = whole.downstream(whole[item.tensor].name for item in selection.inputs if not item.reason)
    sources = tuple(item for item in selection.inputs if not item.reason or whole[item.tensor].name not in computed)
    inputs, consts, outputs = map(by_node, (sources, selection.consts, selection.outputs))
    placeholders = {
        item.tensor: placeholder(name, item.dtype, declared_shape(whole, item.tensor))
        for name, item in (inputs | consts).items()
        if name in inputs or whole[item.tensor].op not in ops.VARIABLES
    }
    graph = cut(whole, placeholders, {name: (item.tensor, item.dtype) for name, item in outputs.items()})
    refuse_misfits(graph)
    graph, ends = graph.with_nodes(map(with_default_attrs, graph)), list(outputs)

    given = {name: item.value for name, item in consts.items() if item.value is not None}
    switches = partial(find_switches, graph, ends, stored=partial(stored_value, names.model))
    training = [
        consts[name].label
        for name, value in given.items()
        for switch in switches({other: given[other] for other in given if other != name})
        if switch.node == name and not np.all(switch.value == value)
    ]
    fed = {switch.node: switch.value for switch in switches(given)} | given
    resolved = resolve(graph, fed, ends)
    dead = tuple(outputs[name].label for name in resolved.dead_outputs)
    graph = without_side_effects(resolved.graph, ends)
    inputs = {name: item for name, item in inputs.items() if name in graph and name not in fed}
    return StoredPart(names, graph.with_nodes(graph.ordered()), inputs, outputs, fed, dead, tuple(training))
