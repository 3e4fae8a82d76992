"""Takes some of a model's nodes out as a model of their own, whose endpoints join those of the rest by name."""

from collections.abc import Collection

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, make_node, node_of, placeholder, reachable, split_port, type_attr
from export_sdk.records import Endpoint


def computed_nodes(model: InferenceGraph) -> list[str]:
    """Those that a run computes, in running order: all but the inputs and what is the same in every run."""
    graph, inputs = model.graph, {endpoint.name for endpoint in model.inputs}
    followers: dict[str, list[str]] = {node.name: [] for node in graph}
    for node in graph:
        for name in node.predecessors:
            followers[name].append(node.name)
    # A loop's counter or list starts from constants, and is no constant.
    starts = [node.name for node in graph if node.op.startswith(("Enter", "TensorArray", "TensorList", "Empty"))]
    varying = reachable([*inputs, *starts], followers.__getitem__) | {output.name for output in model.outputs}
    return [name for name in followers if name in varying and name not in inputs]


def _edge_name(graph: Graph, tensor: str) -> str:
    """An endpoint is a node, so a later port gets one of its own."""
    node, port = split_port(tensor)
    return graph.free_name(f"{node}/port_{port}") if port else node


def extract(model: InferenceGraph, names: Collection[str]) -> InferenceGraph:
    """These computed nodes, with the constants that they read. An endpoint of the model stays as it is."""
    graph, members = model.graph, set(names)
    others = {*computed_nodes(model), *(endpoint.name for endpoint in model.inputs)} - members
    read = dict.fromkeys(t for node in graph if node.name in members for t in node.inputs if node_of(t) in others)
    wanted = dict.fromkeys(tensor for node in graph if node.name in others for tensor in node.inputs)
    given = dict.fromkeys(t for t in (*wanted, *(end.name for end in model.outputs)) if node_of(t) in members)
    edges = {tensor: _edge_name(graph, tensor) for tensor in (*read, *given)}

    part = graph.with_nodes(placeholder(edges[t], model.types[t].dtype, model.types[t].shape) for t in read)
    for node in graph:
        if node.name not in others:
            inputs = tuple(edges[tensor] if tensor in read else tensor for tensor in node.inputs)
            part.put(node.but(inputs=inputs, controls=tuple(name for name in node.controls if name not in others)))
    for tensor in given:
        if edges[tensor] != tensor:
            part.put(make_node(edges[tensor], "Identity", [tensor], T=type_attr(model.types[tensor].dtype)))
    part = part.pruned(edges.values())

    kept = part.nodes.keys() - others
    types = {tensor: kind for tensor, kind in model.types.items() if node_of(tensor) in kept}
    types |= {edge: model.types[tensor] for tensor, edge in edges.items()}
    own = {endpoint.name: endpoint for endpoint in (*model.inputs, *model.outputs)}

    def endpoint(tensor: str) -> Endpoint:
        kind = model.types[tensor]
        # Where even the rank is unknown, one open size stands for the shape.
        shape = (None,) if kind.shape is None else kind.shape
        return own.get(tensor) or Endpoint(edges[tensor], tensor, shape, kind.dtype)

    state = {name: output for name, output in model.state.items() if name in read and output in given}
    joints = {name for tensor, name in edges.items() if tensor not in own or tensor in wanted}
    for pair in model.state.items():
        # The app hands one end of a pair to the other as it is.
        joints |= set(pair) if pair[0] not in state or joints & set(pair) else set()
    return InferenceGraph(
        part,
        tuple(map(endpoint, read)),
        tuple(map(endpoint, given)),
        types,
        slices={name: parts for name, parts in model.slices.items() if name in given},
        state=state,
        initial_state={name: model.initial_state[name] for name in state},
        joints=frozenset(joints),
    )
