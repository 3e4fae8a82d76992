"""Translates a subgraph, an op at a time. An op without a TensorFlow form stays, as a node that says so."""

from collections.abc import Sequence

from export_sdk.graph.cut import valid_name
from export_sdk.graph.ir import types_attr
from export_sdk.graph.tensors import is_numeric
from export_sdk.sources.tflite.constants import PACKED_BITS, Constant
from export_sdk.sources.tflite.file import ABSENT
from export_sdk.sources.tflite.grids import rounded, to_integers, to_real
from export_sdk.sources.tflite.op import Op
from export_sdk.sources.tflite.origin import LEFT_PREFIX
from export_sdk.sources.tflite.rules import arithmetic, arrays, detection, flow, layers, plain, recurrent
from export_sdk.sources.tflite.scope import Scope, Unsupported, node_name
from export_sdk.sources.tflite.writer import Tensor

RULES = {
    name: rule
    for kind in (arithmetic, arrays, detection, flow, layers, plain, recurrent)
    for name, rule in kind.RULES.items()
}


def translate(scope: Scope) -> None:
    """The values of its inputs are in the scope already."""
    w, subgraph = scope.writer, scope.subgraph
    for index in (index for operator in subgraph.operators for index in operator.outputs):
        if index == ABSENT or index in scope.values:
            raise ValueError("an op has no valid result")
        if index not in scope.names:
            scope.names[index] = w.reserve(node_name(subgraph.tensors[index]))
    for operator in subgraph.operators:
        op = Op(scope, operator)
        w.scope = scope.names[op.outputs[0]] if op.outputs else valid_name(op.name)
        try:
            results = _results(op)
        except Unsupported as reason:
            _leave(op, f"{op.name} {reason}".strip())
            continue
        for index, result in zip(op.outputs, results, strict=True):
            if isinstance(result, Constant):
                scope.constants[index] = result
            else:
                # Other results may come from the same node, or read it.
                result = result if len(results) == 1 else w.kept(result)
                scope.values[index] = w.named(_as_declared(op, index, result), scope.names[index])


def _results(op: Op) -> Sequence[Tensor | Constant]:
    if op.name not in RULES:
        raise Unsupported
    for index in (index for index in (*op.inputs, *op.outputs) if index != ABSENT):
        dtype = op.scope.stored_dtype(index)
        is_packed_weight = dtype in PACKED_BITS and op.scope.constant(index)
        if not (is_numeric(dtype) or is_packed_weight or op.name in flow.RULES):
            raise Unsupported(f"on {dtype} values")
    for grid in filter(None, map(op.scope.grid, op.outputs)):
        if op.name != "DENSIFY" and (grid.axis is not None or not grid.fits_fake_quant):
            raise Unsupported("with results that have no single scale")
    results = RULES[op.name](op)
    if isinstance(results, Constant):
        return [results]
    return [results] if isinstance(results, Tensor) else results


def _as_declared(op: Op, index: int, result: Tensor) -> Tensor:
    """On the grid that the file gives it, or else of the file's type."""
    w, grid, dtype = op.w, op.scope.grid(index), op.scope.dtype(index)
    if op.only_looks_up:
        return result
    if grid:
        op.scope.shared.arithmetic.add("rounded")
        return rounded(w, result, grid) if result.dtype == "float32" else to_real(w, result, grid)
    given = op.grid(0) if op.has(0) and result.dtype != dtype else None
    return to_integers(w, result, given) if given and given.dtype == dtype else w.cast(result, dtype)


def _leave(op: Op, description: str) -> None:
    scope, w = op.scope, op.w
    dtypes = [scope.dtype(index) for index in op.outputs]
    read = [scope.values[index].name for index in op.inputs if index in scope.values]
    kind = LEFT_PREFIX + valid_name(op.name)
    node = Tensor(w.add(kind, read, Tout=types_attr(dtypes), what=description), "")
    node = node if len(dtypes) == 1 else w.kept(node)
    for port, (index, dtype) in enumerate(zip(op.outputs, dtypes, strict=True)):
        scope.values[index] = w.named(node.port(port, dtype), scope.names[index])
