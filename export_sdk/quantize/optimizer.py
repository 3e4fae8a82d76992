"""ONNX Runtime's basic optimiser, which cancels transposes and folds constants, with the links carried across it.

It drops the links and renames tensors, but a node that it keeps has its name still.
"""

from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedOpsetsPass

from export_sdk.lowering.cost import MULTIPLYING
from export_sdk.lowering.links import TENSOR, WEIGHTS, source_node
from export_sdk.lowering.onnx_graph import add_constant, name_of, number_of, operand, to_bytes
from export_sdk.runners.onnx import cpu_session
from export_sdk.system.scratch import scratch_folder

REARRANGING = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "DepthToSpace", "SpaceToDepth", "Identity")
# In integers a pool's own padding is not zeros, so a Pad must stay.
_NEVER = ("Pad_Fusion",)
_FOLDS = ("ConvAddFusion", "ConvMulFusion", "DivMulFusion")


def optimize(model: ir.Model) -> ir.Model:
    """A new model, in which every float constant has one reader."""
    # Duplicates go in a run of their own, so that a Mul or an Add that the second run drops was folded.
    model = _optimized(model, may_fold=False)
    return _optimized(model, may_fold=True) if any(map(_may_absorb_reader, model.graph)) else model


def _may_absorb_reader(node: ir.Node) -> bool:
    readers = [reader for reader in node.successors() if reader.op_type in ("Mul", "Add")]
    if node.op_type == "Div":
        return bool(readers) and number_of(node.inputs[0]) == 1
    return node.op_type == "Conv" and any(value and value.is_initializer() for one in readers for value in one.inputs)


def _optimized(model: ir.Model, may_fold: bool) -> ir.Model:
    with scratch_folder() as folder:
        path = folder / "optimized.onnx"
        cpu_session(to_bytes(model), save_as=str(path), disabled=_NEVER if may_fold else _NEVER + _FOLDS)
        optimized = ir.load(path)
    RemoveUnusedOpsetsPass()(optimized)
    _unshare_constants(optimized.graph)
    link_through_layouts(model.graph)
    _carry_links(model.graph, optimized.graph, may_fold)
    return optimized


def link_through_layouts(graph: ir.Graph) -> None:
    """Link each step that only another layout separates from a TensorFlow tensor."""
    for node in reversed(graph):
        if node.op_type in REARRANGING and node.inputs[0] and TENSOR in node.outputs[0].meta:
            node.inputs[0].meta.setdefault(TENSOR, node.outputs[0].meta[TENSOR])


def _unshare_constants(graph: ir.Graph) -> None:
    for name, tensor in list(graph.initializers.tensor_items()):
        value, array = graph.initializers[name], tensor.numpy()
        # As it was loaded, it would copy itself at every read.
        value.const_value = ir.Tensor(array)
        if tensor.dtype == ir.DataType.FLOAT:
            further = list(value.uses())[0 if value.is_graph_output() else 1 :]
            for count, (node, position) in enumerate(further, 1):
                node.replace_input_with(position, add_constant(graph, f"{name}/{count}", array))


def _carry_links(before: ir.Graph, after: ir.Graph, may_fold: bool) -> None:
    values = ir.convenience.create_value_mapping(before)
    nodes = {node.name: node for node in before}
    kept = {nodes[node.name] for node in after if node.name in nodes}
    # A MatMul that becomes a Gemm keeps only the start of its name.
    layers = {source_node(name_of(node)): node for node in before if node.op_type in MULTIPLYING}
    varying = set(before.inputs)
    for node in before:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)

    for value in after.inputs:
        value.meta.update(values[name_of(value)].meta)
    for node in after:
        folded = []
        if original := nodes.get(node.name):
            node.meta.update(original.meta)
            folded = _folded_into(node, original, kept, varying) if may_fold else []
            counterparts = (folded[-1] if folded else original).outputs
        else:
            counterparts = [values.get(name_of(value), value) for value in node.outputs]
        for value, counterpart in zip(node.outputs, counterparts, strict=False):
            if TENSOR in counterpart.meta:
                value.meta[TENSOR] = counterpart.meta[TENSOR]
        if node.op_type in MULTIPLYING and (layer := layers.get(source_node(name_of(node)))):
            # An offset changes only the bias.
            for position, ops in (1, {"Mul"}), (2, {"Mul", "Add"}):
                old, new = operand(layer, position), operand(node, position)
                if old and new and new.is_initializer() and old not in varying and WEIGHTS in old.meta:
                    taken_in = dict.fromkeys(source_node(name_of(step)) for step in folded if step.op_type in ops)
                    new.meta[WEIGHTS] = replace(old.meta[WEIGHTS], folded=tuple(taken_in))


def _folded_into(
    node: ir.Node, original: ir.Node, kept: Collection[ir.Node], varying: Collection[ir.Value]
) -> list[ir.Node]:
    """The later nodes whose work this one has taken over: `Conv(x) * a + b` is one Conv, and `1 / x * y` one Div."""
    result = original.outputs[0]
    if node.op_type == "Div" and number_of(original.inputs[0]) == 1 != number_of(node.inputs[0]):
        return list(result.consumers())
    folded: list[ir.Node] = []
    while node.op_type == "Conv" and len(result.uses()) == 1 and not result.is_graph_output():
        reader = result.consumers()[0]
        has_other_data = any(value in varying for value in reader.inputs if value is not result)
        if reader in kept or has_other_data or reader.op_type not in ("Mul", "Add", *REARRANGING):
            break
        folded.append(reader)
        result = reader.outputs[0]
    # What follows the last of them is the same tensor under a later name.
    while folded and folded[-1].op_type in REARRANGING:
        folded.pop()
    return folded
