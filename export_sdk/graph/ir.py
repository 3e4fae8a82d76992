"""An index over a GraphDef. Nodes are immutable and constants are NumPy arrays, so copies share their weights.

A tensor is named "node" for port 0 and "node:1" for another port.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from tensorboard.compat.proto.attr_value_pb2 import AttrValue

from export_sdk.errors import InputError
from export_sdk.graph import tensors
from export_sdk.records import Shape

_Item = TypeVar("_Item")


def split_port(tensor: str) -> tuple[str, int]:
    name, colon, port = tensor.rpartition(":")
    return (name, int(port)) if colon and port.isascii() and port.isdigit() and len(port) < 10 else (tensor, 0)


def node_of(tensor: str) -> str:
    return split_port(tensor)[0] if ":" in tensor else tensor


def tensor_name(node: str, port: int) -> str:
    return f"{node}:{port}" if port else node


def without_port_zero(tensor: str) -> str:
    return tensor_name(*split_port(tensor))


def with_port(tensor: str) -> str:
    """The name as TensorFlow, ONNX and the DLC spell it: "add:0"."""
    return "{}:{}".format(*split_port(tensor))


def reachable(roots: Iterable[_Item], step: Callable[[_Item], Iterable[_Item]]) -> set[_Item]:
    """The roots, and all that repeated steps lead to."""
    found = set(roots)
    pending = list(found)
    while pending:
        for item in step(pending.pop()):
            if item not in found:
                found.add(item)
                pending.append(item)
    return found


def to_attr(value: Any) -> Any:
    """An AttrValue from a bool, int, float, str, NumPy dtype or list of ints."""
    if isinstance(value, AttrValue):
        return value
    if isinstance(value, np.dtype):
        return type_attr(str(value))
    if isinstance(value, bool):
        return AttrValue(b=value)
    if isinstance(value, int):
        return AttrValue(i=value)
    if isinstance(value, float):
        return AttrValue(f=value)
    if isinstance(value, str):
        return AttrValue(s=value.encode())
    return AttrValue(list={"i": [int(item) for item in value]})


def type_attr(dtype: str) -> Any:
    return AttrValue(type=tensors.dtype_code(dtype))


def types_attr(dtypes: Iterable[str]) -> Any:
    return AttrValue(list={"type": list(map(tensors.dtype_code, dtypes))})


def shape_attr(shape: Shape | None) -> Any:
    return AttrValue(shape=tensors.shape_to_proto(shape))


_READERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda raw: raw.decode(errors="replace"),
    "type": tensors.dtype_name,
    "shape": tensors.shape_from_proto,
    "func": lambda function: function.name,
}


def from_attr(attr: Any) -> Any:
    """The Python value of an AttrValue: types and functions by name, shapes as tuples (None for an unknown rank)."""
    kind = attr.WhichOneof("value")
    if kind != "list":
        return _READERS.get(kind, lambda raw: raw)(getattr(attr, kind)) if kind else None
    for descriptor, items in attr.list.ListFields():
        return [_READERS.get(descriptor.name, lambda raw: raw)(item) for item in items]
    return []


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One op. `value` holds a Const's array; a Const of a type that NumPy lacks keeps its `value` attribute."""

    name: str
    op: str
    inputs: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    controls: tuple[str, ...] = ()
    value: np.ndarray | None = None
    device: str = ""

    @property
    def predecessors(self) -> list[str]:
        """The names of the nodes that it reads or waits for."""
        return [*map(node_of, self.inputs), *self.controls]

    def attr(self, key: str, default: Any = None) -> Any:
        return from_attr(self.attrs[key]) if key in self.attrs else default

    def but(self, **fields: Any) -> "Node":
        return replace(self, **fields)

    def with_attrs(self, **attrs: Any) -> "Node":
        """A copy with these attributes set; None removes one."""
        merged = {**self.attrs, **attrs}
        return self.but(attrs={key: to_attr(value) for key, value in merged.items() if value is not None})


def make_node(name: str, op: str, inputs: Iterable[str] = (), controls: tuple[str, ...] = (), **attrs: Any) -> Node:
    return Node(name, op, tuple(inputs), controls=controls).with_attrs(**attrs)


def constant(name: str, value: Any) -> Node:
    array = np.asarray(value)
    return Node(name, "Const", attrs={"dtype": to_attr(array.dtype)}, value=array)


def placeholder(name: str, dtype: str, shape: Shape | None) -> Node:
    return make_node(name, "Placeholder", dtype=type_attr(dtype), shape=shape_attr(shape))


