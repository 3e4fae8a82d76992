"""What each rounding in a network costs at its outputs, measured with every other one switched off."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from export_sdk.quantize.encodings import Level, Plan, Recipe
from export_sdk.quantize.network import Layer
from export_sdk.quantize.scoring import NoiseMeter, decibels
from export_sdk.quantize.simulation import Simulation
from export_sdk.records import Progress


@dataclass(frozen=True, eq=False)
class Harm:
    """The rounding of one layer's output or constants. It is gone once all of `cured_by` run at `cure` or above.

    `noise` is the ratio of noise to signal that it causes in each part of the outputs.
    """

    layer: str
    cured_by: tuple[str, ...]
    cure: Level
    noise: np.ndarray


def measure_harms(
    simulation: Simulation,
    recipe: Recipe,
    plan: Plan,
    meter: NoiseMeter,
    out_of_time: Callable[[], bool],
    progress: Progress,
) -> list[Harm]:
    """The harms of as many layers as there is time for, in running order."""
    network = simulation.network
    harms = []

    def measure(layer: Layer, rounded: list[str], neighbours: list[Layer], cure: Level) -> None:
        noise = meter.noise(simulation.quantized(recipe, plan, rounded)).mean(0)
        harms.append(Harm(layer.name, tuple(other.name for other in (layer, *neighbours)), cure, noise))

    for index, layer in enumerate(network.layers):
        if out_of_time():
            break
        if index % 20 == 0:
            progress(f"Ranking layers by the harm they do: {index} of {len(network.layers)}")
        if layer.constants:
            measure(layer, layer.constants, [], "fp16" if layer.macs else "w8a16")
        for tensor in layer.outputs:
            measure(layer, [tensor], network.readers[tensor], "w8a16")
    return harms


def harm_by_layer(harms: list[Harm]) -> dict[str, float]:
    """The SQNR of the worst part of the outputs if only this layer were quantised."""
    sums: dict[str, np.ndarray] = {}
    for harm in harms:
        sums[harm.layer] = sums.get(harm.layer, 0) + harm.noise
    return {layer: decibels(noise.max()) for layer, noise in sums.items()}
