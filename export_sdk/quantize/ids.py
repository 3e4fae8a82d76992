"""Keeps ids that arrive as floats, as Keras's do unless told otherwise, out of the quantiser.

    Gather(table, Cast(x)), Equal(x, 0.0)   becomes   Gather(table, i), Equal(i, 0)   with   i = Cast(x)

No grid may round them, and a chip without fp16 cannot compare floats.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
import onnx_ir as ir

from export_sdk.graph.ir import reachable, without_port_zero
from export_sdk.lowering.onnx_graph import array_of, constant_for, insert, is_float, name_of
from export_sdk.quantize.optimizer import REARRANGING
from export_sdk.records import Arrays

_MOVING = (*REARRANGING, "Slice", "Split")


def is_cast_to_integers(node: ir.Node) -> bool:
    return node.op_type == "Cast" and node.outputs[0].dtype in (ir.DataType.INT32, ir.DataType.INT64)


def cast_ids_first(graph: ir.Graph, samples: Iterable[Arrays] = ()) -> None:
    """For each float input that is cast to integers, and otherwise only moved or compared with whole numbers.

    The samples are read at most once, and only for an input that is compared.
    """
    fractional = cache(lambda: _with_fractions(samples))
    for value in filter(is_float, graph.inputs):
        moved = reachable([value], _moved_from)
        readers = [node for node in graph if node.op_type not in _MOVING and not moved.isdisjoint(node.inputs)]
        others = [node for node in readers if not is_cast_to_integers(node)]
        is_given = any(one.is_graph_output() for one in moved)
        if is_given or others == readers or not all(_compares_with_whole(node, moved) for node in others):
            continue
        # 17.5 is more than 17, and its integer is not. A judged sample may forbid the rewrite, as that tunes nothing.
        if others and without_port_zero(name_of(value)) in fractional():
            continue
        uses = list(value.uses())
        ids = insert(next(node for node in graph if value in node.inputs), "ids", "Cast", [value], to=ir.DataType.INT32)
        ids.shape = value.shape
        for node, position in uses:
            node.replace_input_with(position, ids)
        for one in (moved - {value}) | {ids}:
            one.type = ir.TensorType(ir.DataType.INT32)
        for node in others:
            for position, operand in enumerate(node.inputs):
                if (numbers := array_of(operand)) is not None:
                    node.replace_input_with(position, constant_for(node, "whole", numbers.astype(np.int32)))


def _with_fractions(samples: Iterable[Arrays]) -> set[str]:
    return {
        name for feed in samples for name, values in feed.items() if values.dtype.kind == "f" and (values % 1).any()
    }


def _moved_from(value: ir.Value) -> list[ir.Value]:
    return [result for node in value.consumers() if node.op_type in _MOVING for result in node.outputs]


def _compares_with_whole(node: ir.Node, ids: set[ir.Value]) -> bool:
    constants = [array_of(value) for value in node.inputs if value not in ids]
    are_whole = all(numbers is not None and (numbers == numbers.astype(np.int32)).all() for numbers in constants)
    return are_whole and node.op_type in ("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")
