"""What an op's definition says about a node's ports."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tensorboard.compat.proto.attr_value_pb2 import AttrValue

from export_sdk.graph.ir import Node, from_attr
from export_sdk.graph.tensors import dtype_name

OpDefs = Callable[[str], Any]


def registered_op(op: str) -> Any:
    """TensorFlow's definition of the op, or None. This imports TensorFlow."""
    from export_sdk.graph import tf_private

    return tf_private.op_def(op)


def attr_or_default(node: Node, definition: Any, key: str) -> Any:
    if key in node.attrs:
        return node.attr(key)
    return next((from_attr(attr.default_value) for attr in definition.attr if attr.name == key), None)


def output_dtypes(node: Node, definition: Any) -> list[tuple[str, str]]:
    """For each port, the name of its output argument and its dtype."""
    ports: list[tuple[str, str]] = []
    for argument in definition.output_arg:
        if argument.type_list_attr:
            dtypes = attr_or_default(node, definition, argument.type_list_attr) or []
        else:
            dtype = attr_or_default(node, definition, argument.type_attr) or dtype_name(argument.type)
            count = attr_or_default(node, definition, argument.number_attr) if argument.number_attr else 1
            dtypes = [dtype] * (count if isinstance(count, int) and count < 2**20 else 0)
        ports += [(argument.name, dtype) for dtype in dtypes]
    return ports


@cache
def default_attrs(op: str) -> Mapping[str, Any]:
    attrs = definition.attr if (definition := registered_op(op)) else ()
    return {
        a.name: AttrValue.FromString(a.default_value.SerializeToString()) for a in attrs if a.HasField("default_value")
    }


def with_default_attrs(node: Node) -> Node:
    """The node with every attribute spelt out. SavedModels leave out defaults, and old files lack newer ones."""
    defaults = default_attrs(node.op)
    return node if defaults.keys() <= node.attrs.keys() else node.but(attrs={**defaults, **node.attrs})
