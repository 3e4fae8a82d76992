"""What the manifest says of a quantisation: its record, its findings and its changes."""

from dataclasses import asdict

from export_sdk.errors import listed
from export_sdk.graph.ir import Graph
from export_sdk.lowering.links import source_node
from export_sdk.quantize.encodings import Level
from export_sdk.quantize.fitting import NONE
from export_sdk.quantize.network import Layer
from export_sdk.quantize.record import LayerRecord, SearchRecord
from export_sdk.quantize.saturation import useful_ranges
from export_sdk.quantize.scoring import sqnr
from export_sdk.quantize.sensitivity import sqnr_by_layer
from export_sdk.quantize.split import Split
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.records import Change, Finding

_SAMPLES_FOR_LAYERS = 4
_FEW_SAMPLES = 8
_OBSTACLES = 5
_CHANGES = {
    "equalization": "scaled quiet channels up, and the weights that read them down",
    "rounding": "rounded the weights so that their errors cancel",
    "bias_correction": "corrected the biases for the rounding of the weights",
    "spare_channels": "filled dead channels with copies of those whose rounding costs most",
    "reconstruction": "fitted each layer to the inputs that the quantised layers before it give",
}


def bare_record(layer: Layer, graph: Graph, level: Level) -> LayerRecord:
    """Without measurements."""
    name = source_node(layer.name)
    op = graph[name].op if name in graph else layer.op
    return {"name": name, "op": op, "precision": level, "macs": layer.macs, "sqnr_db": None, "harm_db": None}


def layer_records(tuner: Tuner, tuned: Tuned, graph: Graph) -> list[LayerRecord]:
    """Errors are those of the simulation, on the worst of a few calibration samples."""
    network, simulation = tuner.network, tuner.simulation
    sides = simulation.exact(tuned.recipe.floats), simulation.quantized(tuned.recipe, tuned.plan)
    useful = useful_ranges(network, tuned.recipe.ranges)
    errors: dict[str, list[float]] = {layer.name: [] for layer in network.layers}
    for feed in tuner.checked.subset(range(min(_SAMPLES_FOR_LAYERS, len(tuner.checked)))):
        exact, rounded = (simulation.run(settings, feed, list(network.producer)) for settings in sides)
        for name, layer in network.producer.items():
            errors[layer.name].append(sqnr(exact[name].clip(*useful[name]), rounded[name].clip(*useful[name])))
    alone = sqnr_by_layer(tuned.sensitivities)
    return [
        {
            **bare_record(layer, graph, network.level(layer, tuned.plan)),
            "sqnr_db": round(min(errors[layer.name]), 2) if errors[layer.name] else None,
            "harm_db": round(alone[layer.name], 2) if layer.name in alone else None,
        }
        for layer in network.layers
    ]


def obstacles(tuned: Tuned) -> list[str]:
    """The layers that the emulator cannot run well, then those whose remaining rounding costs the most."""
    if tuned.search is None or tuned.score is None or tuned.score.slack >= 0:
        return []
    remaining = [entry for entry in tuned.sensitivities if not entry.is_removed_by(tuned.plan)]
    left = sqnr_by_layer(remaining or tuned.sensitivities)
    names = [*(layer.name for layer, _ in tuned.search.faults), *sorted(left, key=left.__getitem__)]
    return list(dict.fromkeys(map(source_node, names)))[:_OBSTACLES]


def search_record(tuner: Tuner, tuned: Tuned) -> SearchRecord | None:
    if tuned.search is None or tuned.score is None:
        return None
    steps = list(tuned.search.steps)
    return {"met": tuned.score.slack >= 0, "timed_out": tuner.timed_out, "steps": steps, "obstacles": obstacles(tuned)}


def findings(split: Split, tuner: Tuner, tuned: Tuned, lost_grids: list[str], how_to_search: str) -> list[Finding]:
    found = []
    count = len(split.calibration)
    if split.source == "trained":
        found.append(
            Finding("info", None, "The ranges that the model was trained with cover it: nothing was calibrated.")
        )
    elif split.source == "random":
        message = "The ranges were calibrated on random data, so this DLC may be wrong on real inputs."
        found.append(Finding("warning", None, message, "Give real samples with --samples or --calibration."))
    elif count < _FEW_SAMPLES:
        message = f"Only {count} calibration sample{'s' * (count > 1)}: other inputs may well exceed the ranges."
        found.append(Finding("warning", None, message, "Qualcomm suggests 50 to 100."))
    if split.copies:
        message = f"{split.copies} of the calibration samples are judged ones too, and were left out of calibration."
        found.append(Finding("info", None, message))
    if wide := sorted({source_node(name) for name in tuner.network.for_pixels}):
        message = f"So that the pixels lose nothing, at least 16 bits are used in {listed(wide)}."
        fix = "8 bits do where one scale, and one mean that is a whole pixel, serve all channels."
        found.append(Finding("info", None, message, fix))
    if wide := sorted({source_node(name) for name in tuner.network.for_features}):
        message = f"The input's features differ so much in size that at least 16 bits are used in {listed(wide)}."
        found.append(Finding("info", None, message))
    if tuner.timed_out:
        message = "The time limit ended the trials early, so a better or cheaper result may exist."
        found.append(Finding("warning", None, message, "Raise --time-limit."))
    if lost_grids:
        message = "The HTP cannot hold the trained grid of these weights, so they were rounded again by channel."
        found.append(Finding("warning", lost_grids[0], message, nodes=tuple(lost_grids)))
    for layer, level in tuned.search.faults if tuned.search else ():
        message = f"The emulator refuses this layer's {layer.op} at {level}, or computes it badly."
        found.append(Finding("info", source_node(layer.name), message))
    found += [] if split.source == "trained" else _missed_in_calibration(tuner, tuned, how_to_search)
    if tuned.score is not None and tuned.score.slack < 0:
        names = obstacles(tuned)
        message = f"No plan met the budget on the calibration samples; the best gave {tuned.score.sqnr_db:.1f} dB."
        message += f" In the way: {listed(names)}." if names else ""
        fix = "Lower the budget, give more calibration samples, or train these layers with quantisation."
        found.append(Finding("warning", names[0] if names else None, message, fix, nodes=tuple(names)))
    return found


def _missed_in_calibration(tuner: Tuner, tuned: Tuned, how_to_search: str) -> list[Finding]:
    """With another seed these samples might be judged, so a pass must not hide them."""
    expected, actual = tuner.expected, list(tuner.simulate([tuned.recipe], tuned.plan))
    scores = [tuner.budget.score([wanted], [given]) for wanted, given in zip(expected, actual, strict=True)]
    pairs = zip(scores, tuner.checked.origins, strict=True)
    missed = sorted((score.sqnr_db, origin) for score, origin in pairs if score.slack < 0)
    if not missed:
        return []
    worst_first = listed([origin for _, origin in missed])
    message = f"In simulation, {len(missed)} of {len(scores)} calibration samples would miss the mark if judged alone: "
    message += f"{worst_first}, down to {missed[0][0]:.1f} dB."
    if tuner.budget.score(expected, actual).slack >= 0:
        return [Finding("info", None, f"{message} Together they meet it.")]
    fix = "Judge on more samples" + ("." if tuned.search else f", or let {how_to_search} add bits.")
    return [Finding("warning", None, f"{message} Together they miss it too.", fix)]


def changes(tuned: Tuned) -> list[Change]:
    chosen = asdict(tuned.selection.methods)
    return [
        Change(name, f"In the quantised graph only: {text}.") for name, text in _CHANGES.items() if chosen[name] != NONE
    ]
