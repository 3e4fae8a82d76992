"""Class scores in the form in which they are judged, and the classes that they choose."""

import numpy as np

from export_sdk.records import Task

# 8 bits cannot hold the logarithm of a smaller probability. Where even the best is small, the floor lies under it.
_FLOOR = 0.02
_FLOOR_OF_BEST = 0.25
_TINY = 1e-30


def class_scores(output: np.ndarray) -> np.ndarray | None:
    """The output as [rows, classes], if it is shaped like a classifier's."""
    if output.dtype.kind != "f" or output.ndim == 0 or output.shape[-1] < 2 or output.size == 0:
        return None
    return output.reshape(-1, output.shape[-1]) if all(size == 1 for size in output.shape[1:-1]) else None


def answers(output: np.ndarray, task: Task) -> np.ndarray | None:
    """The class of each row, if the output is a classifier's scores or the classes themselves."""
    if task.kind == "discrete":
        is_column = output.dtype.kind in "biuf" and all(size == 1 for size in output.shape[1:])
        return np.rint(output.reshape(-1).astype(float)) if is_column else None
    scores = class_scores(output)
    return None if scores is None else scores.argmax(1)


def as_rows(values: np.ndarray, task: Task) -> np.ndarray:
    return np.moveaxis(values, task.axis, -1).reshape(-1, values.shape[task.axis]).astype(np.float64)


def centred_scores(values: np.ndarray, reference: np.ndarray, task: Task) -> np.ndarray:
    """[rows, classes] as they were before any softmax, less each row's mean. The reference sets the floor."""
    rows = as_rows(values, task)
    if task.kind == "probabilities":
        floor = np.clip(_FLOOR_OF_BEST * as_rows(reference, task).max(1, keepdims=True), _TINY, _FLOOR)
        rows = np.log(np.maximum(rows, floor))
    return rows - rows.mean(1, keepdims=True)


def leads(scores: np.ndarray) -> np.ndarray:
    """How far each row's best class is ahead of its second."""
    best_two = np.partition(scores, -2, 1)[:, -2:]
    return best_two[:, 1] - best_two[:, 0]
