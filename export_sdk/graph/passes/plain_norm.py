"""A normalisation that uses the statistics of its input on purpose becomes plain arithmetic.

    FusedBatchNorm(x, scale, offset, is_training=true)
        becomes   (x - mean(x)) * rsqrt(mean((x - mean(x))^2) + epsilon) * scale + offset

Keras 2 writes layer norm this way. So does `--batch-norm batch`; without it, `refuse_batch_statistics` comes first.
"""

from collections.abc import Mapping

import numpy as np

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, make_node
from export_sdk.graph.passes.base import Context, Readers, Rewrite
from export_sdk.graph.passes.moving_statistics import BATCH_NORM_FIX

_STATISTICS = ops.BINARY | ops.RESHAPES | {"Square", "Relu", "Cast", "Sqrt", "Rsqrt", "Mean"}
_MAX_STEPS_TO_ROOT = 8


def plain_norm(graph: Graph, context: Context) -> Rewrite:
    result, readers = graph.copy(), Readers(graph, context)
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


def refuse_batch_statistics(graph: Graph, context: Context, batch: int) -> None:
    """Refuse a normalisation that still mixes the samples of a batch."""
    readers = graph.consumers()
    mixing = [
        node.name
        for node in graph
        if (ops.is_training_batch_norm(node) and not _has_batch_in_channels(graph, node))
        or (node.op in ("Mean", "Sum") and _is_batch_spread(graph, node, context, batch, readers))
    ]
    if mixing:
        cause = (
            f"Batch norm has training baked in at {listed(mixing, 4)}, and the graph has no moving statistics for it."
        )
        raise InputError(cause, BATCH_NORM_FIX)


def _has_batch_in_channels(graph: Graph, node: Node) -> bool:
    """Layer norm reshapes to [1, samples, features, 1], and scales afterwards."""
    source, scale = graph[node.inputs[0]], graph.value(node.inputs[1])
    if source.op not in ("Reshape", "Transpose") or scale is None or not (scale == 1).all():
        return False
    layout = graph.value(source.inputs[1])
    if layout is None or source.op == "Transpose":
        return layout is not None and layout[0] != 0
    return bool(layout[0] == 1 and node.attr("data_format") == "NCHW")


def _is_batch_spread(graph: Graph, node: Node, context: Context, batch: int, readers: Mapping[str, list[Node]]) -> bool:
    """Whether this reduces over the batch, channel by channel, on the way to a square root."""
    axes, shape = graph.value(node.inputs[1]), context.shape(node.inputs[0])
    if axes is None or not shape or shape[0] != batch or (axes % len(shape)).all() or axes.size == len(shape):
        return False
    reached = [node]
    for _ in range(_MAX_STEPS_TO_ROOT):
        reached = list({r.name: r for one in reached for r in readers[one.name] if r.op in _STATISTICS}.values())
        if any(one.op in ("Sqrt", "Rsqrt") or (one.op == "Pow" and _is_root(graph, one)) for one in reached):
            return True
    return False


def _is_root(graph: Graph, power: Node) -> bool:
    exponent = graph.value(power.inputs[1])
    return exponent is not None and bool((np.abs(exponent) == 0.5).all())
