"""What each rounding in a network costs at its outputs, measured with every other one switched off."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from export_sdk.quantize.encodings import LEVELS, Level, Plan, Recipe
from export_sdk.quantize.network import Layer
from export_sdk.quantize.scoring import NoiseMeter, decibels
from export_sdk.records import Progress
from export_sdk.system.progress import tracked


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """The noise that rounding one layer's output or constants causes, as a ratio to the signal in each output part.

    It is gone once all the `involved` layers run at `clean_level` or above.
    """

    layer: str
    involved: tuple[str, ...]
    clean_level: Level
    noise: np.ndarray

    def is_removed_by(self, plan: Plan) -> bool:
        return all(LEVELS.index(plan[name]) >= LEVELS.index(self.clean_level) for name in self.involved)


def measure_sensitivities(
    meter: NoiseMeter, recipe: Recipe, plan: Plan, out_of_time: Callable[[], bool], progress: Progress
) -> list[Sensitivity]:
    """The sensitivities of as many layers as there is time for, in running order."""
    simulation, network = meter.simulation, meter.simulation.network
    sensitivities = []

    def measure(layer: Layer, rounded: list[str], neighbours: list[Layer], clean_level: Level) -> None:
        noise = meter.noise(simulation.quantized(recipe, plan, rounded)).mean(0)
        involved = tuple(other.name for other in (layer, *neighbours))
        sensitivities.append(Sensitivity(layer.name, involved, clean_level, noise))

    for layer in tracked(network.layers, len(network.layers), "Ranking layers by the harm they do", progress):
        if out_of_time():
            break
        if layer.constants:
            measure(layer, layer.constants, [], "fp16" if layer.macs else "w8a16")
        for tensor in layer.outputs:
            measure(layer, [tensor], network.readers[tensor], "w8a16")
    return sensitivities


def sqnr_by_layer(sensitivities: Iterable[Sensitivity]) -> dict[str, float]:
    """The SQNR of the worst part of the outputs if only this layer were quantised."""
    sums: dict[str, np.ndarray] = {}
    for entry in sensitivities:
        sums[entry.layer] = sums.get(entry.layer, 0) + entry.noise
    return {layer: decibels(noise.max()) for layer, noise in sums.items()}
