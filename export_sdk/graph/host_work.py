"""The nodes that no NPU can run, going by the graph's structure alone."""

from export_sdk.graph import ops
from export_sdk.graph.extract import computed_nodes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node
from export_sdk.graph.partition import control_flow_groups
from export_sdk.graph.tensors import static


def host_reasons(model: InferenceGraph) -> dict[str, str]:
    reasons = {name: reason for name in computed_nodes(model) if (reason := _reason(model, model.graph[name]))}
    groups = control_flow_groups(model)
    return reasons | {name: "loops or branches that the data decides" for group in groups for name in group}


def has_static_sizes(model: InferenceGraph, node: Node) -> bool:
    kinds = (model.types.get(tensor) for tensor in (node.name, *node.inputs))
    return all(kind is None or static(kind.shape) is not None for kind in kinds)


def _reason(model: InferenceGraph, node: Node) -> str:
    if node.op in ops.SUPPRESSIONS:
        return "non-maximum suppression"
    kinds = (model.types.get(tensor) for tensor in (node.name, *node.inputs))
    if any(kind and kind.dtype.startswith("complex") for kind in kinds):
        return "Fourier transforms and complex numbers"
    return "" if has_static_sizes(model, node) else "sizes that depend on the data"
