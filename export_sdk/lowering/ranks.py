"""The backend takes most element-wise ops only up to rank 4, so their axes are merged before and split after."""

import itertools
import math

from export_sdk.graph.ir import Node
from export_sdk.lowering.builder import MAX_RANK, Builder, Rule, Value


def _is_safe(b: Builder, node: Node) -> bool:
    """At rank 5 the emulator broadcasts wrongly, but what follows a 3-D convolution is right, and can fuse with it."""
    shape = b.shape(node.name)
    follows_layer = node.op in ("Add", "AddV2", "Relu") and all(b.shape(tensor) == shape for tensor in node.inputs)
    return len(shape) < MAX_RANK or (len(shape) == MAX_RANK and follows_layer)


def _merged_shapes(result: tuple[int, ...], operands: list[tuple[int, ...]]) -> list[list[int]]:
    """The operands' shapes with neighbouring axes merged wherever each operand broadcasts along both or neither."""
    padded = [(1,) * (len(result) - len(shape)) + shape for shape in operands]
    axes = [axis for axis, size in enumerate(result) if size > 1]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda axis: [shape[axis] == 1 for shape in padded])]
    # With fewer than four axes, the emulator has failed to prepare some broadcasts.
    return [[1] * (4 - len(runs)) + [math.prod(shape[axis] for axis in run) for run in runs] for shape in padded]


def with_few_axes(rule: Rule) -> Rule:
    """The element-wise rule, made to work at any rank."""

    def merging(b: Builder, node: Node) -> Value | list[Value] | None:
        shape = b.shape(node.name)
        if _is_safe(b, node):
            return rule(b, node)
        operands = [tensor for tensor in dict.fromkeys(node.inputs) if b.shape(tensor)]
        for tensor, merged in zip(operands, _merged_shapes(shape, list(map(b.shape, operands))), strict=True):
            b.stand_ins[tensor] = b.reshape(b.tensor(tensor), merged)
        result = rule(b, node)
        b.stand_ins.clear()
        return b.reshape(result, shape) if isinstance(result, Value) else result

    return merging
