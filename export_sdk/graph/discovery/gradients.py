"""What a graph's gradients show: which variables are trained, and which nodes serve the trained loss."""

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node

_GRADIENTS = ("BroadcastGradientArgs", "Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter")


def is_gradient(node: Node, by_scope: bool = True) -> bool:
    # TensorFlow itself puts the gradient of `x` under the scope `x_grad`.
    in_gradient_scope = "_grad/" in node.name or node.name.startswith("gradient_tape/")
    return node.op in _GRADIENTS or node.op.endswith("Grad") or (by_scope and in_gradient_scope)


def trained_variables(graph: Graph) -> set[str]:
    """Those that an optimiser's op changes, or an update that is computed from a gradient."""
    from_gradients = graph.downstream(node.name for node in graph if is_gradient(node))
    steps = [
        node
        for node in graph
        if ops.is_optimizer_step(node.op) or (ops.writes_variable(node.op) and node.name in from_gradients)
    ]
    written = (ops.variable_behind(graph, node.inputs[0]) for node in steps if node.inputs)
    return {variable.name for variable in written if variable}


def feeding_the_loss(graph: Graph) -> set[str]:
    """The nodes that have a gradient, and all that they read. Empty where no scope tells whose gradient it holds."""
    scopes = {node.name.partition("_grad/")[0] for node in graph if "_grad/" in node.name}
    differentiated = []
    for scope in scopes:
        parts = scope.split("/")
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        differentiated += [name for name in endings if name in graph.nodes][:1]
    return graph.upstream(differentiated, controls=False)
