"""The quantisation stage of an export: tune on the calibration samples, write the graph, judge it on the others."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from export_sdk.bundle import layout
from export_sdk.errors import listed
from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import with_port, without_port_zero
from export_sdk.lowering.links import source_node
from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import numbered_as_in_bundle, skipped, target_mark
from export_sdk.quantize import blame, summary
from export_sdk.quantize.emulation import Emulator
from export_sdk.quantize.encodings import LEVELS, Level
from export_sdk.quantize.feedback import feedback_layers
from export_sdk.quantize.loading import load_network
from export_sdk.quantize.precedent import read_precedent
from export_sdk.quantize.record import QuantizationRecord, mac_share
from export_sdk.quantize.scoring import Budget
from export_sdk.quantize.selection import known_methods
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.split import Split, Splitter, choose_split, given_samples
from export_sdk.quantize.trained import pin_trained_kernels
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.quantize.vendor_route import VendorRoute, vendor_route
from export_sdk.quantize.writer import write_quantized
from export_sdk.records import Change, Finding, Hop, Progress
from export_sdk.runners.worker_errors import WorkerRefusal, WorkerTimeout
from export_sdk.system.scratch import fresh_path

_HOP = "hexagon"
_MOST_JUDGINGS = 3


@dataclass(frozen=True)
class Quantized:
    """A quantised graph, with the manifest's record of it. `hop` is None where there was no emulator.

    `calibration` is None where the model's trained ranges were enough.
    """

    path: Path
    vendor: VendorRoute
    hop: Hop | None
    record: QuantizationRecord
    calibration: Samples | None
    findings: Sequence[Finding]
    changes: Sequence[Change]


def quantize(
    lowered: ir.Model,
    examiner: Examiner,
    config: AccuracyOptions,
    allow_fp16: bool,
    emulator: Emulator | None,
    workspace: Path,
    progress: Progress,
    splitter: Splitter | None = None,
    joins_prelu: bool = False,
) -> Quantized:
    """Raises a WorkerError if the emulator refuses the result or crashes on it."""
    assert config.precision is not None, "the settings are settled"
    started = time.monotonic()
    model, samples = examiner.model, examiner.samples
    network = load_network(lowered, model, given_samples(samples, model, config, splitter))
    if config.precision == "auto":
        network.wide |= feedback_layers(network, model.state)
    lost_grids = pin_trained_kernels(network, model.graph)
    split = choose_split(samples, network, model, config, splitter)
    as_trained = split.source == "trained"
    tuner = Tuner(
        Simulation(network),
        samples if as_trained else split.calibration,
        _budget(examiner, config),
        emulator,
        config.seed,
        started + config.time_limit,
        progress,
    )
    level: Level = "w8a16" if config.precision == "w8a16" else "w8a8"
    notes: list[Finding] = []
    if config.recipe:
        precedent = read_precedent(config.recipe)
        bare = {layer.name: summary.bare_record(layer, model.graph, level) for layer in network.layers}
        levels, notes = precedent.levels(bare, allow_fp16)
        methods = None if as_trained else known_methods(precedent.methods(list(bare.values())))
        planned = tuner.repeating(levels, methods)
    elif as_trained:
        planned = tuner.as_trained(level)
    elif config.precision == "auto":
        planned = tuner.automatic(LEVELS if allow_fp16 else LEVELS[:-1])
    else:
        planned = tuner.uniform(level)
    how_to_search = _how_to_search(config, split)
    for judgings in range(1, _MOST_JUDGINGS + 1):
        tuned = planned if as_trained or config.recipe else tuner.reconstructed(planned)
        path = fresh_path(workspace, layout.QUANTISED_ONNX)
        write_quantized(network, tuned.recipe, tuned.plan, path)
        hop = _judge(tuner, tuned, path, examiner, split, how_to_search) if emulator else None
        may_retry = hop and hop.status == "failed" and judgings < _MOST_JUDGINGS
        if not may_retry or not (higher := tuner.aim_higher(planned)):
            break
        planned = higher

    vendor = vendor_route(tuner, tuned, examiner, split.judged, workspace, joins_prelu)
    layers = summary.layer_records(tuner, tuned, model.graph)
    record: QuantizationRecord = {
        "precision": config.precision,
        "samples": {
            "source": split.source,
            "seed": config.seed,
            "calibration": list(split.calibration.origins),
            "held_out": [] if as_trained or config.recipe else list(tuner.held_out.origins),
            "judged": [samples.origins[index] for index in split.judged],
            "judged_indices": split.judged,
        },
        "methods": tuned.selection.record(),
        "layers": layers,
        "mac_share": mac_share(layers),
        "search": summary.search_record(tuner, tuned),
        "rescaled": [without_port_zero(name) for name in tuned.recipe.gains if without_port_zero(name) in model.types],
        "overrides_sqnr_db": vendor.sqnr_db,
        "seconds": round(time.monotonic() - started, 1),
    }
    findings = [*summary.findings(split, tuner, tuned, lost_grids, how_to_search), *notes, *vendor.findings]
    if judgings > 1:
        message = "The judged samples failed a plan that met the budget in calibration, "
        message += f"so {judgings} plans were judged."
        findings.append(Finding("warning", None, message, "Calibrate on more samples, and confirm on fresh ones."))
    return Quantized(path, vendor, hop, record, split.calibration or None, findings, summary.changes(tuned))


def _budget(examiner: Examiner, config: AccuracyOptions) -> Budget:
    """The hop's marks, under the names of the ONNX graph. A slice keeps its own name."""
    slices = {with_port(name): parts for name, parts in examiner.model.slices.items()}
    outputs = {output.name for output in examiner.model.outputs}
    tasks = {with_port(name) if name in outputs else name: task for name, task in examiner.tasks.items()}
    return Budget(target_mark(config, quantised=True), slices, tasks)


