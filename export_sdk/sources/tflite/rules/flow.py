"""Loops, branches, calls and resource variables."""

from export_sdk.graph.ir import type_attr, types_attr
from export_sdk.sources.tflite.constants import Constant
from export_sdk.sources.tflite.file import ABSENT, op_name
from export_sdk.sources.tflite.op import Op, Rule
from export_sdk.sources.tflite.scope import Scope, Unsupported
from export_sdk.sources.tflite.writer import Function, Tensor, Writer


def _function(op: Op, option: str, is_condition: bool = False) -> Function:
    """The subgraph that this option names."""
    shared, index = op.scope.shared, op.option(option, ABSENT)
    if index <= 0 or shared.functions.get((index, is_condition), True) is None:
        raise ValueError(f"{op.name} calls no subgraph, or one that calls itself")

    def body(w: Writer, arguments: list[Tensor]) -> list[Tensor]:
        scope = Scope(shared, index, w)
        scope.values |= dict(zip(scope.subgraph.inputs, arguments, strict=True))
        shared.translate(scope)
        results = [scope.tensor(output) for output in scope.subgraph.outputs]
        return [w.op("Reshape", *results, [])] if is_condition else results

    if (index, is_condition) not in shared.functions:
        shared.functions[index, is_condition] = None
        try:
            inner = Scope(shared, index, op.w)
            function = op.w.function([inner.dtype(tensor) for tensor in inner.subgraph.inputs], body)
        finally:
            del shared.functions[index, is_condition]
        shared.functions[index, is_condition] = function
    return shared.functions[index, is_condition]


def _while(op: Op) -> list[Tensor]:
    condition, body = _function(op, "condSubgraphIndex", is_condition=True), _function(op, "bodySubgraphIndex")
    return op.w.loop(condition, body, op.operands)


def _results(op: Op, first: Tensor, function: Function) -> list[Tensor]:
    return [op.w.kept(first).port(port, dtype) for port, dtype in enumerate(function.dtypes)]


def _if(op: Op) -> list[Tensor]:
    then, otherwise = _function(op, "thenSubgraphIndex"), _function(op, "elseSubgraphIndex")
    operands = op.scalar(0), *op.operands[1:]
    attrs = {"Tcond": type_attr("bool"), "Tin": types_attr([operand.dtype for operand in operands[1:]])}
    return _results(op, op.w.op("If", *operands, then_branch=then.attr, else_branch=otherwise.attr, **attrs), then)


def _composite(op: Op) -> list[Tensor]:
    """An op that brings the subgraph which computes it."""
    function = _function(op, "decompositionSubgraphIndex")
    return _results(op, op.w.op("PartitionedCall", *op.operands, f=function.attr), function)


def _call_once(op: Op) -> list[Tensor]:
    """Only the variables that it sets to constants count: a read of any other, or of a table, is refused."""
    shared = op.scope.shared
    scope = Scope(shared, op.option("initSubgraphIndex"), Writer({}))
    for operator in scope.subgraph.operators:
        if op_name(shared.model, operator) == "CALL_ONCE":
            raise ValueError("CALL_ONCE calls itself")
    shared.translate(scope)
    for assign in (Op(scope, operator) for operator in scope.subgraph.operators):
        if assign.name == "ASSIGN_VARIABLE" and (start := assign.constant(1)):
            shared.starts[scope.handles[assign.index(0)]] = start
    return []


def _read_variable(op: Op) -> Tensor | Constant:
    shared, variables, name = op.scope.shared, op.scope.variables, op.scope.handles.get(op.index(0))
    if name is None or None in shared.written or (variables is None and name in shared.written):
        raise Unsupported("of a variable that a loop or a branch shares")
    if variables is not None and name in variables:
        return variables.value(name)
    if (start := shared.starts.get(name)) is None:
        raise Unsupported("of a variable that does not start from a constant")
    if variables is None or name not in shared.written:
        return start
    return variables.read(name, start.real)


def _assign_variable(op: Op) -> list[Tensor]:
    if op.scope.variables is not None and op.index(0) in op.scope.handles:
        op.scope.variables.write(op.scope.handles[op.index(0)], op[1])
    return []


def _handle(op: Op) -> Tensor:
    """Its readers go by the variable's name. As a loop's operand, it only fills the place."""
    return op.w.op("TensorListReserve", -1, 0, gives="variant", element_dtype=type_attr("float32"))


RULES: dict[str, Rule] = {
    "ASSIGN_VARIABLE": _assign_variable,
    "CALL_ONCE": _call_once,
    "IF": _if,
    "READ_VARIABLE": _read_variable,
    "STABLEHLO_COMPOSITE": _composite,
    "VAR_HANDLE": _handle,
    "WHILE": _while,
}
