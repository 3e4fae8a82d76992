"""What a graph's gradients show: which variables are trained, and which nodes serve the trained loss."""

from collections import defaultdict
from collections.abc import Mapping

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of

_GRADIENTS = ("BroadcastGradientArgs", "Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter")


def is_gradient(node: Node, by_scope: bool = True) -> bool:
    # TensorFlow itself puts the gradient of `x` under the scope `x_grad`.
    in_gradient_scope = "_grad/" in node.name or node.name.startswith("gradient_tape/")
    return node.op in _GRADIENTS or node.op.endswith("Grad") or (by_scope and in_gradient_scope)


def trained_variables(graph: Graph) -> set[str]:
    """Those that an optimiser's op changes, or an update that is computed from a gradient."""
    return set(_training_steps(graph).values())


def _training_steps(graph: Graph) -> dict[str, str]:
    """The variable that each step changes."""
    from_gradients = graph.downstream(node.name for node in graph if is_gradient(node))
    steps = [
        node
        for node in graph
        if ops.is_optimizer_step(node.op) or (ops.writes_variable(node.op) and node.name in from_gradients)
    ]
    written = {node.name: ops.variable_behind(graph, node.inputs[0]) for node in steps if node.inputs}
    return {step: variable.name for step, variable in written.items() if variable}


def feeding_the_loss(graph: Graph) -> set[str]:
    """The nodes that have a gradient, and all that they read. Empty where no scope tells whose gradient it holds."""
    return graph.upstream(filter(None, (_differentiated(graph, node) for node in graph)), controls=False)


def _differentiated(graph: Graph, node: Node) -> str | None:
    """The node of whose gradient this one is a part."""
    scope, is_of_gradient, _ = node.name.partition("_grad/")
    parts = scope.split("/") if is_of_gradient else []
    endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return next((name for name in endings if name in graph.nodes), None)


def gradient_paths(graph: Graph, bits: Mapping[str, int]) -> dict[str, int]:
    """For each trained variable, the `bits` of the nodes that its gradient comes back through."""
    passed: dict[str, int] = {}
    for node in graph.ordered():
        passed[node.name] = bits.get(_differentiated(graph, node) or "", 0)
        for tensor in node.inputs:
            passed[node.name] |= passed.get(node_of(tensor), 0)
    paths: dict[str, int] = defaultdict(int)
    for step, variable in _training_steps(graph).items():
        paths[variable] |= passed[step]
    return dict(paths)
