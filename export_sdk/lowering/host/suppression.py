"""Non-maximum suppression, with TensorFlow's order, padding and counts."""

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Node
from export_sdk.lowering.builder import Builder, NotLowerable, Rule, Value


def _as_list(b: Builder, tensor: str, dtype: str) -> Value:
    return b.emit("Reshape", b.converted(tensor, dtype), b.integers([1]))


def _column(b: Builder, rows: Value, position: int) -> Value:
    return b.gather(rows, position, 1)


def _suppress(b: Builder, node: Node) -> list[Value]:
    boxes, scores, most, *thresholds = node.inputs
    if node.op == "NonMaxSuppressionV5" and b.value(thresholds.pop()).any():
        raise NotLowerable("ONNX has no soft suppression")
    limits = [_as_list(b, tensor, "float32") for tensor in thresholds]
    limit = _as_list(b, most, "int64")
    rows = b.emit(
        "NonMaxSuppression",
        b.emit("Unsqueeze", b.converted(boxes, "float32"), b.integers([0])),
        b.emit("Unsqueeze", b.converted(scores, "float32"), b.integers([0, 1])),
        limit,
        *(limits or [b.constant([node.attr("iou_threshold", 0.5)], "float32")]),
    )
    chosen = b.cast(_column(b, rows, 2), "int32")
    if node.op not in ("NonMaxSuppressionV4", "NonMaxSuppressionV5"):
        return [chosen]
    lists = [chosen, b.emit("Gather", b.tensor(scores), chosen)] if node.op == "NonMaxSuppressionV5" else [chosen]
    if node.attr("pad_to_max_output_size"):
        pads = b.emit("Concat", b.integers([0]), b.emit("Sub", limit, b.emit("Shape", chosen)), axis=0)
        lists = [b.emit("Pad", values, pads) for values in lists]
    return [*lists, b.cast(b.emit("Size", chosen), "int32")]


def _suppress_classes(b: Builder, node: Node) -> list[Value]:
    """Each image gives a table of box, score, class and a 1, whose rows of zeros are the padding."""
    images = b.shape(node.name)[0]
    tables = [b.emit("Unsqueeze", _best_rows(b, node, image), b.integers([0])) for image in range(images)]
    table = b.emit("Concat", *tables, axis=0)
    boxes, scores, classes, ones = (b.gather(table, columns, 2) for columns in ([0, 1, 2, 3], 4, 5, 6))
    if node.attr("clip_boxes", True):
        boxes = b.emit("Clip", boxes, b.constant(0, "float32"), b.constant(1, "float32"))
    return [boxes, scores, classes, b.cast(b.emit("ReduceSum", ones, b.integers([1]), keepdims=0), "int32")]


def _best_rows(b: Builder, node: Node, image: int) -> Value:
    boxes, scores, of_class, _, overlap, least = node.inputs
    length = b.shape(node.name)[1]
    # [sets, anchors, 4], where all classes share one set or each has its own; and [classes, anchors].
    corners = b.emit("Transpose", b.gather(b.tensor(boxes), image, 0), perm=[1, 0, 2])
    by_class = b.emit("Transpose", b.gather(b.tensor(scores), image, 0), perm=[1, 0])
    limits = _as_list(b, of_class, "int64"), _as_list(b, overlap, "float32"), _as_list(b, least, "float32")
    # The anchors may be those that passed a threshold, and so be none.
    box_sets, anchors = (b.emit("Shape", corners, start=axis, end=axis + 1) for axis in range(2))
    per_set = b.emit("Div", b.emit("Shape", by_class, end=1), box_sets)
    by_set = b.emit("Reshape", by_class, b.emit("Concat", box_sets, per_set, anchors, axis=0), allowzero=1)
    rows = b.emit("NonMaxSuppression", corners, by_set, *limits)
    box_set, anchor = _column(b, rows, 0), _column(b, rows, 2)
    label = b.emit("Add", box_set, _column(b, rows, 1))

    def picked(values: Value, group: Value, width: int) -> Value:
        place = b.emit("Add", b.emit("Mul", group, anchors), anchor)
        return b.emit("Gather", b.reshape(values, [-1, width]), place)

    score = picked(by_class, label, 1)
    labels = b.emit("Unsqueeze", b.cast(label, "float32"), b.integers([1]))
    table = b.emit("Concat", picked(corners, box_set, 4), score, labels, axis=1)
    table = b.emit("Pad", table, b.integers([0, 0, 0, 1]), b.constant(1, "float32"))
    table = b.emit("Pad", table, b.integers([0, 0, length, 0]))
    ranks = b.emit("Pad", _column(b, score, 0), b.integers([0, length]), b.constant(-np.inf, "float32"))
    _, best = b.emit_many("TopK", [ranks, b.integers([length])], 2)
    return b.emit("Gather", table, best)


RULES: dict[str, Rule] = {**dict.fromkeys(ops.SUPPRESSIONS, _suppress), "CombinedNonMaxSuppression": _suppress_classes}
