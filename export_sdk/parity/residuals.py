"""Finds outputs that are their input with a correction, and measures that correction."""

from collections.abc import Sequence

import numpy as np

from export_sdk.feeds.calls import Run
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.tensors import static
from export_sdk.parity.metrics import problem
from export_sdk.parity.structure import Structure
from export_sdk.records import Arrays, Task

_TRIAL_SAMPLES = 4
_MOST_TRIALS = 32
# A correction has at most this share of the output's variance.
_SMALL = 0.25
# The input may pass a change of colours and a resampling, or their inverses.
_FIXED_LAYERS = 3


def residual_task(model: InferenceGraph, structure: Structure, name: str, samples: Samples, run: Run) -> Task | None:
    """What the model adds is what the output loses when its branches give zeros."""
    branches = _corrections(model, structure, name, samples, run) or structure.added_branches(name)
    zeros = zeros_for(model, branches)
    if not zeros:
        return None
    powers = [_distance(run(feed, [name])[name], run(feed | zeros, [name])[name]) for feed in samples]
    powers = [power for power in powers if np.isfinite(power)]
    spread = float(np.sqrt(np.mean(powers))) if powers else 0.0
    return Task("residual", spread=spread) if spread else None


def zeros_for(model: InferenceGraph, tensors: Sequence[str]) -> Arrays:
    """Nothing, unless all of their shapes are known."""
    zeros = {
        tensor: np.zeros(shape, kind.dtype)
        for tensor in tensors
        if (kind := model.types.get(tensor)) and (shape := static(kind.shape)) is not None
    }
    return zeros if len(zeros) == len(tensors) else {}


def _corrections(model: InferenceGraph, structure: Structure, name: str, samples: Samples, run: Run) -> list[str]:
    """The layers that the output can nearly do without, if what is left only passes the input on.

    The graph does not show which layers are fixed filters, so each is tried, from the output backwards.
    """
    if not structure.has_shortcut(name, _FIXED_LAYERS):
        return []
    feeds = list(samples.subset(range(len(samples))[:: max(len(samples) // _TRIAL_SAMPLES, 1)]))
    wholes = [run(feed, [name])[name] for feed in feeds]
    if any(problem(whole, whole) or not whole.size for whole in wholes):
        return []
    most = _SMALL * np.concatenate([whole.ravel() for whole in wholes]).var(dtype=np.float64)

    def can_do_without(layers: Sequence[str]) -> bool:
        zeros = zeros_for(model, layers)
        bares = (run(feed | zeros, [name])[name] for feed in feeds)
        return bool(zeros) and bool(np.mean(list(map(_distance, wholes, bares))) < most)

    corrections: list[str] = []
    kept: list[str] = []
    layers = structure.last_layers([name])
    for layer in layers:
        if can_do_without([*corrections, layer]):
            corrections.append(layer)
        else:
            kept.append(layer)
            layers += [one for one in structure.last_layers(model.graph[layer].inputs) if one not in layers]
        if len(kept) > _FIXED_LAYERS or len(layers) > _MOST_TRIALS:
            return []
    # A row that layers have mixed is a prediction, and no longer the input.
    is_signal = sum(size > 1 for size in wholes[0].shape) > 1 or wholes[0].ndim > 2
    return corrections if (is_signal or not kept) and structure.only_filters(name, corrections) else []


def _distance(whole: np.ndarray, bare: np.ndarray) -> float:
    return np.inf if problem(whole, bare) else float(np.mean(np.square(whole.astype(np.float64) - bare)))
