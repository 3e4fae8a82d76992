"""Cuts an ONNX graph down to what lies between the fed and the fetched tensors."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from export_sdk.errors import InputError, listed, nearest
from export_sdk.records import Arrays


def cut(whole: ir.Model, feed: Arrays, fetch: Sequence[str]) -> ir.Model:
    """A model whose outputs are `fetch`, and whose inputs are those of `feed` that they need. It shares the weights."""
    known = ir.convenience.create_value_mapping(whole.graph)
    for name in fetch:
        if name not in known:
            raise InputError(f"The ONNX graph has no tensor {name!r}.", f"Nearest: {listed(nearest(name, known))}.")
    # Extraction cannot feed one port of a node that still runs for another, so it stops only at the other nodes.
    stops = [name for name in feed if name in known and (node := known[name].producer()) and len(node.outputs) == 1]
    graph = ir.convenience.extract(whole.graph, [*whole.graph.inputs, *stops], fetch)
    model = ir.Model(graph, ir_version=whole.ir_version)
    values = ir.convenience.create_value_mapping(graph)
    for value in values.values():
        if not value.is_graph_output():
            value.type = value.shape = None
    fed = [ir.val(name, ir.DataType.from_numpy(array.dtype), array.shape) for name, array in feed.items()]
    for new in fed:
        if old := values.get(new.name or ""):
            old.replace_all_uses_with(new)
            old.name = f"{old.name}/unused"
    RemoveUnusedNodesPass()(model)
    if missing := [str(value.name) for value in graph.inputs if value.uses() or value.is_graph_output()]:
        raise InputError(f"No value is given for {listed(missing)}.", "Feed every input that the tensors need.")
    graph.inputs[:] = [value for value in fed if value.uses()]
    return model
