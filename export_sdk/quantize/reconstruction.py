"""Fits each layer in turn to give its float result from the inputs that the quantised layers before it really give.

Its bias takes out the shift that rounding, clipping and a ReLU leave in the means (Finkelstein et al., 2019). Its
weights, by least squares, lean on the inputs that have come through with the least noise.
"""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from export_sdk.feeds.samples import Samples
from export_sdk.lowering.onnx_graph import name_of
from export_sdk.quantize.encodings import Encoding, Plan, Recipe
from export_sdk.quantize.network import Layer
from export_sdk.quantize.rounding import InputMoments
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.stretches import run_in_stretches

BIASES, WEIGHTS = "biases", "weights"
# The samples run side by side: as many as fit in this much memory with their largest tensor.
_BYTES = 64 * 2**20
_SAMPLES = (8, 64)
# The pull towards the trained weights, as a share of the inputs' variance. Less of it fits the samples' own noise.
_RIDGE = 0.3
_RIDGE_PER_MISSING_ROW = 10.0


def reconstruct(simulation: Simulation, recipe: Recipe, plan: Plan, samples: Samples, what: str) -> Recipe:
    """The recipe for this plan alone. `what` is fitted: the BIASES, or the WEIGHTS too."""
    rounded, grids = dict(recipe.rounded), dict(recipe.grids)
    fitted: dict[str, np.ndarray] = {}
    noisy = ChainMap(fitted, simulation.quantized(recipe, plan))
    for layer, pairs in _inputs_in_turn(simulation, simulation.exact(recipe.floats), noisy, plan, samples):
        assert layer.node is not None
        trained = recipe.floats[layer.kernel]
        moments = _NoisyMoments(layer.node, trained.shape, with_products=what == WEIGHTS)
        for exact, seen in pairs:
            moments.add_pair(exact, seen)
        if what == WEIGHTS:
            kernel = moments.refitted(trained)
            grids[layer.kernel] = Encoding.per_channel(kernel, layer.channel_axis)
            fitted[layer.kernel] = rounded[layer.kernel] = moments.round(kernel, grids[layer.kernel])
        shift = moments.mean_shift(rounded[layer.kernel] - trained) - moments.lost_mean(trained)
        fitted[layer.bias] = rounded[layer.bias] = recipe.floats[layer.bias] - shift
    return replace(recipe, rounded=rounded, grids=grids)


def _inputs_in_turn(
    simulation: Simulation,
    exact: Mapping[str, np.ndarray],
    noisy: Mapping[str, np.ndarray],
    plan: Plan,
    samples: Samples,
) -> Iterator[tuple[Layer, list[tuple[np.ndarray, np.ndarray]]]]:
    """Each layer that may be fitted, before it runs, with its input under both settings for every sample."""
    network = simulation.network
    readers: dict[str, list[Layer]] = defaultdict(list)
    for layer in network.layers:
        if layer.node and network.is_tunable(layer) and plan[layer.name] != "fp16":
            readers[simulation.as_read(name_of(layer.node.inputs[0]))].append(layer)
    largest = max(math.prod(network.shapes.get(name, ())) for name in network.producer)
    feeds = list(map(simulation.inputs, samples.evenly(int(np.clip(_BYTES // (4 * largest or 1), *_SAMPLES)))))
    for name, (wanted, seen) in run_in_stretches(simulation.model, (exact, noisy), feeds, readers):
        for layer in readers[name]:
            yield layer, list(zip(wanted, seen, strict=True))


class _NoisyMoments(InputMoments):
    """Those of a layer's noisy inputs, and how they correlate with what the exact inputs have more."""

    def __init__(self, node: ir.Node, kernel_shape: tuple[int, ...], with_products: bool) -> None:
        super().__init__(node, kernel_shape)
        self._with_products = with_products
        self._lost_products = np.zeros_like(self._products)
        self._lost_sums = np.zeros_like(self._sums)

    def add_pair(self, exact: np.ndarray, seen: np.ndarray) -> None:
        rows = self._rows_of(seen)
        lost = self._rows_of(exact) - rows
        self._lost_sums += lost.sum(1)
        self._sums += rows.sum(1)
        self._rows += rows.shape[1]
        if self._with_products:
            blocks = self._split(rows)
            self._products += blocks.transpose(0, 2, 1) @ blocks
            self._lost_products += blocks.transpose(0, 2, 1) @ self._split(lost)

    def lost_mean(self, kernel: np.ndarray) -> np.ndarray:
        """By how much the noise in the inputs lowers the mean of each output channel."""
        return self._applied(kernel, self._lost_sums / self._rows)

    def refitted(self, kernel: np.ndarray) -> np.ndarray:
        """Means are left to the bias."""
        means, lost_means = (self._split(sums[:, None] / self._rows) for sums in (self._sums, self._lost_sums))
        covariance = self._products / self._rows - means.transpose(0, 2, 1) * means
        with_lost = self._lost_products / self._rows - means.transpose(0, 2, 1) * lost_means
        size = covariance.shape[1]
        variance = np.einsum("bii->b", covariance) / size
        # What single precision leaves of a constant input's variance is no signal.
        floor = 1e-5 * np.einsum("bii->b", self._products) / size / self._rows + np.finfo(np.float32).tiny
        ridge = (_RIDGE + _RIDGE_PER_MISSING_ROW * size / self._rows) * np.maximum(variance, 0) + floor
        weights = self._split(kernel.reshape(self._groups, -1, self._width)).transpose(0, 2, 1)
        change = np.linalg.solve(covariance + ridge[:, None, None] * np.eye(size), with_lost @ weights)
        return kernel + self._joined(change, kernel.shape).astype(np.float32)
