"""Hands one node at a time to tf2onnx: the ops that need no particular form, and so have no rule here.

Some of tf2onnx's forms are only similar to the op, so each is first tried against TensorFlow on seeded data.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from export_sdk.errors import one_line
from export_sdk.graph import protos
from export_sdk.graph.ir import Graph, Node, constant, placeholder, tensor_name, with_port
from export_sdk.lowering.builder import OPSET, Builder, NotLowerable
from export_sdk.lowering.onnx_graph import names
from export_sdk.records import Arrays
from export_sdk.runners.onnx import cpu_session

NO_FORM = "ONNX has no exactly equivalent form of it"
ALONE = "node"
_TOLERANCE = 1e-4


def _alone(b: Builder, node: Node, operands: Sequence[str]) -> tuple[Graph, Arrays]:
    """A graph of this one node, whose operands get these names, and values for those that are not constant."""
    graph = b.graph.with_nodes([node.but(name=ALONE, inputs=tuple(operands), controls=())])
    random, feed = np.random.default_rng(0), {}
    for name, tensor in zip(operands, node.inputs, strict=True):
        dtype, shape = b.dtype(tensor), b.shape(tensor)
        if (value := b.graph.value(tensor)) is not None:
            graph.put(constant(name, value))
        else:
            graph.put(placeholder(name, dtype, shape))
            values = random.uniform(-2, 2, shape) if dtype.startswith("float") else random.integers(0, 2, shape)
            feed[with_port(name)] = np.asarray(values, dtype)
    return graph, feed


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


def _convert_alone(graph: Graph, fed: Sequence[str]) -> onnx.ModelProto:
    model = convert(graph, fed)
    for step in model.graph.node:
        if step.domain or not onnx.defs.has(step.op_type, OPSET):
            raise NotLowerable(NO_FORM)
        if any(attribute.HasField("g") for attribute in step.attribute):
            raise NotLowerable("in ONNX it needs control flow")
    return model


def prove(graph: Graph, model: onnx.ModelProto, feed: Arrays) -> None:
    from export_sdk.runners.tensorflow import GraphRunError, TensorFlowRunner

    try:
        with TensorFlowRunner(graph) as runner:
            expected = runner.run(feed, [tensor_name(ALONE, port) for port in range(len(model.graph.output))])
    except GraphRunError:
        return  # The op refuses made-up data, so only the onnx hop can judge it.
    try:
        session = cpu_session(model.SerializeToString())
        actual = session.run(None, {entry.name: feed[entry.name] for entry in session.get_inputs()})
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise NotLowerable(f"ONNX Runtime cannot run its ONNX form ({one_line(error, 160)})") from error
    for ours, theirs in zip(actual, expected.values(), strict=True):
        margin = _TOLERANCE * np.abs(theirs[np.isfinite(theirs)], dtype=float).max(initial=0)
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=0, atol=margin, equal_nan=True):
            raise NotLowerable(f"{NO_FORM}, only a similar one")


def lower_with_tf2onnx(b: Builder, node: Node) -> list[ir.Value]:
    operands = [f"operand{index}" for index in range(len(node.inputs))]
    graph, feed = _alone(b, node, operands)
    model = _convert_alone(graph, list(feed))
    prove(graph, model, feed)
    form = ir.from_proto(model).graph
    values = dict(zip(map(with_port, operands), b.inputs(node), strict=True))
    values |= {name: b.constant(weight.numpy()) for name, weight in form.initializers.tensor_items()}
    for step in form:
        inputs = [values[name] if name else None for name in names(step.inputs)]
        results = b.emit_many(step.op_type, inputs, len(step.outputs), **step.attributes)
        values.update(zip(names(step.outputs), results, strict=True))
    return [values[name] for name in names(form.outputs)]
