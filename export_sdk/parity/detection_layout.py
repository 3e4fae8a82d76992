"""Finds the boxes, scores, classes and counts among the outputs that come from non-maximum suppression."""

from collections.abc import Sequence

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node
from export_sdk.records import Arrays, Detections, Endpoint, Task

# A box, with up to a score, a class and the number of its image beside it.
_ROW_WIDTHS = range(4, 8)
# The place of the score threshold among each op's inputs.
_THRESHOLDS = {"NonMaxSuppressionV3": 4, "NonMaxSuppressionV4": 4, "NonMaxSuppressionV5": 4}
_COMBINED = "CombinedNonMaxSuppression"


def detection_tasks(
    graph: Graph, suppression: Node, outputs: Sequence[Endpoint], observed: Sequence[Arrays]
) -> dict[str, Task]:
    """The tasks of those among these outputs that have a row for each detection, or that count the rows."""
    first, shapes = observed[0], {output.name: output.shape for output in outputs}
    numeric = [name for name in shapes if first[name].dtype.kind in "biuf"]
    wide = [name for name in numeric if first[name].ndim > 1 and first[name].shape[-1] in _ROW_WIDTHS]
    anchor = max(wide or numeric, key=lambda name: (first[name].ndim <= 3, first[name].ndim), default=None)
    if anchor is None or not first[anchor].ndim:
        return {}
    # [1, 5] is one image's five scores, where [None, 5] is a table.
    is_table = anchor in wide and (first[anchor].ndim > 2 or shapes[anchor][:1] != (1,))
    axis = first[anchor].ndim - 1 - is_table
    listed = [
        name
        for name in numeric
        if all(one[name].shape[: axis + 1] == one[anchor].shape[: axis + 1] for one in observed)
    ]
    threshold, limit = _cuts(graph, suppression)
    if rows := next(iter(shapes[anchor][axis:]), None):
        limit = min(limit or rows, rows)
    tasks = {}
    has_box = has_score = False
    for name in sorted(listed, key=lambda name: name != anchor):
        width = int(np.prod(first[name].shape[axis + 1 :]))
        table = np.concatenate([one[name].reshape(-1, max(width, 1)) for one in observed]).astype(np.float64)
        box, score, classes = _columns(table)
        box, score = None if has_box else box, None if has_score else score
        has_box, has_score = has_box or box is not None, has_score or score is not None
        layout = Detections(suppression.name, axis, box, score, classes, threshold, limit)
        tasks[name] = Task("detections", detections=layout)
    for name in numeric:
        is_count = first[name].size == np.prod(first[anchor].shape[:axis]) and first[name].ndim <= 2
        if name not in tasks and is_count and all(_is_whole(one[name]).all() for one in observed):
            tasks[name] = Task("count", detections=Detections(suppression.name, axis))
    return tasks


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.asarray(values == np.rint(values))


def _columns(table: np.ndarray) -> tuple[int | None, int | None, tuple[int, ...]]:
    """The first column of the box, the column of the score, and those of classes or other ids."""
    width = table.shape[1]
    whole = np.asarray(_is_whole(table).all(0))
    if width == 1:
        return (None, None, (0,)) if whole[0] else (None, 0, ())
    if width not in _ROW_WIDTHS:
        return None, None, ()
    # A box's second corner lies beyond its first. Among several such places, whole numbers are rather ids.
    starts = range(width - 3)
    ordered = [np.sum(table[:, start + 2 : start + 4] > table[:, start : start + 2]) for start in starts]
    box = max(starts, key=lambda start: (ordered[start], -whole[start : start + 4].sum()))
    others = [column for column in range(width) if not box <= column < box + 4]
    score = next((column for column in others if not whole[column]), None)
    return box, score, tuple(column for column in others if whole[column])


def _cuts(graph: Graph, suppression: Node) -> tuple[float | None, int | None]:
    """The least score of a detection and their greatest number, where the graph holds them as constants."""

    def number(position: int | None) -> float | None:
        if position is None or position >= len(suppression.inputs):
            return None
        value = graph[graph.origin(suppression.inputs[position], ops.READS)].value
        return float(value.item()) if value is not None and value.size == 1 and np.isfinite(value).all() else None

    threshold, limit = (5, 3) if suppression.op == _COMBINED else (_THRESHOLDS.get(suppression.op), 2)
    most = number(limit)
    return number(threshold), None if most is None or most < 0 else int(most)
