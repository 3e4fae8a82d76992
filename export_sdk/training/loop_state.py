"""Makes inputs and outputs of what a loop hands from step to step, so that it can go on in the next call."""

from dataclasses import replace

from export_sdk.graph import ops
from export_sdk.graph.ir import Node, make_node, placeholder
from export_sdk.records import Arrays
from export_sdk.training.naming import SourceTensor
from export_sdk.training.state import STATE_INPUT, STATE_OUTPUT, STATE_REASON, Carried
from export_sdk.training.subgraph import Subgraph, checked, with_switches


def with_loop_state(subgraph: Subgraph, starts: Arrays) -> tuple[Subgraph, Carried]:
    """`starts` has the first value of each piece of state, by the Enter node that takes it into its loop."""
    graph, readers = subgraph.graph.copy(), subgraph.graph.consumers()
    inputs, outputs, pairs = dict(subgraph.endpoints.inputs), dict(subgraph.endpoints.outputs), {}

    def reader(node: Node, kinds: frozenset[str]) -> Node:
        return next(one for one in readers[node.name] if one.op in kinds)

    for index, (name, value) in enumerate(starts.items()):
        enter, dtype = graph[name], value.dtype.name
        given = graph.put(placeholder(graph.free_name(STATE_INPUT.format(index)), dtype, value.shape))
        graph.put(enter.but(inputs=(given,)))
        switch = reader(reader(enter, ops.MERGES), ops.SWITCHES)
        last = graph.add(f"{name}/last", "Exit", [switch.name], T=enter.attrs["T"])
        result = graph.put(
            make_node(graph.free_name(STATE_OUTPUT.format(index)), "Identity", [last], T=enter.attrs["T"])
        )
        inputs[given] = SourceTensor(enter.inputs[0], name, dtype, STATE_REASON, value.shape, is_state=True)
        outputs[result] = SourceTensor(switch.name, f"{name}/next", dtype, STATE_REASON, is_state=True)
        pairs[name] = (given, result)
    endpoints = replace(subgraph.endpoints, inputs=inputs, outputs=outputs)
    return with_switches(subgraph.names, endpoints, checked(graph.pruned(outputs))), Carried(pairs, starts)
