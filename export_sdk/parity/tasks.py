"""Works out what each output means, from the graph's structure, the types, the labels and the source's values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph
from export_sdk.graph.tensors import static
from export_sdk.parity.accuracy import find_classifier
from export_sdk.parity.detection_layout import detection_tasks
from export_sdk.parity.metrics import problem, sliced
from export_sdk.parity.scores import as_rows, centred_scores, class_scores, leads
from export_sdk.parity.structure import Structure, is_read_as_scores
from export_sdk.records import Arrays, Endpoint, Task

Run = Callable[[Arrays, Sequence[str]], Arrays]

_OBSERVED_SAMPLES = 64
_OBSERVED_BYTES = 32 * 2**20
_RESIDUAL_SAMPLES = 16
# Two classes are nearly tied within this share of the best class's usual lead.
_NEAR_TIE = 0.25
# Rounded values with more levels than this measure something, as the pixels of a picture do.
_FEW_LEVELS = 16
_PICTURE_SIZE = 192
_PICTURE_TYPES = ("uint8", "int8", "uint16", "int16")


def find_tasks(
    model: InferenceGraph, samples: Samples, expected: Samples, run: Run, source: Graph | None = None
) -> dict[str, Task]:
    """A task for each output, and for each slice that is discrete. Refuses labels that prove nothing.

    `run` runs `model`, and takes inner tensors in its feed. `source` is the whole graph that it was cut from.
    """
    structure, names = Structure(model), [output.name for output in model.outputs]
    chosen = _evenly(len(expected), _affordable(expected[0]))
    observed = list(expected.subset(chosen))
    tasks = _detections(model, structure, observed)
    for name in names:
        values = [one[name] for one in observed if one[name].size and not problem(one[name], one[name])]
        if name in tasks or not values or values[0].dtype.kind not in "biuf":
            tasks.setdefault(name, Task())
            continue
        is_logits = is_read_as_scores(model.graph, name) or bool(source and is_read_as_scores(source, name))
        task = _discrete(structure, name, values)
        task = task or (None if name in model.slices else _scores(structure, name, values, is_logits))
        task = task or _residual(model, structure.added_branches(name), name, samples, run)
        tasks[name] = task or Task()
        for part in model.slices.get(name, ()):
            if part.name not in names and structure.is_decided(part.name):
                tasks[part.name] = _as_discrete([sliced(value, part) for value in values])
    if samples.labels is not None:
        name = find_classifier(tasks, expected, samples.labels)
        if tasks[name].kind not in ("discrete", "scores", "probabilities"):
            tasks[name] = _with_spread(Task("scores"), [one[name] for one in observed])
        tasks[name] = replace(tasks[name], labelled=True)
    return tasks


def tasks_fit(tasks: Mapping[str, Task], outputs: Sequence[Endpoint]) -> bool:
    """Whether stored tasks can be applied to these outputs: a manifest may have been edited."""
    shapes = {output.name: output.shape for output in outputs}

    def fits(name: str, task: Task) -> bool:
        shape = shapes.get(name, ())
        if task.kind in ("linear", "scores", "probabilities"):
            return -len(shape) <= task.axis < len(shape) and task.detections is None
        if (part := task.detections) is None:
            return True
        columns = [*part.classes, part.score or 0, 0 if part.box is None else part.box + 3]
        row = static(shape[part.axis + 1 :])
        return name in shapes and (row is None or max(columns) < max(math.prod(row), 1))

    return all(fits(name, task) for name, task in tasks.items())


def _affordable(outputs: Arrays) -> int:
    size = sum(values.nbytes for values in outputs.values())
    return int(np.clip(_OBSERVED_BYTES // max(size, 1), 2, _OBSERVED_SAMPLES))


def _evenly(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _detections(model: InferenceGraph, structure: Structure, seen: Sequence[Arrays]) -> dict[str, Task]:
    lists: dict[str, list[Endpoint]] = {}
    for output in model.outputs:
        if suppressions := structure.suppressions(output.name):
            lists.setdefault(suppressions[-1].name, []).append(output)
    tasks: dict[str, Task] = {}
    for suppression, members in lists.items():
        tasks |= detection_tasks(model.graph, model.graph[suppression], members, seen)
    return tasks


def _discrete(structure: Structure, name: str, values: Sequence[np.ndarray]) -> Task | None:
    first = values[0]
    if structure.is_decided(name):
        return _as_discrete(values)
    if not structure.is_rounded(name):
        return None if first.dtype.kind == "f" else _as_discrete(values)
    is_picture = first.dtype.name in _PICTURE_TYPES and first.size >= _PICTURE_SIZE
    measures = (is_picture or first.dtype.kind == "f") and len(_levels(values)) > _FEW_LEVELS
    return None if measures else _as_discrete(values)


def _levels(values: Sequence[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.unique(value) for value in values])).astype(np.float64)


def _as_discrete(values: Sequence[np.ndarray]) -> Task:
    """A target that gives floats rounds them, so a value counts as the level that it is clearly nearest to."""
    steps = np.diff(_levels(values))
    # A few values may skip levels, which then count as whole numbers.
    shows_levels = steps.size and values[0].size >= _PICTURE_SIZE
    return Task("discrete", near=0.45 * float(steps.min() if shows_levels else steps.min(initial=1)))


def _scores(structure: Structure, name: str, values: Sequence[np.ndarray], is_logits: bool) -> Task | None:
    first = values[0]
    if first.dtype.kind != "f" or not first.ndim:
        return None
    if structure.may_be_softmax(name):
        for axis in reversed(range(first.ndim)):
            if first.shape[axis] > 1 and all(_sums_to_one(value, axis) for value in values):
                return _with_spread(Task("probabilities", axis), values)
    if first.shape[-1] > 1 and (is_logits or structure.last_op(name) == "LogSoftmax"):
        return _with_spread(Task("scores"), values)
    if class_scores(first) is not None and structure.ends_in_linear_layer(name):
        task = _with_spread(Task("linear"), values)
        # Values that rise and fall together, as a forecast's do, are not there to be compared with each other.
        level = np.concatenate([as_rows(value, task).mean(1) for value in values])
        return task if level.std() <= 2 * task.spread else None
    return None


def _sums_to_one(values: np.ndarray, axis: int) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(axis, np.float64), 1, atol=0.02))


def _with_spread(task: Task, values: Sequence[np.ndarray]) -> Task:
    powers, usual_leads = [], []
    for value in values:
        if not problem(value, value):
            scores = centred_scores(value, value, task)
            powers.append(np.mean(np.square(scores)))
            usual_leads.append(np.median(leads(scores)))
    if not powers:
        return task
    return replace(task, spread=float(np.sqrt(np.median(powers))), near=_NEAR_TIE * float(np.median(usual_leads)))


def _residual(model: InferenceGraph, branches: Sequence[str], name: str, samples: Samples, run: Run) -> Task | None:
    """What the model adds is what the output loses when its branches give zeros."""
    types = [model.types.get(branch) for branch in branches]
    zeros = {
        branch: np.zeros(shape, kind.dtype)
        for branch, kind in zip(branches, types, strict=True)
        if kind and (shape := static(kind.shape)) is not None
    }
    if not zeros or len(zeros) < len(branches):
        return None
    powers = []
    for feed in samples.subset(_evenly(len(samples), _RESIDUAL_SAMPLES)):
        whole, bare = run(feed, [name])[name], run(feed | zeros, [name])[name]
        if not problem(whole, bare):
            powers.append(np.mean(np.square(whole.astype(np.float64) - bare)))
    spread = float(np.sqrt(np.mean(powers))) if powers else 0.0
    return Task("residual", spread=spread) if spread else None
