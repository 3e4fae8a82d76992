"""Keeps each improvement on min-max only if it helps on samples that it was not fitted to."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from export_sdk.errors import InputError
from export_sdk.lowering.onnx_graph import name_of, operand
from export_sdk.quantize import equalization, ranges, spare_channels
from export_sdk.quantize.fitting import NONE, Methods
from export_sdk.quantize.network import Network
from export_sdk.quantize.reconstruction import BIASES, WEIGHTS
from export_sdk.quantize.record import MethodRecord
from export_sdk.quantize.scoring import decibels

_MANY_VALUES = 500
# They help each other, so each is tried with the others on. The first choice of each is where the trials start.
_CHOICES = {
    "spare_channels": (spare_channels.COPIES, NONE),
    "equalization": (*equalization.STRENGTHS, NONE),
    "rounding": ("error_feedback", NONE),
    "bias_correction": ("mean_shift", NONE),
    "ranges": (*ranges.METHODS, NONE),
}


@dataclass(frozen=True)
class MethodChoice:
    """The methods that were kept, and for each that was tried the gain in dB of its best choice over none."""

    methods: Methods
    gains: dict[str, float]

    def record(self) -> list[MethodRecord]:
        return [
            {"name": name, "choice": choice, "kept": choice != NONE, "gain_db": self.gains.get(name)}
            for name, choice in asdict(self.methods).items()
        ]


def known_methods(choices: Mapping[str, str]) -> Methods:
    """Those of a manifest. Raises an InputError for one that this release lacks."""
    known = {**_CHOICES, "reconstruction": (BIASES, WEIGHTS, NONE)}
    for name, choice in choices.items():
        if choice not in known.get(name, (NONE,)):
            cause = f"--recipe asks for {choice!r} as {name!r}, which this release does not have."
            raise InputError(cause, "Leave --recipe out to search afresh.")
    return Methods(**{name: choice for name, choice in choices.items() if name in known})


def proxy_tensors(network: Network, samples: int) -> list[str]:
    """The tensors whose error says most about the outputs'.

    The error of a Softmax or an ArgMax is mostly luck, so its scores stand in. So is the error of a few numbers, so
    those get the company of the nearest features that are many.
    """
    tensors = []
    for output in network.outputs:
        chosen = scores_behind(network, output)
        tensors.append(chosen)
        features = network.owner.get(chosen)
        while features and samples * _size(network, features) < _MANY_VALUES and network.producer[features].inputs:
            features = network.producer[features].inputs[0]
        if features and features != network.owner[chosen] and network.producer[features].node:
            tensors.append(features)
    return list(dict.fromkeys(tensors))


def scores_behind(network: Network, output: str) -> str:
    """What a last Softmax or ArgMax reads, or else the output itself."""
    chosen = name = output
    while name and (node := network.values[name].producer()):
        if network.owner.get(name) == name and node.op_type != "Softmax":
            break
        name = name_of(operand(node, 0))
        if node.op_type in ("Softmax", "ArgMax", "ArgMin") and name in network.owner:
            chosen = name
    return chosen


def _size(network: Network, tensor: str) -> int:
    return math.prod(network.shapes.get(tensor, ()))


def overall_db(noise: np.ndarray, counts: np.ndarray) -> float:
    """The mean SQNR of the parts. One with few values counts for less, since its figure is less certain."""
    weights = np.sqrt(np.minimum(counts, _MANY_VALUES))
    return float(np.average([decibels(part) for part in noise.mean(0)], weights=weights))


def select_methods(
    held_out_db: Callable[[Methods], float], idle: Collection[str], out_of_time: Callable[[], bool]
) -> MethodChoice:
    """Tries each method's choices in turn. Left out are the `idle` ones, and what there is no time to try."""
    scores: dict[Methods, float] = {}

    def score(methods: Methods) -> float:
        if methods not in scores:
            scores[methods] = held_out_db(methods)
        return scores[methods]

    choices = {name: listed for name, listed in _CHOICES.items() if name not in idle}
    best = Methods(**{name: listed[0] for name, listed in choices.items()})
    gains: dict[str, float] = {}
    for name, listed in choices.items():
        without = replace(best, **{name: NONE})
        if out_of_time():
            best = without
            continue
        score(best)
        baseline = score(without)
        rivals = [replace(best, **{name: choice}) for choice in listed[:-1]]
        rival = max((rival for rival in rivals if rival in scores or not out_of_time()), key=score)
        gains[name] = round(score(rival) - baseline, 2)
        best = rival if gains[name] > 0 else without
    return MethodChoice(best, gains)
