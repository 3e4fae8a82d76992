"""A model that keeps float32 weights and computes in 16 bits, as the same model in float32."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from tensorboard.compat.proto.types_pb2 import DT_BFLOAT16, DT_FLOAT, DT_HALF

from export_sdk.graph import ops, tensors
from export_sdk.graph.ir import Graph, Node
from export_sdk.records import Change
from export_sdk.sources.model import Model

_NARROW = (DT_HALF, DT_BFLOAT16)
_NARROW_NAMES = ("float16", "bfloat16")
_TEXT = "The model was trained in mixed precision, and now computes in float32 with the same weights."


def in_float32(model: Model, is_mixed: bool = False) -> Model:
    """Any other model stays as it is. `is_mixed` says that the source declared such a policy."""
    graph = model.require_graph()
    if not is_mixed and not _computes_narrower_than_it_stores(graph):
        return model
    model = replace(model, changes=(*model.changes, Change("mixed_precision", _TEXT, alters_meaning=True)))
    if any(map(_needs_16_bits, graph)):
        return model
    return replace(model, graph=_widened(graph), original=model.original and _widened(model.original))


def _computes_narrower_than_it_stores(graph: Graph) -> bool:
    """A weight that is cast to 16 bits and straight back is rounded on purpose, and no sign of it."""
    readers = graph.consumers()
    casts = [node for node in graph if node.op == "Cast" and node.inputs and node.attr("DstT") in _NARROW_NAMES]
    return not any(map(_needs_16_bits, graph)) and any(
        graph[graph.origin(cast.inputs[0], ops.READS | {"ResourceGather"})].op in ops.VARIABLES
        and any(reader.op != "Cast" for reader in readers[cast.name])
        for cast in casts
    )


def _needs_16_bits(node: Node) -> bool:
    is_bound = node.op in ops.VARIABLES or node.op == "Bitcast"
    return is_bound and any(node.attr(key) in _NARROW_NAMES for key in ("dtype", "T", "type"))


def _widened(graph: Graph) -> Graph:
    functions = copy.deepcopy(graph.functions)
    for function in functions.values():
        for argument in (*function.signature.input_arg, *function.signature.output_arg):
            argument.type = _wide(argument.type)
        for inner in function.node_def:
            _widen(inner.attr.values(), inner.name)
    return Graph(map(_widened_node, graph), functions, graph.producer)


def _widened_node(node: Node) -> Node:
    attrs = {key: copy.deepcopy(attr) for key, attr in node.attrs.items()}
    _widen(attrs.values(), node.name)
    value = node.value
    if node.op == "Const" and node.attr("dtype") in _NARROW_NAMES:
        value = tensors.decode(attrs.pop("value").tensor, node.name) if value is None else value.astype(np.float32)
    return node.but(attrs=attrs, value=value)


def _wide(code: int) -> int:
    return DT_FLOAT if code in _NARROW else code


def _widen(attrs: Iterable[Any], owner: str) -> None:
    for attr in attrs:
        if attr.type in _NARROW:
            attr.type = DT_FLOAT
        elif attr.list.type:
            attr.list.type[:] = list(map(_wide, attr.list.type))
        elif attr.tensor.dtype in _NARROW:
            attr.tensor.CopyFrom(tensors.encode(_as_float32(attr.tensor, owner)))


def _as_float32(tensor: Any, owner: str) -> np.ndarray:
    """A bfloat16 is stored like a float16, and is the upper half of a float32."""
    is_half, tensor.dtype = tensor.dtype == DT_HALF, DT_HALF
    values = np.array(tensors.decode(tensor, owner))
    if is_half:
        return values.astype(np.float32)
    return np.asarray(values.view(np.uint16).astype(np.uint32) << 16, np.uint32).view(np.float32)
