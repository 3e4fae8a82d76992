"""Runs quantised graphs on the emulator, and finds a layer that it refuses or computes unlike the simulation."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from export_sdk.graph.ir import reachable
from export_sdk.quantize.encodings import Encoding, Plan, Recipe
from export_sdk.quantize.network import Layer
from export_sdk.quantize.scoring import sqnr
from export_sdk.quantize.search import FAULT_DB
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.stretches import run_from
from export_sdk.quantize.writer import write_probe
from export_sdk.records import Arrays
from export_sdk.runners.base import Runner
from export_sdk.runners.worker_errors import WorkerError, WorkerRefusal
from export_sdk.system.scratch import scratch_folder

# No tensor in fp16 is much more exact than this, whatever the simulation says.
_EXACT_DB = 45.0
# A value on the edge between two steps may round either way.
_STEPS_APART = 1.0


@dataclass(frozen=True)
class Emulator:
    """The chip's emulator. `open` takes a graph and a time limit; its errors are the kinds of WorkerError.

    `open_as_shipped` compiles the whole graph into the files that a device loads, and runs those.
    """

    open: Callable[[Path, float], Runner]
    timeout: float
    open_as_shipped: Callable[[Path], Runner]

    def runner(self, graph: Path, deadline: float = math.inf) -> Runner:
        return self.open(graph, max(0, min(self.timeout, deadline - time.monotonic())))

    def faulty_layer(
        self, graph: Path, simulation: Simulation, recipe: Recipe, plan: Plan, feed: Arrays, deadline: float
    ) -> Layer | None:
        """A layer that goes wrong although all before it are right, found by cutting the graph in halves.

        Noise from before it can look like its fault, so it is named only if it also errs on the inputs that it got.
        """
        network = simulation.network
        exact, rounded = simulation.exact(recipe.floats), simulation.quantized(recipe, plan)
        with scratch_folder() as folder, self.runner(folder / "probe.onnx", deadline) as runner:
            names = write_probe(network, graph, folder / "probe.onnx")

            def is_faulty(layer: Layer) -> bool:
                tensors = network.results(layer)
                try:
                    emulated = runner.run(feed, [names[name] for name in tensors]).values()
                except WorkerRefusal:
                    return True
                wanted, simulated = (simulation.run(settings, feed, tensors) for settings in (exact, rounded))
                # These turn a small difference in their input into a large one.
                slack = FAULT_DB * (4 if layer.op == "Softmax" or not layer.outputs else 1)
                return any(
                    sqnr(wanted[name], values) < min(sqnr(wanted[name], simulated[name]), _EXACT_DB) - slack
                    for name, values in zip(tensors, emulated, strict=True)
                )

            def errs_alone(layer: Layer) -> bool:
                sources = [name for tensor in layer.inputs for name in network.results(network.producer[tensor])]
                tensors = list(dict.fromkeys([*sources, *network.results(layer)]))
                try:
                    emulated = dict(zip(tensors, runner.run(feed, [names[n] for n in tensors]).values(), strict=True))
                except WorkerRefusal:
                    return True
                return _differs_from_simulation(simulation, recipe, plan, layer, feed, emulated)

            culprit, suspects = None, list(network.layers)
            try:
                while suspects:
                    layer = suspects[len(suspects) // 2]
                    earlier = reachable([layer], lambda later: map(network.producer.__getitem__, later.inputs))
                    if faulty := is_faulty(layer):
                        culprit = layer
                    suspects = [other for other in suspects if other is not layer and (other in earlier) == faulty]
                return culprit if culprit and errs_alone(culprit) else None
            except WorkerError:
                return None


def _differs_from_simulation(
    simulation: Simulation, recipe: Recipe, plan: Plan, layer: Layer, feed: Arrays, emulated: Arrays
) -> bool:
    """Whether the layer's results are further from those of a simulation on the emulator's inputs than rounding is."""
    network, results = simulation.network, simulation.network.results(layer)

    def grid(tensor: str) -> Encoding | None:
        level, owner = network.level(layer, plan), network.owner.get(tensor)
        return network.encoding(owner, recipe, level) if owner and level != "fp16" else None

    given = simulation.inputs(feed)
    for name in emulated.keys() - set(results):
        given[simulation.as_read(name)] = own.snap(emulated[name]) if (own := grid(name)) else emulated[name]
    settings = simulation.quantized(recipe, plan, [*layer.constants, *layer.outputs])
    simulated = run_from(simulation.model, settings, given, list(map(simulation.as_read, results)))
    for name, values in zip(results, simulated.values(), strict=True):
        coarsest = network.coarsest(network.owner[name], plan) if name in network.owner else "fp16"
        step = 0.0 if coarsest == "fp16" else float(network.encoding(network.owner[name], recipe, coarsest).step)
        is_far = sqnr(values, emulated[name]) < _EXACT_DB - FAULT_DB
        if is_far and not np.sqrt(np.mean(np.square(emulated[name] - values.astype(float)))) <= _STEPS_APART * step:
            return True
    return False
