"""The quantisation stage of an export: tune on the calibration samples, write the graph, judge it on the others."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import with_port, without_port_zero
from export_sdk.lowering.links import source_node
from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import describe, skipped, target_mark
from export_sdk.quantize import blame, summary
from export_sdk.quantize.emulation import Emulator
from export_sdk.quantize.encodings import LEVELS
from export_sdk.quantize.fitting import Methods
from export_sdk.quantize.network import Network
from export_sdk.quantize.normalize import normalize
from export_sdk.quantize.overrides import build_overrides
from export_sdk.quantize.pixels import absorb_preprocessing
from export_sdk.quantize.record import QuantizationRecord
from export_sdk.quantize.scoring import Budget
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.split import Split, split_samples
from export_sdk.quantize.trained import pin_trained_kernels
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.quantize.writer import write_quantized
from export_sdk.records import Change, Finding, Hop, Progress
from export_sdk.runners.worker_errors import WorkerRefusal, WorkerTimeout
from export_sdk.system.scratch import fresh_path

_HOP = "hexagon"
_MOST_JUDGINGS = 3


@dataclass(frozen=True)
class Quantized:
    """A quantised graph, with the manifest's record of it. `hop` is None where there was no emulator."""

    path: Path
    overrides: dict[str, Any]
    hop: Hop | None
    record: QuantizationRecord
    calibration: Samples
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
) -> Quantized:
    """Raises a WorkerError if the emulator refuses the result or crashes on it."""
    assert config.precision is not None, "the settings are settled"
    started = time.monotonic()
    model, samples = examiner.model, examiner.samples
    split = split_samples(samples, model, config)
    network = _load_network(lowered, [with_port(endpoint.name) for endpoint in model.inputs if endpoint.folded])
    lost_grids = pin_trained_kernels(network, model.graph)
    tuner = Tuner(
        Simulation(network),
        split.calibration,
        _budget(examiner, config),
        emulator,
        config.seed,
        started + config.time_limit,
        progress,
    )
    if config.precision == "auto":
        tuned = tuner.automatic(LEVELS if allow_fp16 else LEVELS[:-1])
    else:
        tuned = tuner.uniform("w8a16" if config.precision == "w8a16" else "w8a8")
    for judgings in range(1, _MOST_JUDGINGS + 1):
        path = fresh_path(workspace, layout.QUANTISED_ONNX)
        write_quantized(network, tuned.recipe, tuned.plan, path)
        hop = _judge(tuner, tuned, path, examiner, split) if emulator else None
        may_retry = hop and hop.status == "failed" and judgings < _MOST_JUDGINGS
        if not may_retry or not (higher := tuner.aim_higher(tuned)):
            break
        tuned = higher

    overrides, vendor_sqnr, vendor_findings = _overrides(tuner, tuned, model)
    layers = summary.layer_records(tuner, tuned, model.graph)
    record: QuantizationRecord = {
        "precision": config.precision,
        "samples": {
            "source": split.source,
            "seed": config.seed,
            "calibration": list(split.calibration.origins),
            "held_out": list(tuner.held_out.origins),
            "judged": [samples.origins[index] for index in split.judged],
            "judged_indices": split.judged,
        },
        "methods": tuned.selection.record(),
        "layers": layers,
        "mac_share": summary.mac_share(layers),
        "search": summary.search_record(tuner, tuned),
        "rescaled": [without_port_zero(name) for name in tuned.recipe.gains if without_port_zero(name) in model.types],
        "overrides_sqnr_db": round(vendor_sqnr, 2),
        "seconds": round(time.monotonic() - started, 1),
    }
    findings = [*summary.findings(split, tuner, tuned, lost_grids), *vendor_findings]
    if judgings > 1:
        message = "The judged samples failed a plan that met the budget in calibration, "
        message += f"so {judgings} plans were judged."
        findings.append(Finding("warning", None, message, "Calibrate on more samples, and confirm on fresh ones."))
    return Quantized(path, overrides, hop, record, split.calibration, findings, summary.changes(tuned))


def _budget(examiner: Examiner, config: AccuracyOptions) -> Budget:
    """The hop's marks, under the names of the ONNX graph. A slice keeps its own name."""
    slices = {with_port(name): parts for name, parts in examiner.model.slices.items()}
    outputs = {output.name for output in examiner.model.outputs}
    tasks = {with_port(name) if name in outputs else name: task for name, task in examiner.tasks.items()}
    return Budget(target_mark(config, quantised=True), slices, tasks)


