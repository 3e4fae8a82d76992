"""Image resizes. Where ONNX's Resize is only similar, TensorFlow itself is asked which pixels it mixes, and how."""

import numpy as np

from export_sdk.graph.ir import Graph, Node, constant
from export_sdk.lowering.builder import Builder, Rule, Value


def _resized(b: Builder, node: Node, axis: int, columns: np.ndarray) -> np.ndarray:
    """What this op makes of each column of a matrix, when it resizes that as it does the given axis of its image."""
    from export_sdk.runners.tensorflow import TensorFlowRunner

    operands = [columns.astype(np.float32)[None, :, None, :], np.array([b.shape(node.name)[axis], 1], np.int32)]
    if node.op == "ScaleAndTranslate":
        scale, shift = (b.value(tensor)[axis - 1] for tensor in node.inputs[2:])
        operands += [np.array([scale, 1], np.float32), np.array([shift, 0], np.float32)]
    constants = [constant(f"operand{index}", value) for index, value in enumerate(operands)]
    probe = node.but(name="probe", inputs=tuple(operand.name for operand in constants), controls=())
    with TensorFlowRunner(Graph([*constants, probe.with_attrs(T=np.dtype(np.float32))])) as runner:
        return runner.run({}, ["probe"])["probe"][0, :, 0, :]


def _source(b: Builder, node: Node) -> Value:
    return b.converted(node.inputs[0], b.dtype(node.name))


def _resize(b: Builder, node: Node, coordinates: str, **how: str) -> Value:
    batch, height, width, channels = b.shape(node.name)
    operands = b.transpose(_source(b, node), [0, 3, 1, 2]), None, None, b.integers([batch, channels, height, width])
    return b.transpose(b.emit("Resize", *operands, coordinate_transformation_mode=coordinates, **how), [0, 2, 3, 1])


def _bilinear(b: Builder, node: Node) -> Value:
    if node.attr("align_corners"):
        return _resize(b, node, "align_corners", mode="linear")
    return _resize(b, node, "half_pixel" if node.attr("half_pixel_centers") else "asymmetric", mode="linear")


def _nearest(b: Builder, node: Node) -> Value:
    """Resize where each pixel is simply repeated. Otherwise runtimes round differently, so the pixels are listed.

    So they are for integers, which the backend does not resize.
    """
    before, after = b.shape(node.inputs[0]), b.shape(node.name)
    picks = {axis: _resized(b, node, axis, np.arange(before[axis])[:, None])[:, 0] for axis in (1, 2)}
    repeats = all(np.array_equal(picks[i], np.arange(before[i]).repeat(after[i] // before[i])) for i in picks)
    if repeats and b.dtype(node.name) not in ("int32", "int64"):
        return _resize(b, node, "asymmetric", mode="nearest", nearest_mode="floor")
    return b.gather(b.gather(_source(b, node), picks[1], 1), picks[2], 2)


def _by_matrices(b: Builder, node: Node) -> Value:
    """These resizes are linear along each axis, so each axis is one matrix product."""
    result = _source(b, node)
    for axis, there, back in ((1, [0, 2, 3, 1], [0, 3, 1, 2]), (2, [0, 1, 3, 2], [0, 1, 3, 2])):
        mixing = _resized(b, node, axis, np.eye(b.shape(node.inputs[0])[axis])).T
        result = b.transpose(b.emit("MatMul", b.transpose(result, there), b.constant(mixing)), back)
    return result


RULES: dict[str, Rule] = {
    **dict.fromkeys(("ResizeArea", "ResizeBicubic", "ScaleAndTranslate"), _by_matrices),
    "ResizeBilinear": _bilinear,
    "ResizeNearestNeighbor": _nearest,
}
