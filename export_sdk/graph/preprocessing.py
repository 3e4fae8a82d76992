"""Puts an image's preprocessing before a graph's input, which then takes pixels.

    x: float   becomes   x: uint8 -> Cast -> Sub(mean / scale) -> Mul(scale / std) -> GatherV2(BGR)

Steps that change nothing are left out. No step is merged into a convolution: SAME pads with zeros after the mean is
taken off, which no bias can make up for at the borders.
"""

from dataclasses import replace

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.ir import Graph, placeholder, type_attr
from export_sdk.records import Endpoint, Folded

_BGRA = (2, 1, 0, 3)
_ROUNDING = ("Floor", "Ceil", "Round", "Rint", "FakeQuant", "Quantize")


def with_preprocessing(model: InferenceGraph, endpoint: Endpoint, folded: Folded, channel_axis: int) -> InferenceGraph:
    """`channel_axis` counts from the end."""
    name, graph = endpoint.name, model.graph.copy()
    values = _add_steps(graph, endpoint, folded, channel_axis)
    added = [node for node in graph if node.name not in model.graph]
    types = {**model.types, name: TensorType("uint8", endpoint.shape)}
    for node in added:
        constant = None if node.value is None else TensorType(str(node.value.dtype), node.value.shape)
        types[node.name] = constant or TensorType(endpoint.dtype, endpoint.shape)
    rest = model.graph.with_nodes(node for node in model.graph if node.name != name)
    rest.rewire({name: values})
    pixels = replace(endpoint, dtype="uint8", folded=folded)
    return replace(
        model,
        graph=graph.with_nodes([placeholder(name, "uint8", endpoint.shape), *added, *rest]),
        inputs=tuple(pixels if end.name == name else end for end in model.inputs),
        types=types,
        renames={old: values if new == name else new for old, new in model.renames.items()},
    )


def _is_rounded(graph: Graph, name: str) -> bool:
    """Whether the model rounds the input before a layer has mixed its pixels."""
    nodes = (graph[reader] for reader in graph.downstream([name], ops.LINEAR | ops.SHAPE_READERS))
    return any(node.op.startswith(_ROUNDING) or "int" in node.attr("DstT", "") for node in nodes)


def _add_steps(graph: Graph, endpoint: Endpoint, folded: Folded, channel_axis: int) -> str:
    """Returns the tensor that holds what the input held."""
    name, real, whole = endpoint.name, type_attr(endpoint.dtype), type_attr("int32")
    order = list(_BGRA[: endpoint.shape[channel_axis]]) if folded.color == "bgr" else None
    factor, divisor = np.divide(folded.scale, folded.std), np.divide(folded.std, folded.scale)
    # A product with 1/255 is off in its last place, which moves a tie. A quotient is not, but costs the NPU more.
    scaling = ("RealDiv", divisor) if _is_rounded(graph, name) else ("Mul", factor)
    steps = (("centred", "Sub", np.divide(folded.mean, folded.scale), 0), ("scaled", *scaling, 1))
    tensor = graph.add(f"{name}/pixels", "Cast", [name], SrcT=type_attr("uint8"), DstT=real)
    for role, op, numbers, neutral in steps:
        if (numbers == neutral).all():
            continue
        if (numbers == numbers[0]).all():
            operand = numbers[0]
        else:
            # They are given in the model's order of channels, and the pixels are still RGB here.
            operand = (numbers[order] if order else numbers).reshape(-1, *[1] * (-1 - channel_axis))
        constant = graph.add_constant(f"{name}/{role}/by", np.asarray(operand, endpoint.dtype))
        tensor = graph.add(f"{name}/{role}", op, [tensor, constant], T=real)
    if order:
        channels = graph.add_constant(f"{name}/bgr/channels", np.array(order, np.int32))
        axis = graph.add_constant(f"{name}/bgr/axis", np.int32(len(endpoint.shape) + channel_axis))
        operands = [tensor, channels, axis]
        tensor = graph.add(f"{name}/bgr", "GatherV2", operands, Tparams=real, Tindices=whole, Taxis=whole)
    return tensor
