"""Short ways to read and edit an onnx-ir graph."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

Operand = ir.Value | None


def name_of(item: ir.Node | Operand) -> str:
    return (item and item.name) or ""


def names(values: Iterable[Operand]) -> list[str]:
    return list(map(name_of, values))


def array_of(value: Operand) -> np.ndarray | None:
    """The numbers of a constant."""
    return None if value is None or value.const_value is None else value.const_value.numpy()


def number_of(value: Operand) -> float | None:
    """The number of a constant that holds just one."""
    array = array_of(value)
    return array.item() if array is not None and array.size == 1 else None


def shape_of(value: Operand) -> tuple[int, ...] | None:
    """None unless every size is known."""
    return value.shape.numpy() if value and value.shape is not None and value.shape.is_static() else None


def is_float(value: Operand) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def is_near(number: Any, wanted: float) -> bool:
    """Equal but for the rounding of a few float32 constants."""
    return bool(np.allclose(number, wanted, rtol=3e-7, atol=0))


def has_one_reader(value: Operand) -> bool:
    return value is not None and len(value.uses()) == 1 and not value.is_graph_output()


def producer(value: Operand, op: str) -> ir.Node | None:
    """The node that makes the value, if it is this op."""
    node = value.producer() if value else None
    return node if node and node.op_type == op else None


def operand(node: ir.Node, position: int) -> Operand:
    """An input that may be left out."""
    return node.inputs[position] if position < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def add_constant(graph: ir.Graph, name: str, array: Any) -> ir.Value:
    """The array is not copied until the model is serialised."""
    value = ir.Value(name=name, const_value=ir.Tensor(np.asarray(array)))
    graph.register_initializer(value)
    return value


def constant_for(node: ir.Node, role: str, array: Any) -> ir.Value:
    """A new constant, named after the node that is to read it."""
    assert node.graph is not None
    return add_constant(node.graph, f"{node.name}/{role}", array)


def insert(node: ir.Node, role: str, op: str, inputs: Sequence[Operand], **attributes: Any) -> ir.Value:
    """The result of a new node, which runs just before this one and is named after it."""
    result = ir.Value(name=f"{node.name}/{role}")
    node.prepend(ir.node(op, inputs, attributes, outputs=[result], name=result.name))
    return result


def become(node: ir.Node, op: str, inputs: Sequence[Operand], **attributes: Any) -> None:
    """Have the node compute the same result in another way."""
    node.op_type = op
    node.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        node.replace_input_with(position, value)
    node.attributes.clear()
    node.attributes.update({item.name: item for item in ir.convenience.convert_attributes(attributes)})


def to_bytes(model: ir.Model) -> bytes:
    return ir.to_proto(model).SerializeToString()
