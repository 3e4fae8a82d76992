"""Hands one node at a time to tf2onnx: the ops that need no particular form, and so have no rule here."""

from collections.abc import Callable, Sequence

import onnx
import onnx_ir as ir

from export_sdk.errors import one_line
from export_sdk.graph import protos
from export_sdk.graph.ir import Graph, Node, with_port
from export_sdk.lowering.bounds import check_built, check_foreseen
from export_sdk.lowering.builder import OPSET, Builder, NotLowerable
from export_sdk.lowering.onnx_graph import names
from export_sdk.lowering.trial import ALONE, NO_FORM, alone, fed_tensors, prove


def convert(
    graph: Graph, fed: Sequence[str], outputs: Sequence[str] = (), rewriters: Sequence[Callable[..., object]] = ()
) -> onnx.ModelProto:
    """The `outputs` are by default those of a node that stands alone. Ops that tf2onnx lacks stay as they are."""
    import tensorflow as tf
    from tf2onnx.tfonnx import process_tf_graph

    try:
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(protos.to_bytes(graph)), name="")
        outputs = outputs or [output.name for output in imported.get_operation_by_name(ALONE).outputs]
        ends = {"input_names": fed, "output_names": outputs}
        return process_tf_graph(imported, opset=OPSET, custom_rewriter=list(rewriters), **ends).make_model(ALONE)
    except Exception as error:  # tf2onnx raises whatever its handlers run into.
        raise NotLowerable(f"{NO_FORM} (tf2onnx: {one_line(error, 160)})") from error


def _convert_alone(graph: Graph) -> onnx.ModelProto:
    model = convert(graph, fed_tensors(graph))
    check_built(graph, model)
    for step in model.graph.node:
        if step.domain or not onnx.defs.has(step.op_type, OPSET):
            raise NotLowerable(NO_FORM)
        if any(attribute.HasField("g") for attribute in step.attribute):
            raise NotLowerable("in ONNX it needs control flow")
    return model


def lower_with_tf2onnx(b: Builder, node: Node) -> list[ir.Value]:
    # An operand of open size is refused here.
    for tensor in node.inputs:
        b.shape(tensor)
    check_foreseen(b.model, node)
    graph = alone(b.model, node)
    model = _convert_alone(graph)
    prove(graph, model)
    form = ir.from_proto(model).graph
    values = dict(zip(map(with_port, graph[ALONE].inputs), b.inputs(node), strict=True))
    values |= {name: b.constant(weight.numpy()) for name, weight in form.initializers.tensor_items()}
    for step in form:
        inputs = [values[name] if name else None for name in names(step.inputs)]
        results = b.emit_many(step.op_type, inputs, len(step.outputs), **step.attributes)
        values.update(zip(names(step.outputs), results, strict=True))
    return [values[name] for name in names(form.outputs)]
