"""The file that the interpreter runs: the user's own, or the part of it between other tensors."""

from collections.abc import Collection
from typing import Any

import flatbuffers

from export_sdk.sources.tflite import file
from export_sdk.sources.tflite.origin import TfliteOrigin


def cut_file(
    origin: TfliteOrigin, inputs: Collection[int], outputs: Collection[int]
) -> tuple[bytes, dict[str, list[int]]]:
    """The file's content, and the results of its ops by their name."""
    model = file.parse(origin.content)
    entry = model.subgraphs[origin.subgraph]
    is_whole = not origin.subgraph and set(inputs) == set(entry.inputs) and set(outputs) == set(entry.outputs)
    operators = entry.operators if is_whole else _needed(model, entry, inputs, outputs)
    results: dict[str, list[int]] = {}
    for operator in operators:
        results.setdefault(file.op_name(model, operator), []).extend(operator.outputs)
    if is_whole:
        return origin.content, results
    entry.inputs, entry.outputs, entry.operators = list(inputs), list(outputs), operators
    for operator in operators:
        # An op that still runs for another result must not write over an input.
        operator.outputs = [_spare(entry, index) if index in inputs else index for index in operator.outputs]
    # The interpreter calls the first subgraph, and prepares the others too.
    kept = file.called_subgraphs(model, origin.subgraph)
    kept |= {one.builtinOptions.initSubgraphIndex for one in operators if file.op_name(model, one) == "CALL_ONCE"}
    others = [subgraph if at in kept else _empty() for at, subgraph in enumerate(model.subgraphs)]
    model.subgraphs, model.signatureDefs, model.metadata = [entry, *others[1:]], None, None
    builder = flatbuffers.Builder(len(origin.content))
    builder.Finish(model.Pack(builder), file.IDENTIFIER)
    return bytes(builder.Output()), results


def _needed(model: Any, entry: Any, inputs: Collection[int], outputs: Collection[int]) -> list[Any]:
    """In their order, with those that write a variable which the others read."""
    variables = file.variable_names(model, entry)
    needed: set[int] = set()
    tensors, count = set(outputs), -1
    while count < len(needed):
        count = len(needed)
        for position, operator in reversed(list(enumerate(entry.operators))):
            name = file.op_name(model, operator)
            read = {variables[index] for index in tensors & variables.keys()}
            stores = name == "CALL_ONCE" or (name == "ASSIGN_VARIABLE" and variables.get(operator.inputs[0]) in read)
            if stores or any(index in tensors and index not in inputs for index in operator.outputs):
                needed.add(position)
                tensors.update(operator.inputs)
    return [entry.operators[position] for position in sorted(needed)]


def _spare(entry: Any, index: int) -> int:
    entry.tensors.append(entry.tensors[index])
    return len(entry.tensors) - 1


def _empty() -> Any:
    subgraph = file.schema.SubGraphT()
    subgraph.tensors, subgraph.operators, subgraph.inputs, subgraph.outputs = [], [], [], []
    return subgraph
