"""Hands one node at a time to tf2onnx: the ops that need no particular form, and so have no rule here."""

from collections.abc import Sequence

import onnx
from onnx import numpy_helper

from export_sdk.errors import one_line
from export_sdk.graph import protos
from export_sdk.graph.ir import Node, constant, placeholder, with_port
from export_sdk.qualcomm.lowering.builder import OPSET, Builder, NotLowerable

_NO_FORM = "ONNX has no exactly equivalent form of it"


def _convert(b: Builder, node: Node, operands: Sequence[str]) -> onnx.GraphProto:
    """The node alone as an ONNX graph. Its operands are given these names."""
    import tensorflow as tf
    from tf2onnx.tfonnx import process_tf_graph

    alone = b.graph.with_nodes([node.but(name="node", inputs=tuple(operands), controls=())])
    fed = []
    for name, tensor in zip(operands, node.inputs, strict=True):
        if (value := b.graph.value(tensor)) is None:
            fed.append(with_port(alone.put(placeholder(name, b.dtype(tensor), b.shape(tensor)))))
        else:
            alone.put(constant(name, value))
    try:
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(protos.to_bytes(alone)), name="")
        outputs = [output.name for output in imported.get_operation_by_name("node").outputs]
        converted = process_tf_graph(imported, opset=OPSET, input_names=fed, output_names=outputs)
        return converted.make_graph("node")
    except Exception as error:  # tf2onnx raises whatever its handlers run into.
        raise NotLowerable(f"{_NO_FORM} (tf2onnx: {one_line(error, 160)})") from error


def lower_with_tf2onnx(b: Builder, node: Node) -> list[str]:
    operands = [f"operand{index}" for index in range(len(node.inputs))]
    graph = _convert(b, node, operands)
    names = {"": "", **dict(zip(map(with_port, operands), b.inputs(node), strict=True))}
    names |= {weight.name: b.constant(numpy_helper.to_array(weight)) for weight in graph.initializer}
    for step in graph.node:
        if step.domain or not onnx.defs.has(step.op_type, OPSET):
            raise NotLowerable(_NO_FORM)
        if any(attribute.HasField("g") for attribute in step.attribute):
            raise NotLowerable("in ONNX it needs control flow")
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in step.attribute}
        results = b.emit_many(step.op_type, [names[name] for name in step.input], len(step.output), **attributes)
        names.update(zip(step.output, results, strict=True))
    return [names[output.name] for output in graph.output]
