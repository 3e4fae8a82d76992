"""Matrix products, and Einsum as one."""

import math

from export_sdk.graph.ir import Node
from export_sdk.lowering.builder import Builder, Rule, Value
from export_sdk.lowering.layers import absorbed_bias


def _swapped(b: Builder, tensor: str, swap: bool) -> Value:
    """The tensor, with its last two axes exchanged if `swap`."""
    if not swap:
        return b.tensor(tensor)
    rank = len(b.shape(tensor))
    return b.transpose(b.tensor(tensor), [*range(rank - 2), rank - 1, rank - 2])


def _matrix_product(b: Builder, node: Node) -> Value:
    left = _swapped(b, node.inputs[0], node.attr("transpose_a") or node.attr("adj_x"))
    right = _swapped(b, node.inputs[1], node.attr("transpose_b") or node.attr("adj_y"))
    if node.op == "MatMul" and b.graph.value(node.inputs[1]) is not None and b.dtype(node.name) == "float32":
        return b.emit("Gemm", left, right, *absorbed_bias(b, node))
    return b.emit("MatMul", left, right)


def _spelt_out(term: str, rank: int) -> str:
    """An Einsum term with a digit for each axis under its ellipsis, counted from the last."""
    return term.replace("...", "".join(map(str, reversed(range(rank - len(term) + 3)))))


def _einsum(b: Builder, node: Node) -> Value | None:
    """Each side becomes [shared axes, its own, summed axes], for one product of matrices."""
    terms = node.attr("equation").replace("->", ",").split(",")
    shapes = [b.shape(tensor) for tensor in (*node.inputs, node.name)]
    if len(terms) != 3:
        return None
    left, right, result = terms = [_spelt_out(term, len(shape)) for term, shape in zip(terms, shapes, strict=True)]
    sized = {pair for term, shape in zip(terms, shapes, strict=True) for pair in zip(term, shape, strict=True)}
    sizes = dict(sized)
    has_diagonal = any(len(set(term)) < len(term) for term in terms)
    if has_diagonal or len(sizes) < len(sized) or (set(left) ^ set(right)) - set(result):
        return None
    shared = [axis for axis in result if axis in left and axis in right]
    summed = [axis for axis in left if axis not in result]
    rows, columns = ([axis for axis in result if axis not in other] for other in (right, left))

    def matrices(tensor: str, term: str, *groups: list[str]) -> Value:
        order = [term.index(axis) for group in (shared, *groups) for axis in group]
        shape = [math.prod(map(sizes.__getitem__, group)) for group in ((shared, *groups) if shared else groups)]
        return b.reshape(b.transpose(b.tensor(tensor), order), shape)

    operands = matrices(node.inputs[0], left, rows, summed), matrices(node.inputs[1], right, summed, columns)
    axes = shared + rows + columns
    product = b.reshape(b.emit("MatMul", *operands), [sizes[axis] for axis in axes])
    return b.transpose(product, [axes.index(axis) for axis in result])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _matrix_product),
    "Einsum": _einsum,
}
