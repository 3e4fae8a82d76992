"""Lowers the nodes that stay on the host, into one graph with gaps where the NPU's parts belong.

Nodes of static sizes get the forms that they would have on the NPU. Those whose sizes follow from the data, and
loops and conditions, go to tf2onnx together.
"""

from collections.abc import Collection

import onnx
import onnx_ir as ir

from export_sdk.graph.extract import computed_nodes, extract
from export_sdk.graph.host_work import has_static_sizes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node, with_port
from export_sdk.graph.partition import control_flow_groups
from export_sdk.lowering.bounds import check_together
from export_sdk.lowering.builder import OPSET, Builder, NotLowerable
from export_sdk.lowering.compose import compose
from export_sdk.lowering.general import convert, lower_with_tf2onnx
from export_sdk.lowering.host import suppression
from export_sdk.lowering.host.complex_numbers import ComplexForms
from export_sdk.lowering.host.exact_forms import with_exact_forms
from export_sdk.lowering.host.trials import inexact_nodes, oversized_nodes
from export_sdk.lowering.links import source_node
from export_sdk.lowering.lower import RULES, NodesRefused
from export_sdk.lowering.onnx_graph import name_of
from export_sdk.lowering.trial import NO_FORM

HOST = "the lowering to ONNX for the host"


def lower_host(model: InferenceGraph, names: Collection[str]) -> ir.Model:
    """Raises NodesRefused for those that ONNX cannot express."""
    host = extract(model, names)
    nodes = [host.graph[name] for name in computed_nodes(host)]
    borrowed = {name for group in control_flow_groups(host) for name in group}
    borrowed |= {node.name for node in nodes if node.op not in suppression.RULES and not has_static_sizes(host, node)}
    sides = ((_by_rules, {node.name for node in nodes} - borrowed), (_by_tf2onnx, borrowed))
    pieces, reasons = [], dict[str, str]()
    for lower, members in sides:
        try:
            pieces += [lower(extract(host, members))] if members else []
        except NodesRefused as refusal:
            reasons |= refusal.reasons
    if reasons:
        raise NodesRefused(reasons, HOST)
    return compose(pieces, host.inputs, host.outputs)


def _by_rules(model: InferenceGraph) -> ir.Model:
    b, reasons = Builder(model), {}
    forms = ComplexForms(b)
    for node in model.graph:
        if node.op in ("Const", "Placeholder") or node.name in b.absorbed:
            continue
        b.begin(node.name)
        try:
            results = forms.lower(node) if forms.concerns(node) else _real_form(b, node)
        except NotLowerable as refusal:
            reasons[node.name] = str(refusal)
            continue
        b.finish([results] if isinstance(results, ir.Value) else results or ())
    ends = (*model.inputs, *model.outputs)
    reasons |= {end.name: "ONNX has no complex tensors to give" for end in ends if end.dtype.startswith("complex")}
    if reasons:
        raise NodesRefused(reasons, HOST)
    return b.to_model([end.name for end in model.inputs], [end.name for end in model.outputs])


def _real_form(b: Builder, node: Node) -> ir.Value | list[ir.Value] | None:
    if node.op in suppression.RULES:
        return suppression.RULES[node.op](b, node)
    if node.op == "Identity":
        # That of a suppression's later result has an open size.
        return b.tensor(node.inputs[0])
    try:
        results = RULES[node.op](b, node) if node.op in RULES else None
    except NotLowerable:
        # The NPU's rules need constants, where the host can take a computed operand.
        results = None
    return lower_with_tf2onnx(b, node) if results is None else results


def _by_tf2onnx(model: InferenceGraph) -> ir.Model:
    if oversized := oversized_nodes(model):
        raise NodesRefused(oversized, HOST)
    inputs, outputs = ([with_port(end.name) for end in side] for side in (model.inputs, model.outputs))
    try:
        check_together(model)
        lowered = ir.from_proto(convert(model.graph, inputs, outputs, [with_exact_forms]))
    except NotLowerable as refusal:
        raise NodesRefused({computed_nodes(model)[0]: str(refusal)}, HOST) from refusal
    steps = list(lowered.graph.all_nodes())
    if foreign := [step for step in steps if step.domain or not onnx.defs.has(step.op_type, OPSET)]:
        raise NodesRefused({source_node(name_of(step)): NO_FORM for step in foreign}, HOST)
    if inexact := inexact_nodes(model):
        raise NodesRefused(inexact, HOST)
    for step in steps:
        source = model.graph.nodes.get(name_of(step))
        if step.op_type == "Reshape" and source and source.op == "Reshape":
            # To ONNX a size of 0 would mean the input's, and a detector may well find nothing.
            step.attributes["allowzero"] = ir.AttrInt64("allowzero", 1)
    lowered.graph.opset_imports.clear()
    lowered.graph.opset_imports[""] = OPSET
    return lowered
