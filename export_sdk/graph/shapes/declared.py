"""The dtype and shape that a file declares for a tensor, read without TensorFlow."""

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, split_port
from export_sdk.records import Shape

# Up to this GraphDef version, a placeholder's empty shape meant an unknown one.
_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21
_PREDICATES = frozenset({"Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual", "All", "Any"})
_FLOAT_RESULTS = frozenset({"Mfcc", "AudioSpectrogram", "ResizeBilinear", "ResizeBicubic", "ResizeArea"})


def _at(items: object, port: int) -> object:
    return items[port] if isinstance(items, list) and port < len(items) else None


def declared_shape(graph: Graph, tensor: str) -> Shape | None:
    """None where the file does not even give the rank."""
    node, port = graph[tensor], split_port(tensor)[1]
    if node.value is not None:
        return node.value.shape
    if node.op in ops.PLACEHOLDERS | ops.VARIABLES:
        shape = node.attr("shape")
        legacy = node.op == "Placeholder" and graph.producer <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS
        if isinstance(shape, tuple) and not (legacy and shape == () and node.attr("dtype") != "string"):
            return shape
    for key in ("_output_shapes", "output_shapes"):
        if isinstance(shape := _at(node.attr(key), port), tuple):
            return shape
    return _dequeued_shape(graph, node, port) if node.op.startswith("QueueDequeue") and node.inputs else None


def _dequeued_shape(graph: Graph, node: Node, port: int) -> Shape | None:
    element = _at(graph[node.inputs[0]].attr("shapes"), port)
    if not isinstance(element, tuple):
        return None
    if len(node.inputs) == 1:
        return element
    count = graph.value(node.inputs[1])
    return (int(count.item()) if count is not None and count.size == 1 else None, *element)


def declared_dtype(graph: Graph, tensor: str) -> str | None:
    """A good guess from the node's attributes; the export asks TensorFlow instead."""
    node, port = graph[tensor], split_port(tensor)[1]
    if node.op in _PREDICATES or node.op.startswith("Logical"):
        return "bool"
    if node.op in _FLOAT_RESULTS or (node.op == "DecodeWav" and port == 0):
        return "float32"
    for key in ("dtype", "DstT", "out_type", "output_type", "output_types", "component_types", "Tout", "T", "Tparams"):
        found = node.attr(key)
        found = _at(found, port) if isinstance(found, list) else found
        if isinstance(found, str):
            return found
    return None
