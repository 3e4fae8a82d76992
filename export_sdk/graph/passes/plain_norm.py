"""A normalisation that uses the statistics of its input on purpose becomes plain arithmetic.

    FusedBatchNorm(x, scale, offset, is_training=true)
        becomes   (x - mean(x)) * rsqrt(mean((x - mean(x))^2) + epsilon) * scale + offset

Keras 2 writes layer norm this way. So does `--batch-norm batch`.
"""

import numpy as np

from export_sdk.errors import InputError
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, make_node
from export_sdk.graph.passes.base import Context, Readers, Rewrite


def plain_norm(graph: Graph, context: Context) -> Rewrite:
    result, readers = graph.copy(), Readers(graph, context.outputs)
    norms = [node for node in graph if ops.is_training_batch_norm(node)]
    for node in norms:
        if readers.side_outputs_used(node):
            cause = f"The outputs need the batch statistics that {node.name!r} computes for training."
            raise InputError(cause, "Choose outputs of the inference part.")
        _spell_out(result, node, context.types[node.name].dtype, context.shape(node.name))
    return Rewrite(result, [node.name for node in norms])


def _spell_out(graph: Graph, node: Node, dtype: str, shape: tuple[int, ...] | None) -> None:
    layout = node.attr("data_format", "NHWC")
    kind = np.dtype(dtype)

    def step(label: str, op: str, *inputs: str, **attrs: object) -> str:
        return graph.add(f"{node.name}/{label}", op, inputs, T=kind, **attrs)

    def fixed(label: str, value: np.ndarray) -> str:
        return graph.add_constant(f"{node.name}/{label}", value, node.controls or graph[node.inputs[1]].controls)

    # A first axis of size 1 is left out, so that the result does not look like batch norm when it is read again.
    first = 1 if shape and shape[0] == 1 else 0
    axes = fixed("axes", np.array([axis for axis in range(first, len(layout)) if layout[axis] != "C"], np.int32))
    channels = fixed("channels", np.array([-1 if letter == "C" else 1 for letter in layout], np.int32))
    centred = step("centred", "Sub", node.inputs[0], step("mean", "Mean", node.inputs[0], axes, keep_dims=True))
    variance = step("variance", "Mean", step("square", "Mul", centred, centred), axes, keep_dims=True)
    padded = step("padded", "Add", variance, fixed("epsilon", np.array(node.attr("epsilon", 1e-4), kind)))
    normal = step("normal", "Mul", centred, step("rsqrt", "Rsqrt", padded))
    source = node.attrs.get("U", node.attrs["T"])
    scale, offset = (
        step(label, "Reshape", graph.add(f"{node.name}/cast", "Cast", [tensor], SrcT=source, DstT=kind), channels)
        for label, tensor in zip(("scale", "offset"), node.inputs[1:3], strict=True)
    )
    graph.put(make_node(node.name, "Add", [step("scaled", "Mul", normal, scale), offset], T=kind))
