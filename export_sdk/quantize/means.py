"""Gives each channel of the quantised network the mean that it has in float, by its bias, from the first layer on.

Rounding and clipping shift the means of activations too, and a ReLU turns noise into a shift. Each layer is measured
after those before it were corrected (Finkelstein et al., 2019).
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.lowering.onnx_graph import name_of
from export_sdk.quantize.encodings import Plan, Recipe
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.stretches import run_in_stretches

# The samples run side by side: as many as fit in this much memory with their largest tensor.
_BYTES = 64 * 2**20
_SAMPLES = (8, 48)


def match_means(simulation: Simulation, recipe: Recipe, plan: Plan, samples: Samples) -> Recipe:
    """The recipe with biases for this plan alone."""
    network = simulation.network
    layers = (layer for layer in network.layers if network.is_tunable(layer) and plan[layer.name] != "fp16")
    biases = {name_of(layer.node.outputs[0]): layer.bias for layer in layers if layer.node}
    # The float model gives these only after rounding.
    biases = {name: bias for name, bias in biases.items() if name not in network.trained}
    largest = max(math.prod(network.shapes.get(name, ())) for name in network.producer)
    feeds = list(samples.evenly(int(np.clip(_BYTES // (4 * largest or 1), *_SAMPLES))))

    exact, wanted = simulation.exact(recipe.floats), dict.fromkeys(biases, np.zeros(1))
    for feed in feeds:
        run = simulation.run(exact, feed, list(biases))
        wanted = {name: total + _channel_means([run[name]]) / len(feeds) for name, total in wanted.items()}
    rounded, inputs = dict(recipe.rounded), list(map(simulation.inputs, feeds))
    for name, values in run_in_stretches(simulation.model, simulation.quantized(recipe, plan), inputs, biases):
        shift = np.nan_to_num(_channel_means(values) - wanted[name], posinf=0, neginf=0).astype(np.float32)
        rounded[biases[name]] = rounded[biases[name]] - shift
        for value in values:
            value -= shift.reshape(-1, *[1] * (value.ndim - 2))
    return replace(recipe, rounded=rounded)


def _channel_means(values: Iterable[np.ndarray]) -> np.ndarray:
    return np.mean([value.mean((0, *range(2, value.ndim)), dtype=float) for value in values], 0)
