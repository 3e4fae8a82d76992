"""The quantisation stage of an export: tune on the calibration samples, write the graph, judge it on the others."""

import json
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from export_sdk.config import ExportConfig
from export_sdk.errors import InputError, listed
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import with_port, without_port_zero
from export_sdk.parity.verdict import describe, judge, skipped, target_mark
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.lowering.builder import source_node
from export_sdk.qualcomm.quantize import blame, summary
from export_sdk.qualcomm.quantize.emulation import Emulator
from export_sdk.qualcomm.quantize.encodings import LEVELS
from export_sdk.qualcomm.quantize.fitting import Methods
from export_sdk.qualcomm.quantize.network import Network
from export_sdk.qualcomm.quantize.normalize import normalize
from export_sdk.qualcomm.quantize.overrides import build_overrides, tensorflow_names
from export_sdk.qualcomm.quantize.scoring import Budget
from export_sdk.qualcomm.quantize.simulation import Simulation
from export_sdk.qualcomm.quantize.split import Split, split_samples
from export_sdk.qualcomm.quantize.trained import pin_trained_kernels
from export_sdk.qualcomm.quantize.tuner import Tuned, Tuner
from export_sdk.qualcomm.quantize.writer import write_quantized
from export_sdk.records import Change, Finding, Hop, Progress
from export_sdk.runners.hexagon import unavailable_reason
from export_sdk.runners.worker_client import WorkerRefusal, WorkerTimeout

GRAPH_FILE = "model.quant.onnx"
OVERRIDES_FILE = "quantization_overrides.json"
_HOP = "hexagon"
_MOST_JUDGINGS = 3


@dataclass(frozen=True)
class Quantized:
    """`path` is the graph that the DLC is to be written from, and `record` the manifest's `quantization`."""

    path: Path
    hop: Hop
    record: dict[str, Any]
    calibration: Samples
    findings: Sequence[Finding]
    changes: Sequence[Change]


def quantize(
    float_onnx: Path,
    model: InferenceGraph,
    samples: Samples,
    expected: Samples,
    config: ExportConfig,
    folder: Path,
    progress: Progress,
) -> Quantized:
    """Raises a WorkerError if the emulator refuses the result or crashes on it."""
    started = time.monotonic()
    split = split_samples(samples, model.inputs, config)
    network = _load_network(float_onnx)
    lost_grids = pin_trained_kernels(network, model.graph)
    chip, path = find_chip(config.soc), folder / GRAPH_FILE
    no_emulator = "no DLC is made" if config.dlc is False else unavailable_reason()
    tuner = Tuner(
        Simulation(network),
        _with_ports(split.calibration),
        Budget(target_mark(config, quantised=True), {with_port(name): parts for name, parts in model.slices.items()}),
        None if no_emulator else Emulator(path, chip.soc_model, config.emulator_timeout),
        config.seed,
        started + config.time_limit,
        progress,
    )
    if config.precision == "auto":
        tuned = tuner.automatic(LEVELS if chip.fp16 else LEVELS[:-1])
    else:
        tuned = tuner.uniform("w8a16" if config.precision == "w8a16" else "w8a8")
    write_quantized(network, tuned.recipe, tuned.plan, path)
    hop = skipped(_HOP, no_emulator) if no_emulator else _judge(tuner, tuned, model, samples, expected, split)
    judgings = 1
    while hop.status == "failed" and judgings < _MOST_JUDGINGS:
        higher = tuner.aim_higher(tuned)
        tuned = higher or tuned
        # The search writes its candidates to the same file.
        write_quantized(network, tuned.recipe, tuned.plan, path)
        if higher is None:
            break
        hop, judgings = _judge(tuner, tuned, model, samples, expected, split), judgings + 1

    names = tensorflow_names(tuner.simulation, float_onnx, model.graph, tuner.calibration[0])
    vendor_sqnr, vendor_findings = _write_overrides(tuner, tuned, model, names, folder / OVERRIDES_FILE)
    layers = summary.layer_records(tuner, tuned, model.graph)
    record = {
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
        message = (
            f"The judged samples failed a plan that met the budget in calibration, so {judgings} plans were judged."
        )
        findings.append(Finding("warning", None, message, "Calibrate on more samples, and confirm on fresh ones."))
    return Quantized(path, hop, record, split.calibration, findings, summary.changes(tuned))


def _load_network(float_onnx: Path) -> Network:
    network = Network(normalize(float_onnx))
    others = {str(value.dtype) for value in network.graph.constants.values() if value.dtype.kind == "f"} - {"float32"}
    if others or not network.layers:
        cause = f"computes in {', '.join(sorted(others))}" if others else "has no float32 tensor"
        raise InputError(f"Only float32 can be quantised, and this model {cause}.", "Use --precision float.")
    return network


def _with_ports(samples: Samples) -> Samples:
    return replace(samples, load=lambda index: {with_port(name): value for name, value in samples[index].items()})


def _judge(tuner: Tuner, tuned: Tuned, model: InferenceGraph, samples: Samples, expected: Samples, split: Split) -> Hop:
    assert tuner.emulator is not None
    judged = samples.subset(split.judged)
    tuner.progress(f"Judging the quantised graph on the emulator, with {len(judged)} other samples")
    results = tuner.emulator.outputs(judged, [output.name for output in model.outputs])
    try:
        with closing(results):
            hop = judge(
                _HOP, expected.subset(split.judged), results, tuner.budget.mark,
                slices=model.slices, labels=judged.labels, random_samples=judged.random,
            )  # fmt: skip
    except WorkerTimeout as error:
        return skipped(_HOP, str(error))
    except WorkerRefusal as error:
        raise _named_refusal(error, tuner, tuned) from error
    hop = _numbered_as_in_bundle(blame.blame(hop, tuner, tuned, _with_ports(judged)), split.judged)
    if hop.status == "failed" and (names := summary.obstacles(tuned)):
        return replace(hop, reason=f"{hop.reason}; no plan met the budget, and in the way are {listed(names)}")
    return hop


def _named_refusal(error: WorkerRefusal, tuner: Tuner, tuned: Tuned) -> WorkerRefusal:
    assert tuner.emulator is not None
    deadline = time.monotonic() + blame.SECONDS
    layer = tuner.emulator.faulty_layer(tuner.simulation, tuned.recipe, tuned.plan, tuner.calibration[0], deadline)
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


def _write_overrides(
    tuner: Tuner, tuned: Tuned, model: InferenceGraph, names: dict[str, str], path: Path
) -> tuple[float, list[Finding]]:
    """Returns what the overrides reach by themselves in simulation, and a warning if only they miss the budget."""
    recipe = tuner.fit(Methods(ranges=tuned.selection.methods.ranges))
    overrides = build_overrides(tuner.network, recipe, tuned.plan, model.graph, names)
    path.write_text(json.dumps(overrides, indent=1) + "\n", encoding="utf-8")
    theirs, ours = tuner.score([recipe], tuned.plan), tuner.score([tuned.recipe], tuned.plan)
    if theirs.slack >= 0 or ours.slack < 0:
        return theirs.sqnr_db, []
    message = (
        f"convert.sh starts from model.pb, which is neither equalised nor re-rounded. With {OVERRIDES_FILE} alone, "
        f"the simulation gives {theirs.sqnr_db:.1f} dB, against {ours.sqnr_db:.1f} dB for model.dlc, "
        "and misses the budget."
    )
    return theirs.sqnr_db, [
        Finding("warning", None, message, "Use model.dlc, or judge that DLC with `verify --results`.")
    ]
