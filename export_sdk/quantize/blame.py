"""Names the layer behind a failed hop. This looks at a judged sample, so nothing is chosen afterwards."""

import math
from dataclasses import replace
from pathlib import Path

from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import with_port
from export_sdk.lowering.links import source_node
from export_sdk.parity.budget import Search, next_search_seconds
from export_sdk.parity.layers import FAULTY_LAYER, OUT_OF_TIME
from export_sdk.parity.verdict import sqnr_of, worst_output
from export_sdk.quantize.scoring import NoiseMeter, decibels
from export_sdk.quantize.search import FAULT_DB
from export_sdk.quantize.sensitivity import measure_sensitivities, sqnr_by_layer
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.records import MOST_SENSITIVE, Hop

# Less than other searches get, since an export may judge several plans.
_SECONDS = 120.0


def layer_search() -> Search:
    return Search(FAULTY_LAYER, min(_SECONDS, next_search_seconds()))


def blame(hop: Hop, tuner: Tuner, tuned: Tuned, graph: Path, judged: Samples) -> Hop:
    """The hop with its first divergence: a layer that the emulator gets wrong, or one that is too sensitive."""
    if all(output.passed for output in hop.outputs) or tuner.emulator is None:
        return hop
    with layer_search() as search:
        hop = _searched(hop, tuner, tuned, graph, judged, search)
    return hop if search.seconds_left else replace(hop, reason=f"{hop.reason}; {OUT_OF_TIME}")


def _searched(hop: Hop, tuner: Tuner, tuned: Tuned, graph: Path, judged: Samples, search: Search) -> Hop:
    assert tuner.emulator is not None
    worst = worst_output(hop)
    simulation, output = tuner.simulation, with_port(worst.name)
    recipe, plan = tuned.recipe, tuned.plan
    sample = judged.subset([worst.worst_sample])
    meter = NoiseMeter(simulation, recipe.floats, sample, [output], {})
    meter.parts = [(output, worst.slice)]
    simulated = decibels(meter.noise(simulation.quantized(recipe, plan)).item())
    if simulated - sqnr_of(worst) >= FAULT_DB:
        layer = tuner.emulator.faulty_layer(graph, simulation, recipe, plan, sample[0], search.deadline)
        if layer is not None:
            why = f"the emulator computes it badly, where the simulation gives {simulated:.1f} dB"
            return _blamed(hop, layer.name, why)
    meter = meter if worst.slice else tuner.meter(recipe, sample, [output])
    meter.parts = meter.parts[:1]
    measured = measure_sensitivities(meter, recipe, plan, lambda: not search.seconds_left, tuner.progress)
    alone = sqnr_by_layer(measured)
    if not alone:
        return hop
    mark = tuner.budget.mark
    by_accuracy = hop.accuracy is not None and mark.max_accuracy_drop is not None
    has_other_mark = by_accuracy or worst.kind == "discrete" or (worst.kind == "residual" and mark.is_default)
    least_db = -math.inf if has_other_mark or mark.min_sqnr_db is None else mark.min_sqnr_db
    below_mark = [name for name, figure in alone.items() if figure < least_db]
    if below_mark:
        return _blamed(hop, below_mark[0], f"its rounding alone leaves {alone[below_mark[0]]:.1f} dB")
    most = min(alone, key=alone.__getitem__)
    name = source_node(most)
    reason = f"{hop.reason}; the {MOST_SENSITIVE} is {name!r}: its rounding alone leaves {alone[most]:.1f} dB"
    return replace(hop, first_divergence=name, reason=reason)


def _blamed(hop: Hop, layer: str, why: str) -> Hop:
    name = source_node(layer)
    return replace(hop, first_divergence=name, reason=f"{hop.reason}; the first layer that diverges is {name!r}: {why}")
