"""Keeps each improvement on min-max only if it helps on samples that it was not fitted to."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np

from export_sdk.qualcomm.quantize import equalization, ranges
from export_sdk.qualcomm.quantize.fitting import NONE, Methods
from export_sdk.qualcomm.quantize.network import Network
from export_sdk.qualcomm.quantize.scoring import decibels

# They help each other, so each is tried with the others on. The first choice of each is where the trials start.
_CHOICES = {
    "equalization": (*equalization.STRENGTHS, NONE),
    "rounding": ("error_feedback", NONE),
    "bias_correction": ("mean_shift", NONE),
    "ranges": (*ranges.METHODS, NONE),
}


@dataclass(frozen=True)
class Selection:
    """`gains` are in dB: each method's best choice against leaving it out. One that was not tried has none."""

    methods: Methods
    gains: dict[str, float]

    def record(self) -> list[dict[str, object]]:
        return [
            {"name": name, "choice": choice, "kept": choice != NONE, "gain_db": self.gains.get(name)}
            for name, choice in asdict(self.methods).items()
        ]


def telling_tensors(network: Network) -> list[str]:
    """The outputs, but the scores in place of a last Softmax or ArgMax, whose error on a few samples is mostly luck."""
    makers = {name: node for node in network.graph.nodes for name in node.output}
    tensors = []
    for output in network.outputs:
        chosen = name = output
        while name in makers and (network.owner.get(name) != name or makers[name].op_type == "Softmax"):
            node, name = makers[name], next(iter(makers[name].input), "")
            if node.op_type in ("Softmax", "ArgMax", "ArgMin") and name in network.owner:
                chosen = name
        tensors.append(chosen)
    return list(dict.fromkeys(tensors))


def select_methods(
    held_out_noise: Callable[[Methods], np.ndarray], can_equalize: bool, out_of_time: Callable[[], bool]
) -> Selection:
    """Tries each method's choices in turn. What there is no time to try is left out."""
    scores: dict[Methods, float] = {}

    def score(methods: Methods) -> float:
        if methods not in scores:
            scores[methods] = float(np.mean([decibels(part) for part in held_out_noise(methods).mean(0)]))
        return scores[methods]

    choices = {name: listed for name, listed in _CHOICES.items() if can_equalize or name != "equalization"}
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
    return Selection(best, gains)
