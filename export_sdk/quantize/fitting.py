"""Fits a recipe to samples, by any choice of methods."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.lowering.onnx_graph import name_of
from export_sdk.quantize.encodings import Encoding, Range, Recipe
from export_sdk.quantize.equalization import Equalizer
from export_sdk.quantize.neighbours import implied_ranges
from export_sdk.quantize.network import Layer, Network
from export_sdk.quantize.ranges import FOLDS, Observer, choose_ranges, widened_under_noise
from export_sdk.quantize.rounding import InputMoments
from export_sdk.quantize.saturation import within_use
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.spare_channels import Chain, dead_channels, find_chains, with_copies
from export_sdk.records import Arrays

NONE = "none"
_FEW_VALUES = 256
_FEW_SAMPLES = 12
_UNLIKE = 4


@dataclass(frozen=True)
class Methods:
    """A choice of methods. With none of them, this is per-channel min-max with rounding to nearest.

    A Fitter leaves out `reconstruction`, which depends on the plan.
    """

    equalization: str = NONE
    rounding: str = NONE
    bias_correction: str = NONE
    ranges: str = NONE
    spare_channels: str = NONE
    reconstruction: str = NONE


@dataclass
class _Statistics:
    """The statistics of the samples in the network after the methods that change its float constants."""

    rewrites: tuple[str, str]
    floats: Arrays
    gains: Arrays
    observers: dict[str, Observer]
    moments: dict[Layer, InputMoments]
    counted: bool = False
    kernels: dict[str, Arrays] = field(default_factory=dict)


def uncalibrated_recipe(network: Network) -> Recipe:
    """For a network that its trained ranges cover."""
    layers = [layer for layer in network.layers if layer.kernel]
    floats = network.constants
    grids = {layer.kernel: _kernel_grid(network, layer, floats[layer.kernel]) for layer in layers}
    rounded = {name: grid.snap(floats[name]) for name, grid in grids.items()}
    rounded |= {layer.bias: floats[layer.bias] for layer in layers}
    ranges = implied_ranges(network)
    return Recipe(floats, rounded, grids, ranges, ranges)


def _kernel_grid(network: Network, layer: Layer, kernel: np.ndarray) -> Encoding:
    return network.trained_kernels.get(layer.kernel) or Encoding.per_channel(kernel, layer.channel_axis)


class Fitter:
    """A maker of recipes from samples, which it reads one at a time. It keeps the last equalisation's statistics."""

    def __init__(self, simulation: Simulation, equalizer: Equalizer, samples: Samples) -> None:
        self._simulation = simulation
        self._network = simulation.network
        self._equalizer = equalizer
        self._samples = samples
        self._chains = list(find_chains(self._network))
        self._peaks: Arrays | None = None
        self._last: _Statistics | None = None

    def fit(self, methods: Methods) -> Recipe:
        rewrites = methods.equalization, methods.spare_channels
        if self._last is None or self._last.rewrites != rewrites:
            self._last = None
            self._last = self._observe(*rewrites)
        seen = self._last
        if methods.ranges != NONE and not seen.counted:
            for index, run in enumerate(self._runs(seen.floats, list(seen.observers))):
                for name, observer in seen.observers.items():
                    observer.add_counts(index, run[name])
            seen.counted = True
        rounded, grids = {}, {}
        kernels = seen.kernels.setdefault(methods.rounding, {})
        for layer in filter(lambda layer: layer.kernel, self._network.layers):
            kernel, moments = seen.floats[layer.kernel], seen.moments.get(layer)
            grid = grids[layer.kernel] = _kernel_grid(self._network, layer, kernel)
            if layer.kernel not in kernels:
                with_feedback = moments if methods.rounding != NONE else None
                kernels[layer.kernel] = with_feedback.round(kernel, grid) if with_feedback else grid.snap(kernel)
            rounded[layer.kernel], rounded[layer.bias] = kernels[layer.kernel], seen.floats[layer.bias]
            if moments and methods.bias_correction != NONE:
                rounded[layer.bias] = rounded[layer.bias] - moments.mean_shift(rounded[layer.kernel] - kernel)
        ranges = choose_ranges(self._network, seen.observers, methods.ranges)
        extremes = within_use(self._network, {name: observer.extremes for name, observer in seen.observers.items()})
        recipe = Recipe(seen.floats, rounded, grids, ranges, extremes, seen.gains)
        return recipe if methods.ranges == NONE else replace(recipe, ranges=ranges | self._widened_outputs(recipe))

    @cached_property
    def spares(self) -> dict[Chain, np.ndarray]:
        """The dead channels of each chain that has some."""
        dead = {chain: dead_channels(self._network, chain, self._plain_extremes) for chain in self._chains}
        return {chain: channels for chain, channels in dead.items() if channels.size}

    @cached_property
    def _plain_extremes(self) -> dict[str, Range]:
        observers = {name: Observer(1) for chain in self._chains for name in chain.tensors}
        for run in self._runs(self._network.constants, list(observers)):
            for name, observer in observers.items():
                observer.add_extremes(0, run[name])
        return {name: observer.extremes for name, observer in observers.items()}

    def _widened_outputs(self, recipe: Recipe) -> dict[str, Range]:
        """One clipped value ruins an output of a few, so it gets all the room that the noise before it can hide."""
        network, simulation = self._network, self._simulation
        owners = {network.owner[name] for name in network.outputs if name in network.owner}
        small = sorted(name for name in owners if 0 < math.prod(network.shapes.get(name, [0])) <= _FEW_VALUES)
        if not small:
            return {}
        others = {*network.producer, *recipe.floats}.difference(small)
        sides = simulation.exact(recipe.floats), simulation.quantized(recipe, network.uniform("w8a8"), others)
        runs = [[simulation.run(side, feed, small) for side in sides] for feed in islice(self._samples, _FEW_SAMPLES)]
        noises = {name: np.mean([np.square(ours[name] - exact[name]) for exact, ours in runs], 0) for name in small}
        # Noise in one part of an output hides nothing in a much quieter part.
        powers = {name: float(min(noise.mean(), _UNLIKE * noise.min())) for name, noise in noises.items()}
        return {name: widened_under_noise(recipe.ranges[name], power) for name, power in powers.items()}

    def _observe(self, equalization: str, spare_channels: str) -> _Statistics:
        network = self._network
        floats, gains = network.constants, Arrays()
        if equalization != NONE and self._equalizer.observed:
            self._peaks = self._peaks or self._equalizer.peaks(self._runs(floats, self._equalizer.observed))
            floats, gains = self._equalizer.apply(self._peaks, equalization)
        for chain, dead in self.spares.items() if spare_channels != NONE else ():
            floats = floats | with_copies(floats, chain, dead, self._plain_extremes)
            gains = dict.fromkeys(chain.tensors[1:], np.ones((), np.float32)) | gains
        tunable = {layer: layer.node for layer in network.layers if layer.node and network.is_tunable(layer)}
        moments = {layer: InputMoments(node, floats[layer.kernel].shape) for layer, node in tunable.items()}
        sources = {layer: name_of(node.inputs[0]) for layer, node in tunable.items()}
        observers = {name: Observer(min(FOLDS, len(self._samples))) for name in network.producer}
        fetch = list(dict.fromkeys([*observers, *sources.values()]))
        for index, run in enumerate(self._runs(floats, fetch)):
            for name, observer in observers.items():
                observer.add_extremes(index, run[name])
            for layer, source in sources.items():
                moments[layer].add(run[source])
        return _Statistics((equalization, spare_channels), floats, gains, observers, moments)

    def _runs(self, constants: Arrays, fetch: Sequence[str]) -> Iterator[Arrays]:
        settings = self._simulation.exact(constants)
        return (self._simulation.run(settings, feed, fetch) for feed in self._samples)