def _how_to_search(config: AccuracyOptions, split: Split) -> str:
    if split.source == "trained":
        return "--precision auto, with several --samples,"
    return "--precision auto, without --recipe," if config.recipe else "--precision auto"


def _judge(tuner: Tuner, tuned: Tuned, graph: Path, examiner: Examiner, split: Split, how: str) -> Hop:
    assert tuner.emulator is not None
    examiner = examiner.subset(split.judged)
    tuner.progress("Judging the quantised graph on the emulator, on samples that calibration did not see")
    try:
        with tuner.emulator.open_as_shipped(graph) as runner:
            hop = examiner.hop(_HOP, runner, tuner.budget.mark, tuner.progress)
    except WorkerTimeout as error:
        return skipped(_HOP, str(error))
    except WorkerRefusal as error:
        raise _named_refusal(error, tuner, tuned, graph) from error
    hop = numbered_as_in_bundle(blame.blame(hop, tuner, tuned, graph, examiner.samples), split.judged)
    if hop.status == "failed" and (names := summary.obstacles(tuned)):
        return replace(hop, reason=f"{hop.reason}; no plan met the budget, and in the way are {listed(names)}")
    if hop.status == "failed" and not tuned.search:
        return replace(hop, reason=f"{hop.reason}; {how} looks for the layers that need more bits")
    return hop


def _named_refusal(error: WorkerRefusal, tuner: Tuner, tuned: Tuned, graph: Path) -> WorkerRefusal:
    assert tuner.emulator is not None
    feed = tuner.calibration[0]
    with blame.layer_search() as search:
        layer = tuner.emulator.faulty_layer(graph, tuner.simulation, tuned.recipe, tuned.plan, feed, search.deadline)
    if layer is None:
        return WorkerRefusal(error.cause, error.fix)
    level = tuner.network.level(layer, tuned.plan)
    cause = f"Qualcomm's backend refuses the layer {source_node(layer.name)!r} ({layer.op}) at {level} on this chip."
    other_level = "" if tuned.search else "Try --precision auto, which avoids that level if the chip has another. "
    return WorkerRefusal(cause, f"{other_level}--input and --output can cut the layer off.")
