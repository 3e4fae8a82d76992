"""Graphs to and from protobuf, without TensorFlow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorboard.compat.proto import graph_pb2

from export_sdk import limits
from export_sdk.errors import InputError
from export_sdk.graph import tensors
from export_sdk.graph.ir import Graph, Node, without_port_zero

# The GraphDef version that TensorFlow 1.15 writes.
PRODUCER_OF_1_15 = 134
_SMALL_FILE_BYTES = 2**20
_DAMAGED = "The file is damaged or cut off: copy it again, or write the model again from its source."


def _detached(message: Any) -> Any:
    """A copy that does not keep the whole parsed file alive."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def node_from_proto(proto: Any) -> Node:
    name, op, edges, attrs = proto.name, proto.op, proto.input[:], dict(proto.attr.items())
    if not all(isinstance(text, str) for text in (name, op, *edges)):
        raise InputError("A node's name is not text.", _DAMAGED)
    value = None
    if op == "Const":
        if "value" not in attrs:
            raise InputError(f"The constant {name!r} has no value.", _DAMAGED)
        if (value := tensors.decode(attrs["value"].tensor, name)) is not None:
            del attrs["value"]
    inputs = tuple(without_port_zero(edge) if ":" in edge else edge for edge in edges if edge[:1] != "^")
    return Node(name, op, inputs, attrs, tuple(edge[1:] for edge in edges if edge[:1] == "^"), value, proto.device)


def from_proto(graph_def: Any) -> Graph:
    """Index a GraphDef, refusing duplicate names and edges that lead nowhere."""
    if len(graph_def.node) > limits.NODES:
        cause = f"The graph has {len(graph_def.node):,} nodes, past the limit of {limits.NODES:,}."
        raise InputError(cause, "Save the inference part alone.")
    functions = {function.signature.name: _detached(function) for function in graph_def.library.function}
    graph = Graph((), functions, graph_def.versions.producer)
    held = 0
    for proto in graph_def.node:
        if proto.name in graph.nodes:
            raise InputError(f"The graph has two nodes named {proto.name!r}.", _DAMAGED)
        node = node_from_proto(proto)
        graph.put(node)
        # One value that stands for a whole tensor takes no memory; a few that are padded out do.
        held += node.value.nbytes if node.value is not None and any(node.value.strides) else 0
        if held > limits.GRAPH_BYTES:
            raise InputError("The constants of the graph unpack to more than the limit of 2 GB.", _DAMAGED)
    for node in graph:
        for name in node.predecessors:
            if name not in graph.nodes:
                raise InputError(f"The node {node.name!r} reads {name!r}, which is not in the graph.", _DAMAGED)
    if held > _SMALL_FILE_BYTES:
        return graph.with_nodes(
            node.but(attrs={key: _detached(attr) for key, attr in node.attrs.items()}) for node in graph
        )
    return graph


def chunks(graph: Graph) -> Iterator[bytes]:
    """The serialised GraphDef, a node at a time: protobuf merges the pieces, and only one weight is ever copied."""
    for node in graph:
        piece = graph_pb2.GraphDef()
        inputs = [*node.inputs, *("^" + name for name in node.controls)]
        proto = piece.node.add(name=node.name, op=node.op, input=inputs, attr=node.attrs, device=node.device)
        if node.value is not None:
            proto.attr["value"].Clear()
            tensors.encode_into(proto.attr["value"].tensor, node.value)
        yield piece.SerializeToString(deterministic=True)
    tail = graph_pb2.GraphDef(versions={"producer": graph.producer})
    if graph.functions:
        tail.library.function.extend(graph.functions.values())
    yield tail.SerializeToString(deterministic=True)


def to_bytes(graph: Graph) -> bytes:
    return b"".join(chunks(graph))


def write(graph: Graph, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(chunks(graph))


def read(path: Path) -> Graph:
    """A binary GraphDef that this package wrote."""
    return from_proto(graph_pb2.GraphDef.FromString(path.read_bytes()))
