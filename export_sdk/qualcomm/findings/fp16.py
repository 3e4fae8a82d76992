"""Whether the chip has fp16, and whether the model's values fit it."""

from collections.abc import Collection, Mapping

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.graph import ops, tensors
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, node_of
from export_sdk.qualcomm.findings.grouping import grouped
from export_sdk.qualcomm.target import QUANTISE, Target
from export_sdk.records import Finding

LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).smallest_normal)


def chip_findings(target: Target) -> list[Finding]:
    chip = target.chip
    if not target.needs_fp16 or chip.fp16:
        return []
    evidence = "Qualcomm's lists of chips"
    if chip.fp16 is None:
        message = f"It is not known whether the {chip.part} has fp16, which a float model needs."
        return [Finding("warning", None, message, f"Try it on the device. {QUANTISE}", evidence)]
    unit = "HTP" if chip.has_htp else "DSP"
    message = f"The {chip.part} has no fp16: its {unit} runs no float model."
    return [Finding("blocker", None, message, QUANTISE, evidence)]


def weight_findings(graph: Graph, on_host: Collection[str]) -> list[Finding]:
    """An infinite bound of a clip is no weight."""
    readers, peaks = graph.consumers(), {}
    for node in graph:
        if node.value is not None and node.value.dtype.kind == "f" and node.name not in on_host:
            is_bound = all(reader.op in ("Minimum", "Maximum", "ClipByValue") for reader in readers[node.name])
            peaks[node.name] = tensors.peak(node.value[np.isfinite(node.value)] if is_bound else node.value)
    beyond = {name: peak for name, peak in peaks.items() if peak > LARGEST}
    reason = f"Weights reach {max(beyond.values(), default=0):.3g}, beyond fp16's range of {LARGEST:.0f}"
    fix = "Rescale them; for a mask, -1e4 does the work of -1e9."
    return grouped("warning", list(beyond), reason, fix, "the weights' values")


def activation_findings(
    model: InferenceGraph, samples: Samples, unfetchable: Collection[str], known: Mapping[str, float] | None = None
) -> list[Finding]:
    """Where values first leave fp16's range on the samples; the nodes after those only inherit the fault.

    `known` are the peaks on these samples, if an earlier run has measured them.
    """
    from export_sdk.runners.tensorflow import GraphRunError

    evidence = f"TensorFlow's values on {len(samples)} {'random ' if samples.random else ''}samples"
    try:
        peaks = activation_peaks(model, samples, unfetchable) if known is None else known
    except GraphRunError as error:
        message = f"The range of the activations was not measured. {error.cause}"
        return [Finding("warning", None, message, "Give --samples that the model accepts.", evidence)]
    peaks = {name: peak for name, peak in peaks.items() if name not in unfetchable}
    beyond = _origins(model.graph, {name for name, peak in peaks.items() if peak > LARGEST})
    reason = f"Activations reach {max(peaks.values(), default=0):.3g}, beyond fp16's range of {LARGEST:.0f}, first at"
    fix = "Scale the values down before this node, or quantise: an overflow on the HTP is finite, and wrong."
    findings = grouped("warning", beyond, reason, fix, evidence)

    tiny = _origins(model.graph, {name for name, peak in peaks.items() if 0 < peak < _SMALLEST})
    reason = f"Activations stay under {_SMALLEST:.2g}, where fp16 loses its precision, first at"
    return findings + grouped("warning", tiny, reason, "Scale the values up before this node, or quantise.", evidence)


def activation_peaks(model: InferenceGraph, samples: Samples, unfetchable: Collection[str]) -> dict[str, float]:
    """The largest magnitude of each float result that may be larger than its operands."""
    from export_sdk.runners.gauged import GaugedRunner

    with GaugedRunner(model, unfetchable) as runner:
        for sample in samples:
            runner.run_gauged(sample)
    return runner.peaks


def _origins(graph: Graph, faulty: set[str]) -> list[str]:
    """The faulty nodes that do not read another, directly or through ops that were not measured."""
    inherited: set[str] = set()
    origins = []
    for node in graph if faulty else ():
        inherits = any(node_of(tensor) in inherited for tensor in node.inputs)
        if node.name in faulty and not inherits:
            origins.append(node.name)
        if node.name in faulty or (inherits and node.op in ops.NEVER_GROW):
            inherited.add(node.name)
    return origins
