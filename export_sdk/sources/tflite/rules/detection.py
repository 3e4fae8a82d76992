"""Non-maximum suppression. Every list has a fixed length, and is filled up with zeros."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from flatbuffers import flexbuffers

from export_sdk import limits
from export_sdk.graph.ir import type_attr
from export_sdk.sources.tflite.op import Op, Rule
from export_sdk.sources.tflite.writer import Operand, Tensor, Writer

POST_PROCESS = "TFLite_Detection_PostProcess"


@dataclass(frozen=True)
class _Options:
    """Those of the post-process, under their names in the file."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    use_regular_nms: bool = False
    detections_per_class: int = 100

    @classmethod
    def read(cls, content: bytes) -> Self:
        stored = flexbuffers.GetRoot(content).AsMap
        keys = {key.AsKey for key in stored.Keys}
        options = cls(**{one.name: stored[one.name].Value for one in fields(cls) if one.name in keys})
        if not 0 < options.max_detections * options.max_classes_per_detection * options.num_classes < limits.FOLD_BYTES:
            raise ValueError("the post-process has no valid options")
        return options


def _take(w: Writer, rows: Operand, indices: Tensor) -> Tensor:
    return w.op("GatherV2", rows, indices, 0, Taxis=type_attr("int32"))


def _filled(w: Writer, count: Tensor, length: Operand) -> Tensor:
    """Whether each place of a list holds a detection."""
    return w.op("Less", w.op("Range", 0, length, 1), count, gives="bool")


def _corners(op: Op, options: _Options) -> Tensor:
    """Each anchor is y, x, height and width. Keypoints may follow a box's four numbers."""
    w = op.w
    coded = w.op("Slice", w.op("Reshape", op[0], [-1, op.shape(0)[-1]]), [0, 0], [-1, 4])
    shift, growth = w.split(coded, 2, 1)
    centres, sizes = w.split(op.scope.weights(op.index(2), keeps_grid=False), 2, 1)
    shift = w.op("RealDiv", shift, np.array([options.y_scale, options.x_scale], np.float32))
    growth = w.op("RealDiv", growth, np.array([options.h_scale, options.w_scale], np.float32))
    centre = w.op("AddV2", w.op("Mul", shift, sizes), centres)
    half = w.op("Mul", w.op("Exp", growth), w.op("Mul", sizes, 0.5))
    return w.concat([w.op("Sub", centre, half), w.op("AddV2", centre, half)], 1)


def _suppress(w: Writer, boxes: Tensor, scores: Tensor, most: int, options: _Options) -> tuple[Tensor, Tensor]:
    """The anchors that stay, and their number. TFLite keeps a score that equals the threshold; TensorFlow does not."""
    least = np.nextafter(np.float32(options.nms_score_threshold), np.float32(-np.inf))
    # TensorFlow's kernels take a subnormal number for zero.
    least = least if options.nms_score_threshold else -np.finfo(np.float32).tiny
    overlap = float(options.nms_iou_threshold)
    kept = w.op("NonMaxSuppressionV4", boxes, scores, most, overlap, least, gives="int32", pad_to_max_output_size=True)
    return kept, kept.port(1)


def _by_best_class(w: Writer, boxes: Tensor, scores: Tensor, options: _Options) -> list[Tensor]:
    """One suppression for all classes. Each box that stays has a row for each of its best classes."""
    anchors, count = _suppress(w, boxes, w.op("Max", scores, [1]), options.max_detections, options)
    each = min(options.max_classes_per_detection, options.num_classes)
    best = w.op("TopKV2", _take(w, scores, anchors), each)
    filled = w.op("ExpandDims", w.cast(_filled(w, count, options.max_detections), "float32"), 1)
    corners = w.op("Tile", _take(w, boxes, anchors), [1, each])
    lists = [w.op("Mul", one, filled) for one in (corners, w.cast(best.port(1, "int32"), "float32"), best)]
    spare = options.max_classes_per_detection - each
    margins = (np.array([[0, 0], [0, spare * width]], np.int32) for width in (4, 1, 1))
    return [*(w.op("Pad", one, margin) if spare else one for one, margin in zip(lists, margins, strict=True)), count]


def _by_each_class(w: Writer, boxes: Tensor, scores: Tensor, options: _Options) -> list[Tensor]:
    """A suppression for each class, and then the best of all that stay."""
    most = options.max_detections
    each = min(options.detections_per_class, most)
    columns = w.op("Unpack", scores, num=options.num_classes, axis=1)
    anchors, found, counts = [], [], []
    for column in map(columns.port, range(options.num_classes)):
        kept, count = _suppress(w, boxes, column, each, options)
        anchors.append(kept)
        counts.append(count)
        found.append(w.op("SelectV2", _filled(w, count, each), _take(w, column, kept), np.finfo(np.float32).min))
    spare = max(0, most - each * options.num_classes)
    best = w.op("TopKV2", w.concat([*found, np.full(spare, np.finfo(np.float32).min)], 0), most)
    places = best.port(1, "int32")
    count = w.op("Minimum", w.op("Sum", w.op("Pack", *counts, N=len(counts)), [0]), most)
    filled = w.cast(_filled(w, count, most), "float32")
    corners = _take(w, boxes, _take(w, w.concat([*anchors, [0] * spare], 0), places))
    classes = _take(w, (np.arange(each * options.num_classes + spare) // each).astype(np.float32), places)
    lists = [
        w.op("Mul", corners, w.op("ExpandDims", filled, 1)),
        w.op("Mul", classes, filled),
        w.op("Mul", best, filled),
    ]
    return [*lists, count]


def _post_process(op: Op) -> list[Tensor]:
    """Boxes, classes, scores and their number. Any column before the classes' is the background."""
    w, options, columns = op.w, _Options.read(op.custom_options), op.shape(1)[-1]
    if columns < options.num_classes:
        raise ValueError("the post-process has more classes than scores")
    scores = w.op("Slice", w.op("Reshape", op[1], [-1, columns]), [0, columns - options.num_classes], [-1, -1])
    choose = _by_each_class if options.use_regular_nms else _by_best_class
    *lists, count = choose(w, _corners(op, options), scores, options)
    shapes = ([1, -1, 4], [1, -1], [1, -1], [1])
    return [w.op("Reshape", one, shape) for one, shape in zip([*lists, w.cast(count, "float32")], shapes, strict=True)]


def _suppression(op: Op) -> list[Tensor]:
    is_soft = op.name.endswith("V5")
    operands = op[0], op[1], *map(op.scalar, range(2, 5 + is_soft))
    kept = op.w.op(f"NonMaxSuppression{op.name[-2:]}", *operands, gives="int32", pad_to_max_output_size=True)
    return [kept, kept.port(1, "float32"), kept.port(2)] if is_soft else [kept, kept.port(1)]


RULES: dict[str, Rule] = {
    "NON_MAX_SUPPRESSION_V4": _suppression,
    "NON_MAX_SUPPRESSION_V5": _suppression,
    POST_PROCESS: _post_process,
}
