"""Refuses nodes that no TensorFlow could have written, so that the analyses need not doubt them."""

from typing import Any

from export_sdk.errors import InputError
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.signatures import attr_or_default, registered_op

_FEWEST_INPUTS = {
    **dict.fromkeys(ops.UNARY | ops.READS | ops.RESHAPES | ops.MERGES | {"Exit", "PlaceholderWithDefault"}, 1),
    **dict.fromkeys(ops.BINARY | ops.SWITCHES | ops.UPDATES | (ops.LINEAR - {"Einsum"}), 2),
    **dict.fromkeys(["Reshape", "Mean", "Sum", "Fill", "ConcatV2", "Gather", "GatherV2", "ResourceGather"], 2),
    **dict.fromkeys(ops.SELECTS, 3),
    **dict.fromkeys(ops.FUSED_BATCH_NORMS, 5),
}
_ATTR_FIELDS = {"int": "i", "float": "f", "bool": "b", "string": "s", "type": "type", "shape": "shape"}


def _damaged(node: Node, fault: str) -> InputError:
    cause = f"The node {node.name!r} ({node.op}) {fault}: the graph is damaged."
    return InputError(cause, "Copy the file again, or write the model again from its source.")


def refuse_incomplete(graph: Graph) -> None:
    """What can be told of a whole graph without TensorFlow."""
    for node in graph:
        if len(node.inputs) < _FEWEST_INPUTS.get(node.op, 0):
            raise _damaged(node, "lacks an input")
        holds_data = node.op in ops.VARIABLES | ops.PLACEHOLDERS or node.op == "Const"
        if holds_data and not isinstance(node.attr("dtype"), str):
            raise _damaged(node, "has no dtype")


def refuse_misfits(graph: Graph) -> None:
    """Hold each node against the definition of its op."""
    definitions = {op: registered_op(op) for op in {node.op for node in graph}}
    for node in graph:
        if (definition := definitions[node.op]) is None:
            continue
        for attr in definition.attr:
            if attr.name in node.attrs:
                field = node.attrs[attr.name].WhichOneof("value")
                is_valid = field == _ATTR_FIELDS.get(attr.type, field)
            else:
                is_required = attr.type in _ATTR_FIELDS or attr.type.startswith("list")
                is_valid = not is_required or attr.HasField("default_value") or node.value is not None
            if not is_valid:
                raise _damaged(node, f"has no valid attribute {attr.name!r}")
        if len(node.inputs) != sum(_width(node, definition, argument) for argument in definition.input_arg):
            raise _damaged(node, f"has {len(node.inputs)} inputs, which its op does not take")


def _width(node: Node, definition: Any, argument: Any) -> int:
    if argument.type_list_attr:
        return len(attr_or_default(node, definition, argument.type_list_attr) or ())
    return attr_or_default(node, definition, argument.number_attr) if argument.number_attr else 1
