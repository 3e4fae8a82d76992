"""Tries a form of one node against TensorFlow on seeded data, since some of tf2onnx's are only similar to the op."""

from collections.abc import Sequence

import numpy as np
import onnx

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node, constant, placeholder, tensor_name, with_port
from export_sdk.lowering.bounds import run_bounded
from export_sdk.lowering.builder import NotLowerable

NO_FORM = "ONNX has no exactly equivalent form of it"
ALONE = "node"
_TOLERANCE = 1e-4
_VALUES_AT_ONCE = 2**20


def alone(model: InferenceGraph, node: Node) -> Graph:
    """A graph of this one node, named ALONE, with a constant or a placeholder for each operand."""
    operands = {f"operand{index}": tensor for index, tensor in enumerate(node.inputs)}
    graph = model.graph.with_nodes([node.but(name=ALONE, inputs=tuple(operands), controls=())])
    for name, tensor in operands.items():
        if (value := model.graph.value(tensor)) is not None:
            graph.put(constant(name, value))
        elif kind := model.types.get(tensor):
            graph.put(placeholder(name, kind.dtype, (None,) if kind.shape is None else kind.shape))
    return graph


def fed_tensors(graph: Graph) -> list[str]:
    return [with_port(node.name) for node in graph.nodes.values() if node.op == "Placeholder"]


def prove(graph: Graph, form: onnx.ModelProto, open_size: int = 1, integers: Sequence[int] = (0, 1)) -> None:
    """Raises NotLowerable unless the form of a node that is `alone` gives its results. Operands draw on `integers`."""
    from export_sdk.runners.tensorflow import GraphRunError, TensorFlowRunner

    random = np.random.default_rng(0)
    feed = {tensor: _drawn(random, graph[tensor], open_size, integers) for tensor in fed_tensors(graph)}
    try:
        with TensorFlowRunner(graph) as runner:
            expected = runner.run(feed, [tensor_name(ALONE, port) for port in range(len(form.graph.output))])
    except GraphRunError:
        return  # The op refuses made-up data, so only the onnx hop can judge it.
    constants = (node.value for node in graph if node.value is not None)
    own_bytes = sum(values.nbytes for values in (*constants, *feed.values(), *expected.values()))
    if not all(map(_agree, run_bounded(form, feed, own_bytes), expected.values())):
        raise NotLowerable(f"{NO_FORM}, only a similar one")


def _drawn(random: np.random.Generator, operand: Node, open_size: int, integers: Sequence[int]) -> np.ndarray:
    shape, dtype = [open_size if size is None else size for size in operand.attr("shape")], operand.attr("dtype")
    values = np.empty(shape, dtype)
    for piece in _pieces(values):
        piece[:] = random.uniform(-2, 2, len(piece)) if "float" in dtype else random.choice(integers, len(piece))
    return values


def _pieces(values: np.ndarray) -> list[np.ndarray]:
    """Views, so that NumPy's temporaries stay small."""
    return np.array_split(values.reshape(-1), 1 + values.size // _VALUES_AT_ONCE)


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape:
        return False
    largest = max(np.abs(piece[np.isfinite(piece)], dtype=float).max(initial=0) for piece in _pieces(theirs))
    pairs = zip(_pieces(ours), _pieces(theirs), strict=True)
    return all(np.allclose(*pair, rtol=0, atol=_TOLERANCE * largest, equal_nan=True) for pair in pairs)
