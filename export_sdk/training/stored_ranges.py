"""FakeQuant nodes that update their range in training use the stored one. This alters meaning on purpose.

FakeQuant(x, Assign(min, ...), Assign(max, ...))   becomes   FakeQuant(x, min, max)
"""

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph


def _bounds(graph: Graph) -> list[str]:
    return [tensor for node in graph if node.op.startswith("FakeQuant") for tensor in node.inputs[1:]]


def range_updates(graph: Graph) -> dict[str, str]:
    """For each update op whose result is a FakeQuant's bound, the tensor of its variable."""
    updates = [graph[graph.origin(tensor)] for tensor in _bounds(graph)]
    return {node.name: node.inputs[0] for node in updates if node.op in ops.UPDATES}


def range_variables(graph: Graph) -> set[str]:
    """These are updated in training, but are no state of the model."""
    return {variable.name for tensor in _bounds(graph) if (variable := ops.variable_behind(graph, tensor))}
