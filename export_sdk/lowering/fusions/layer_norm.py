"""Layer norm over the last axis, in any of its spellings.

    (x - mean(x)) / sqrt(variance(x) + epsilon) * scale + offset    ->    LayerNormalization(x, scale, offset)

Keras 2 reshapes x before, and back again before the scale. A norm over other axes stays: the backend has no op for it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.fusions.moments import ONE, Moments, Polynomial, Term, first_row_axis, row_of
from export_sdk.lowering.links import FUSED
from export_sdk.lowering.onnx_graph import (
    array_of,
    become,
    constant_for,
    has_one_reader,
    insert,
    is_float,
    producer,
    shape_of,
)

_SCALED, _SCALED_MEAN = Term(x=1, deviation=-1), Term(mean=1, deviation=-1)
_MAX_RANK = 4


@dataclass(frozen=True)
class _Norm:
    """A layer norm that ends in this node."""

    last: ir.Node
    scale: np.ndarray
    offset: np.ndarray


def fuse_layer_norm(graph: ir.Graph) -> None:
    for mean in [node for node in graph if node.op_type == "ReduceMean"]:
        source, axis = mean.inputs[0], first_row_axis(mean)
        if source is None or axis is None or not is_float(source) or not (shape := shape_of(source)):
            continue
        moments, width = Moments(source, shape, axis), math.prod(shape[axis:])
        norms = [norm for node, result in moments.results() if (norm := _as_norm(node, result))]
        for norm in _outermost(norms):
            assert moments.epsilon is not None
            _fuse(_with_later_steps(norm, width), source, width, moments.epsilon)


def _as_norm(node: ir.Node, result: Polynomial) -> _Norm | None:
    if result.keys() - {ONE} != {_SCALED, _SCALED_MEAN} or np.any(result[_SCALED] + result[_SCALED_MEAN]):
        return None
    return _Norm(node, result[_SCALED], result.get(ONE, np.array(0.0)))


def _outermost(norms: list[_Norm]) -> list[_Norm]:
    """Those that are more than a step towards another."""
    ends = {norm.last for norm in norms}
    return [norm for norm in norms if not (has_one_reader(norm.last.outputs[0]) and norm.last.successors()[0] in ends)]


def _with_later_steps(norm: _Norm, width: int) -> _Norm:
    """The norm with the reshapes that restore its rows, and with the scale and offset behind those."""
    while has_one_reader(result := norm.last.outputs[0]):
        (reader,) = result.consumers()
        shape = shape_of(reader.outputs[0])
        if not shape or shape[-1] != width or len(shape) > _MAX_RANK:
            break
        if reader.op_type == "Reshape":
            norm = replace(norm, last=reader)
            continue
        if reader.op_type not in ("Mul", "Add") or shape != shape_of(result):
            break
        array = array_of(reader.inputs[1] if reader.inputs[0] is result else reader.inputs[0])
        if array is None or (row := row_of(array, shape, len(shape) - 1)) is None:
            break
        if reader.op_type == "Mul":
            norm = _Norm(reader, norm.scale * row, norm.offset * row)
        else:
            norm = _Norm(reader, norm.scale, norm.offset + row)
    return norm


def _fuse(norm: _Norm, source: ir.Value, width: int, epsilon: float) -> None:
    node, shape = norm.last, shape_of(norm.last.outputs[0])
    if not shape or shape[-1] != width:
        return
    while shape_of(source) != shape and (step := producer(source, "Reshape")) and step.inputs[0]:
        source = step.inputs[0]
    if shape_of(source) != shape:
        source = insert(node, "rows", "Reshape", [source, constant_for(node, "shape", np.array(shape, np.int64))])
    scale, offset = (np.broadcast_to(part, width).astype(np.float32) for part in (norm.scale, norm.offset))
    operands = [source, constant_for(node, "scale", scale), constant_for(node, "offset", offset)]
    become(node, "LayerNormalization", operands, axis=-1, epsilon=epsilon)
    node.meta[FUSED] = node.op_type
