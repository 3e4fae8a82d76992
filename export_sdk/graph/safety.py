"""Refuses ops that must never run here, or that no frozen graph can hold."""

from collections.abc import Mapping

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, node_of, with_port
from export_sdk.graph.signatures import registered_op

_FILE_WORDS = ("File", "Save", "Restore", "Reader", "Summary", "ImmutableConst", "Remap", "Debug", "Checkpoint")
_CODE_WORDS = ("PyFunc", "XlaCallModule", "XlaLaunch", "TRTEngine", "RemoteCall", "Rpc", "Abort")
_PIPELINE_WORDS = ("Dataset", "Iterator", "Queue")
# Stateful only in name: what they hold lasts for one call, or is a variable that will be frozen.
_SCRATCH = ("TensorArray", "Stack")
_VARIABLE_READS = ("ReadVariable", "ResourceGather", "VariableShape", "VarIsInit", "DisableCopy")


def _hazard(op: str) -> str:
    """Why this op cannot be part of an export, or nothing."""
    if op in ops.COPIES or op in ops.VARIABLES:
        return ""
    if any(word in op for word in _CODE_WORDS):
        return "calls Python or other embedded code"
    if any(word in op for word in _FILE_WORDS):
        return "reads or writes files"
    if any(word in op for word in _PIPELINE_WORDS):
        return "belongs to an input pipeline"
    definition = registered_op(op)
    if definition is None:
        return "is not an op of this TensorFlow"
    if any("func" in attr.type for attr in definition.attr):
        return "calls a function that cannot be inlined"
    harmless = (
        ops.is_random(op) or ops.writes_variable(op) or op.startswith(_SCRATCH + _VARIABLE_READS) or op == "Assert"
    )
    return "keeps state outside the graph, as a lookup table does" if definition.is_stateful and not harmless else ""


def hazards(graph: Graph) -> dict[str, str]:
    by_op = {op: _hazard(op) for op in {node.op for node in graph}}
    return {node.name: by_op[node.op] for node in graph if by_op[node.op]}


def refuse_unsafe(graph: Graph) -> None:
    """Raise if any node could touch files, call code or keep state, and say where to cut."""
    if graph.functions:
        raise InputError("The graph holds functions, which a frozen graph of this tool never does.", "Export it again.")
    if found := hazards(graph):
        raise InputError(*explain_hazards(graph, found))


def explain_hazards(graph: Graph, found: Mapping[str, str]) -> tuple[str, str]:
    """The cause of a refusal, and the cut that avoids it."""
    last = next(node for node in reversed(graph.ordered()) if node.name in found)
    results = [tensor for node in graph for tensor in node.inputs if node_of(tensor) == last.name] or [last.name]
    after_layer = [t for t in last.inputs if any(graph[name].op in ops.LINEAR for name in graph.upstream([t]))]
    fix = f"Cut after it with --input {with_port(_past_decoding(graph, results[0]))!r} and its shape"
    fix += f", or before it with --output {with_port(after_layer[0])!r}." if after_layer else "."
    others = [name for name in found if name != last.name]
    also = f" Also refused: {listed(others, 4)}." if others else ""
    return f"The outputs need {last.name!r} ({last.op!r}), which {found[last.name]}.{also}", fix


def _past_decoding(graph: Graph, tensor: str) -> str:
    """A file's bytes make a poor input, so go on to what decodes them."""
    readers = [node for node in graph if tensor in node.inputs]
    return readers[0].name if len(readers) == 1 and readers[0].op.startswith("Decode") else tensor
