"""Works out what each output means, from the graph's structure, the types, the labels and the source's values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from export_sdk.feeds.calls import Run
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph
from export_sdk.graph.tensors import static
from export_sdk.parity.accuracy import find_classifier
from export_sdk.parity.codes import decoded, find_codes, giving_real_values, grid_steps
from export_sdk.parity.detail import Bounds, find_detail
from export_sdk.parity.detection_layout import detection_tasks
from export_sdk.parity.metrics import problem, sliced
from export_sdk.parity.residuals import residual_task, zeros_for
from export_sdk.parity.scores import as_rows, centred_scores, class_scores, leads
from export_sdk.parity.structure import Structure, is_read_as_scores
from export_sdk.parity.variety import FLAT
from export_sdk.records import Arrays, Endpoint, Task

_OBSERVED_SAMPLES = 64
_OBSERVED_BYTES = 32 * 2**20
_RESIDUAL_SAMPLES = 16
# Two classes are nearly tied within this share of the best class's usual lead.
_NEAR_TIE = 0.25
# Rounded values with more levels than this measure something, as the pixels of a picture do.
_FEW_LEVELS = 16
_PICTURE_SIZE = 192
_PICTURE_TYPES = ("uint8", "int8", "uint16", "int16")
# Pixels of -1..1 or 0..255, with some overshoot.
_PIXEL_RANGES = ((-1.5, 1.5), (-32, 288))
_LEAST_STEPS = 8
_NO_OFFSET = 0.9
_ACTIVATION_BOUNDS = {"Sigmoid": (0, 1), "Tanh": (-1, 1), "Softmax": (0, 1)}


def find_tasks(
    model: InferenceGraph, samples: Samples, expected: Samples, run: Run, source: Graph | None = None
) -> dict[str, Task]:
    """A task for each output, and for each slice that needs more than its SQNR. Refuses labels that prove nothing.

    `run` runs `model`, and takes inner tensors in its feed. `source` is the whole graph that it was cut from.
    """
    codes = find_codes(model)
    coded = {name: Task(scale=code.scale, zero_point=code.zero_point) for name, code in codes.items()}
    real = replace(expected, load=lambda index: decoded(expected[index], coded))

    def run_real(feed: Arrays, fetch: Sequence[str]) -> Arrays:
        return decoded(run(feed, fetch), coded)

    tasks = _real_tasks(giving_real_values(model, codes), samples, real, run_real, source)
    tasks |= {name: replace(tasks[name], scale=step) for name, step in grid_steps(model).items()}
    return tasks | {name: replace(tasks[name], scale=c.scale, zero_point=c.zero_point) for name, c in codes.items()}


def _real_tasks(
    model: InferenceGraph, samples: Samples, expected: Samples, run: Run, source: Graph | None
) -> dict[str, Task]:
    structure, names = Structure(model), [output.name for output in model.outputs]
    observed = list(expected.evenly(_affordable(expected[0])))
    few = samples.evenly(_RESIDUAL_SAMPLES)
    tasks = _detections(model, structure, observed)
    for name in names:
        values = [one[name] for one in observed if one[name].size and not problem(one[name], one[name])]
        if name in tasks or not values or values[0].dtype.kind not in "biuf":
            tasks.setdefault(name, Task())
            continue
        if name in model.state.values():
            tasks[name] = _series(values) if values[0].dtype.kind == "f" else _as_discrete(values)
            continue
        is_logits = is_read_as_scores(model.graph, name) or bool(source and is_read_as_scores(source, name))
        task = _discrete(structure, name, values)
        task = task or (None if name in model.slices else _scores(structure, name, values, is_logits))
        task = task or residual_task(model, structure, name, few, run)
        task = task or (None if name in model.slices else _linear(structure, name, values))
        if model.state and (task is None or _has_no_offset(task, values)):
            task = _series(values)
        task = task or Task()
        bounds = _bounds(model, structure, name, samples[0], run)
        # Unless one activation bounds them all, slices have their own detail.
        is_parted = name in model.slices and not bounds
        if task.kind in ("values", "series", "linear", "residual") and not is_parted:
            task = replace(task, detail=find_detail(values, bounds, samples.random))
        tasks[name] = task
        for part in model.slices.get(name, ()):
            if part.name in names:
                continue
            own = [sliced(value, part) for value in values]
            if structure.is_decided(part.name):
                tasks[part.name] = _as_discrete(own)
            elif is_parted and task.kind in ("values", "series"):
                detail = find_detail(own, _bounds(model, structure, part.name, samples[0], run), samples.random)
                tasks |= {part.name: Task(detail=detail)} if detail else {}
    if samples.labels is not None:
        name = find_classifier(tasks, expected, samples.labels, samples.assumed)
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


def _series(values: Sequence[np.ndarray]) -> Task:
    """By the median call, so that a few loud ones do not excuse the rest."""
    return Task("series", spread=float(np.sqrt(np.median([np.mean(np.square(one, dtype=float)) for one in values]))))


def _has_no_offset(task: Task, values: Sequence[np.ndarray]) -> bool:
    """As in a frame of sound. Centring then shows nothing that the plain SQNR hides."""
    return task.kind == "linear" and task.spread >= _NO_OFFSET * _series(values).spread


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
    return None


def _linear(structure: Structure, name: str, values: Sequence[np.ndarray]) -> Task | None:
    """What may be scores, though nothing proves it. An offset that varies, as a state's value does, is no disproof."""
    first = values[0]
    if first.dtype.kind != "f" or not first.ndim or first.shape[-1] < 2:
        return None
    is_row = class_scores(first) is not None and structure.ends_in_linear_layer(name)
    if not (is_row or structure.compares_channels(name)):
        return None
    task = _with_spread(Task("linear"), values)
    rows = np.concatenate([as_rows(value, task) for value in values if value.shape[-1] == first.shape[-1]])
    are_copies = task.spread <= FLAT * np.abs(rows).max()
    return None if are_copies or _is_series(rows, task.spread) or _is_picture(values, task.spread) else task


def _is_series(rows: np.ndarray, spread: float) -> bool:
    """A forecast's steps rise and fall together, and neighbours are alike, which classes are not."""
    is_smooth = np.mean(np.square(np.diff(rows))) < rows.var(1).mean() / 2
    return bool(rows.shape[1] >= _LEAST_STEPS and is_smooth and rows.mean(1).std() > 2 * spread)


def _is_picture(values: Sequence[np.ndarray], spread: float) -> bool:
    """Three channels in the range of pixels, whose brightness varies about as much as their colour, or more."""
    if values[0].ndim < 3 or values[0].shape[-1] != 3 or values[0].size < _PICTURE_SIZE:
        return False
    levels = np.concatenate([value.mean(-1).ravel() for value in values])
    least, most = min(value.min() for value in values), max(value.max() for value in values)
    fills_range = any(low <= least and most <= high and most - least > (high - low) / 16 for low, high in _PIXEL_RANGES)
    return fills_range and bool(levels.std() > spread / 2)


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


def _bounds(model: InferenceGraph, structure: Structure, name: str, feed: Arrays, run: Run) -> Bounds | None:
    node = structure.last_activation(name)
    zeros = zeros_for(model, [node.name])
    if node.op not in _ACTIVATION_BOUNDS or not zeros:
        return None
    low, high = (run(feed | {node.name: zeros[node.name] + end}, [name])[name] for end in _ACTIVATION_BOUNDS[node.op])
    return None if problem(low, high) else Bounds(low, high, decides=node.op == "Sigmoid")
