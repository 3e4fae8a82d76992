"""Findings for a model that `export` refuses for ops that call code, touch files or are unknown."""

from dataclasses import dataclass

from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.safety import hazards
from export_sdk.graph.shapes.declared import declared_dtype, declared_shape
from export_sdk.options.config import GraphOptions
from export_sdk.qualcomm.findings.cuts import Cut, largest_cut
from export_sdk.qualcomm.findings.grouping import grouped
from export_sdk.qualcomm.findings.host_ops import host_op_findings
from export_sdk.records import Endpoint, Finding, Shape
from export_sdk.sources.model import Model
from export_sdk.training.as_stored import StoredPart, stored_part
from export_sdk.training.endpoints import Chosen, known_shape


@dataclass(frozen=True)
class Hazards:
    """`cut` leaves them all out, where they lie at the head or the tail."""

    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    findings: list[Finding]
    cut: Cut | None


def find_hazards(model: Model, config: GraphOptions) -> Hazards | None:
    """From the graph's structure alone: none of it runs."""
    part = stored_part(model, config)
    graph = part.graph
    if not (found := hazards(graph)):
        return None
    findings = []
    for op, reason in {graph[name].op: reason for name, reason in found.items()}.items():
        nodes = [name for name in found if graph[name].op == op]
        fix = "Do this work in the app and cut it off with --input or --output, or write it with TensorFlow's own ops."
        findings += grouped("blocker", nodes, f"{op} {reason}, so it cannot be exported", fix, "the op's definition")

    tensors = {tensor for node in graph for tensor in (node.name, *node.inputs)}
    types = {tensor: TensorType(declared_dtype(graph, tensor) or "float32", None) for tensor in tensors}
    typed = InferenceGraph(graph, _endpoints(part, part.inputs), _endpoints(part, part.outputs), types)
    host = host_op_findings(typed, [node for node in graph if node.name not in found])
    unwanted = {*found, *(name for finding in host for name in finding.nodes)}
    given = {name: item.dims for name, item in part.inputs.items()}
    cut = largest_cut(typed, unwanted, unwanted, part.names.graph, lambda t: given.get(t) or _shape(part, t))
    return Hazards(typed.inputs, typed.outputs, findings + host, cut)


def _endpoints(part: StoredPart, items: dict[str, Chosen]) -> tuple[Endpoint, ...]:
    """Where even the rank is unknown, one open size stands for the shape."""
    shapes = {name: item.dims or _shape(part, item.tensor) for name, item in items.items()}
    return tuple(
        Endpoint(name, items[name].label, (None,) if shape is None else shape, items[name].dtype)
        for name, shape in shapes.items()
    )


def _shape(part: StoredPart, tensor: str) -> Shape | None:
    """With batch 1 where that is open. Rank 3 may be one decoded picture, which has no batch."""
    shape = known_shape(part.names, tensor) if tensor in part.names.graph else declared_shape(part.graph, tensor)
    return (shape[0] or 1, *shape[1:]) if shape and len(shape) not in (1, 3) else shape
