"""Names the layer behind a failed hop. This looks at a judged sample, so nothing is chosen afterwards."""

import time
from dataclasses import replace
from pathlib import Path

from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import with_port
from export_sdk.lowering.links import source_node
from export_sdk.parity.metrics import MAX_DB
from export_sdk.quantize.harm import harm_by_layer, measure_harms
from export_sdk.quantize.scoring import NoiseMeter, decibels
from export_sdk.quantize.search import FAULT_DB
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.records import Hop, OutputParity

SECONDS = 120.0


def blame(hop: Hop, tuner: Tuner, tuned: Tuned, graph: Path, judged: Samples) -> Hop:
    """The hop with its first divergence: a layer that the emulator gets wrong, or one whose rounding does the harm."""
    failed = [output for output in hop.outputs if not output.passed]
    if not failed or tuner.emulator is None:
        return hop
    worst = min(failed, key=_figure)
    deadline = time.monotonic() + SECONDS
    simulation, output = tuner.simulation, with_port(worst.name)
    sample = judged.subset([worst.worst_sample])
    meter = NoiseMeter(simulation, tuned.recipe.floats, sample, [output], {})
    meter.parts = [(output, worst.slice)]
    simulated = decibels(meter.noise(simulation.quantized(tuned.recipe, tuned.plan)).item())
    if simulated - _figure(worst) >= FAULT_DB and (
        layer := tuner.emulator.faulty_layer(graph, simulation, tuned.recipe, tuned.plan, sample[0], deadline)
    ):
        return _blamed(
            hop, layer.name, f"the emulator computes it badly, where the simulation gives {simulated:.1f} dB"
        )
    harms = measure_harms(
        simulation, tuned.recipe, tuned.plan, meter, lambda: time.monotonic() > deadline, tuner.progress
    )
    alone = harm_by_layer(harms)
    if not alone:
        return hop
    mark = (
        tuner.budget.mark.min_sqnr_db if hop.accuracy is None or tuner.budget.mark.max_accuracy_drop is None else None
    )
    name = next((name for name in alone if mark is not None and alone[name] < mark), min(alone, key=alone.__getitem__))
    return _blamed(hop, name, f"its rounding alone leaves {alone[name]:.1f} dB")


def _figure(output: OutputParity) -> float:
    return -MAX_DB if output.sqnr_db is None else output.sqnr_db


def _blamed(hop: Hop, layer: str, why: str) -> Hop:
    name = source_node(layer)
    return replace(hop, first_divergence=name, reason=f"{hop.reason}; the first layer that diverges is {name!r}: {why}")