class Graph:
    """Nodes by name, with the FunctionDefs that they may call."""

    def __init__(self, nodes: Iterable[Node] = (), functions: Mapping[str, Any] | None = None, producer: int = 0):
        self.nodes = {node.name: node for node in nodes}
        self.functions = dict(functions or {})
        self.producer = producer

    def __iter__(self) -> Iterator[Node]:
        """Iterates over a snapshot, so the loop may edit the graph."""
        return iter(list(self.nodes.values()))

    def __len__(self) -> int:
        return len(self.nodes)

    def __contains__(self, tensor: str) -> bool:
        return node_of(tensor) in self.nodes

    def __getitem__(self, tensor: str) -> Node:
        """The node that makes this tensor."""
        return self.nodes[node_of(tensor)]

    def with_nodes(self, nodes: Iterable[Node]) -> "Graph":
        return Graph(nodes, self.functions, self.producer)

    def copy(self) -> "Graph":
        return self.with_nodes(self.nodes.values())

    def put(self, node: Node) -> str:
        """Add the node, or replace the one of its name."""
        self.nodes[node.name] = node
        return node.name

    def free_name(self, wanted: str) -> str:
        name, count = wanted, 0
        while name in self.nodes:
            count += 1
            name = f"{wanted}_{count}"
        return name

    def add(self, wanted: str, op: str, inputs: Iterable[str] = (), **attrs: Any) -> str:
        """Add a node under a free name, and return that name. The arguments are those of `make_node`."""
        return self.put(make_node(self.free_name(wanted), op, inputs, **attrs))

    def add_constant(self, wanted: str, value: Any, controls: tuple[str, ...] = ()) -> str:
        """In a loop or a branch, a constant needs a control edge to belong to it."""
        return self.put(constant(self.free_name(wanted), value).but(controls=controls))

    def origin(self, tensor: str, through: Collection[str] = ("Identity",)) -> str:
        """The tensor that this one is a copy of, looking back through the first input of these ops."""
        for _ in range(len(self.nodes)):
            node = self[tensor]
            if node.op not in through or not node.inputs:
                break
            tensor = node.inputs[0]
        return tensor

    def value(self, tensor: str) -> np.ndarray | None:
        """The array of a constant, seen through Identity nodes."""
        return self[self.origin(tensor)].value

    def consumers(self) -> dict[str, list[Node]]:
        """For each node's name, the nodes that read its data, once for each edge."""
        readers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes.values():
            for tensor in node.inputs:
                readers[node_of(tensor)].append(node)
        return readers

    def rewire(self, replacements: Mapping[str, str]) -> None:
        """Make every reader of a key read its value instead."""
        for node in self:
            if any(tensor in replacements for tensor in node.inputs):
                self.put(node.but(inputs=tuple(replacements.get(tensor, tensor) for tensor in node.inputs)))

    def upstream(self, roots: Iterable[str], stop: Collection[str] = (), controls: bool = True) -> set[str]:
        """The names of the nodes that these tensors need. Tensors in `stop` count as given."""

        def needs(name: str) -> list[str]:
            node = self.nodes[name]
            read = [node_of(tensor) for tensor in node.inputs if tensor not in stop]
            return [*read, *node.controls] if controls else read

        return reachable((node_of(tensor) for tensor in roots if tensor not in stop), needs)

    def downstream(self, roots: Iterable[str], not_through: Collection[str] = ()) -> set[str]:
        """These nodes and those that their data reaches, never entering the ops in `not_through`."""
        readers = self.consumers()
        return reachable(map(node_of, roots), lambda name: (r.name for r in readers[name] if r.op not in not_through))

    def pruned(self, roots: Iterable[str]) -> "Graph":
        needed = self.upstream(roots)
        return self.with_nodes(node for node in self.nodes.values() if node.name in needed)

    def ordered(self) -> list[Node]:
        """Every node after those that it reads, otherwise in the file's order. A loop's back edge does not count."""
        done: dict[str, Node] = {}
        entered: set[str] = set()
        for start in self.nodes:
            stack = [start]
            while stack:
                node = self.nodes[stack[-1]]
                waiting = [] if node.name in done else [name for name in self._before(node) if name not in done]
                if not waiting:
                    done.setdefault(stack.pop(), node)
                elif node.name in entered:
                    cause = f"The graph has a cycle through {node.name!r}, which is no while loop: it is damaged."
                    raise InputError(cause, "Write the model again from its source.")
                else:
                    entered.add(node.name)
                    stack += reversed(waiting)
        return list(done.values())

    def _before(self, node: Node) -> list[str]:
        names = node.predecessors
        if node.op in ("Merge", "RefMerge"):
            return [name for name in names if not self.nodes[name].op.endswith("NextIteration")]
        return names