def _load_network(lowered: ir.Model, pixel_inputs: Sequence[str]) -> Network:
    lowered = lowered.clone()
    pixels = absorb_preprocessing(lowered.graph, pixel_inputs)
    network = Network(normalize(lowered), pixels)
    others = {str(value.dtype) for value in network.constants.values() if value.dtype.kind == "f"} - {"float32"}
    if others or not network.layers:
        cause = f"computes in {', '.join(sorted(others))}" if others else "has no float32 tensor"
        raise InputError(f"Only float32 can be quantised, and this model {cause}.", "Use --precision float.")
    return network


def _judge(tuner: Tuner, tuned: Tuned, graph: Path, examiner: Examiner, split: Split) -> Hop:
    assert tuner.emulator is not None
    judged = examiner.samples.subset(split.judged)
    examiner = replace(examiner, samples=judged, expected=examiner.expected.subset(split.judged))
    tuner.progress(f"Judging the quantised graph on the emulator, with {len(judged)} other samples")
    try:
        with tuner.emulator.open_as_shipped(graph) as runner:
            hop = examiner.hop(_HOP, runner, tuner.budget.mark)
    except WorkerTimeout as error:
        return skipped(_HOP, str(error))
    except WorkerRefusal as error:
        raise _named_refusal(error, tuner, tuned, graph) from error
    hop = _numbered_as_in_bundle(blame.blame(hop, tuner, tuned, graph, judged), split.judged)
    if hop.status == "failed" and (names := summary.obstacles(tuned)):
        return replace(hop, reason=f"{hop.reason}; no plan met the budget, and in the way are {listed(names)}")
    if hop.status == "failed" and not tuned.search:
        return replace(hop, reason=f"{hop.reason}; --precision auto looks for the layers that need more bits")
    return hop


def _named_refusal(error: WorkerRefusal, tuner: Tuner, tuned: Tuned, graph: Path) -> WorkerRefusal:
    assert tuner.emulator is not None
    deadline = time.monotonic() + blame.SECONDS
    feed = tuner.calibration[0]
    layer = tuner.emulator.faulty_layer(graph, tuner.simulation, tuned.recipe, tuned.plan, feed, deadline)
    if layer is None:
        return WorkerRefusal(error.cause, error.fix)
    level = tuner.network.level(layer, tuned.plan)
    cause = f"Qualcomm's backend refuses the layer {source_node(layer.name)!r} ({layer.op}) at {level} on this chip."
    other_level = "" if tuned.search else "Try --precision auto, which avoids that level if the chip has another. "
    return WorkerRefusal(cause, f"{other_level}--input and --output can cut the layer off.")


def _numbered_as_in_bundle(hop: Hop, positions: Sequence[int]) -> Hop:
    outputs = tuple(replace(output, worst_sample=positions[output.worst_sample]) for output in hop.outputs)
    reason = hop.reason
    for old, new in zip(hop.outputs, outputs, strict=True):
        reason = reason if old.passed else reason.replace(describe(old), describe(new))
    return replace(hop, outputs=outputs, reason=reason)


def _overrides(tuner: Tuner, tuned: Tuned, model: InferenceGraph) -> tuple[dict[str, Any], float, list[Finding]]:
    """The overrides, what they reach by themselves in simulation, and a warning if only they miss the budget."""
    recipe = tuner.fit(Methods(ranges=tuned.selection.methods.ranges))
    overrides = build_overrides(tuner.network, recipe, tuned.plan, model.graph)
    theirs, ours = tuner.score([recipe], tuned.plan), tuner.score([tuned.recipe], tuned.plan)
    if theirs.slack >= 0 or ours.slack < 0:
        return overrides, theirs.sqnr_db, []
    message = (
        f"convert.sh starts from model.pb, which is neither equalised nor re-rounded. With {layout.OVERRIDES} alone, "
        f"the simulation gives {theirs.sqnr_db:.1f} dB, against {ours.sqnr_db:.1f} dB for model.dlc, "
        "and misses the budget."
    )
    fix = "Use model.dlc, or judge that DLC with `verify --results`."
    return overrides, theirs.sqnr_db, [Finding("warning", None, message, fix)]
