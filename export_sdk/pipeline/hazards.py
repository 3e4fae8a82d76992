"""Findings for a model that `export` refuses for ops that call code, touch files or are unknown."""

from collections.abc import Mapping
from dataclasses import dataclass

from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.shapes.declared import declared_dtype, declared_shape
from export_sdk.qualcomm.findings.cuts import Cut, largest_cut
from export_sdk.qualcomm.findings.grouping import grouped
from export_sdk.qualcomm.findings.host_ops import host_op_findings
from export_sdk.records import Endpoint, Finding, Shape
from export_sdk.training.naming import SourceTensor
from export_sdk.training.untrain import Untrained


@dataclass(frozen=True)
class Hazards:
    """The findings on a model's unsafe ops. `cut` leaves them all out, where they lie at the head or the tail."""

    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    findings: list[Finding]
    cut: Cut | None


def describe_hazards(untrained: Untrained) -> Hazards:
    """From the graph's structure alone: none of it runs."""
    names, found, outputs = untrained.subgraph.names, untrained.unsafe, untrained.subgraph.endpoints.outputs
    graph, inputs = untrained.subgraph.as_stored()

    def shape(tensor: str) -> Shape | None:
        """With batch 1 where that is open. Rank 3 may be one decoded picture, which has no batch."""
        end = inputs.get(tensor) or outputs.get(tensor)
        if end and end.dims:
            return end.dims
        source = end.tensor if end else tensor
        known = names.shape(source) if source in names.graph else declared_shape(graph, tensor)
        return (known[0] or 1, *known[1:]) if known and len(known) not in (1, 3) else known

    def endpoints(ends: Mapping[str, SourceTensor]) -> tuple[Endpoint, ...]:
        """Where even the rank is unknown, one open size stands for the shape."""
        shapes = {name: (None,) if (known := shape(name)) is None else known for name in ends}
        return tuple(Endpoint(name, end.label, shapes[name], end.dtype) for name, end in ends.items())

    findings = []
    for op, reason in {graph[name].op: reason for name, reason in found.items()}.items():
        nodes = [name for name in found if graph[name].op == op]
        fix = "Do this work in the app and cut it off with --input or --output, or write it with TensorFlow's own ops."
        findings += grouped("blocker", nodes, f"{op} {reason}, so it cannot be exported", fix, "the op's definition")

    tensors = {tensor for node in graph for tensor in (node.name, *node.inputs)}
    types = {tensor: TensorType(declared_dtype(graph, tensor) or "float32", None) for tensor in tensors}
    typed = InferenceGraph(graph, endpoints(inputs), endpoints(outputs), types)
    host = host_op_findings(typed, [node for node in graph if node.name not in found])
    unwanted = {*found, *(name for finding in host for name in finding.nodes)}
    cut = largest_cut(typed, unwanted, unwanted, names.graph, shape)
    return Hazards(typed.inputs, typed.outputs, findings + host, cut)
