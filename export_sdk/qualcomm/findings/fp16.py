"""Whether the chip has fp16, and whether the model's values fit it."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.graph import tensors
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, node_of
from export_sdk.qualcomm.findings.grouping import grouped
from export_sdk.qualcomm.target import QUANTISE, Target
from export_sdk.records import Finding

LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).smallest_normal)
# The result of these is no larger than their input, or is bounded.
_NEVER_GROW = frozenset({
    "Const", "Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "ConcatV2", "Pack", "Unpack", "Split",
    "SplitV", "Slice", "StridedSlice", "Pad", "Tile", "Relu", "Relu6", "MaxPool", "AvgPool", "Mean", "Max", "Min",
    "Neg", "Abs", "Sigmoid", "Tanh", "Softmax", "DepthToSpace", "SpaceToDepth",
})  # fmt: skip
# A larger tensor is reduced inside TensorFlow, so that it is freed at once; a smaller one is not worth two more nodes.
_FETCHED_BYTES = 16 * 1024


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
            peaks[node.name] = _peak(node.value[np.isfinite(node.value)] if is_bound else node.value)
    beyond = {name: peak for name, peak in peaks.items() if peak > LARGEST}
    reason = f"Weights reach {max(beyond.values(), default=0):.3g}, beyond fp16's range of {LARGEST:.0f}"
    fix = "Rescale them; for a mask, -1e4 does the work of -1e9."
    return grouped("warning", list(beyond), reason, fix, "the weights' values")


def activation_findings(model: InferenceGraph, samples: Samples, unfetchable: Collection[str]) -> list[Finding]:
    """Where values first leave fp16's range on the samples; the nodes after those only inherit the fault."""
    from export_sdk.runners.tensorflow import GraphRunError

    evidence = f"TensorFlow's values on {len(samples)} {'random ' if samples.random else ''}samples"
    try:
        peaks = activation_peaks(model, samples, unfetchable)
    except GraphRunError as error:
        message = f"The range of the activations was not measured. {error.cause}"
        return [Finding("warning", None, message, "Give --samples that the model accepts.", evidence)]
    beyond = _origins(model.graph, {name for name, peak in peaks.items() if peak > LARGEST})
    reason = f"Activations reach {max(peaks.values(), default=0):.3g}, beyond fp16's range of {LARGEST:.0f}, first at"
    fix = "Scale the values down before this node, or quantise: an overflow on the HTP is finite, and wrong."
    findings = grouped("warning", beyond, reason, fix, evidence)

    tiny = _origins(model.graph, {name for name, peak in peaks.items() if 0 < peak < _SMALLEST})
    reason = f"Activations stay under {_SMALLEST:.2g}, where fp16 loses its precision, first at"
    return findings + grouped("warning", tiny, reason, "Scale the values up before this node, or quantise.", evidence)


def _peak(values: np.ndarray) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def activation_peaks(model: InferenceGraph, samples: Samples, unfetchable: Collection[str]) -> dict[str, float]:
    """The largest magnitude of each float result that may be larger than its operands."""
    from export_sdk.runners.tensorflow import TensorFlowRunner

    graph, stacks = _with_gauges(model, unfetchable)
    peaks: dict[str, float] = defaultdict(float)
    with TensorFlowRunner(graph) as runner:
        for sample in samples:
            for stack, rows in runner.run(sample, list(stacks)).items():
                for name, values in zip(stacks[stack], rows, strict=True):
                    peaks[name] = max(peaks[name], _peak(values))
    return peaks


def _with_gauges(model: InferenceGraph, unfetchable: Collection[str]) -> tuple[Graph, dict[str, list[str]]]:
    """The graph with nodes that stack small tensors and the extremes of large ones, and whose each row is.

    TensorFlow's time grows with the square of the number of fetches, so it gets few.
    """
    graph = model.graph.copy()
    alike: dict[tuple[str, object], list[tuple[str, str]]] = defaultdict(list)
    for node in model.graph:
        kind = model.types.get(node.name)
        if not kind or kind.dtype not in ("float32", "float64") or node.op in _NEVER_GROW or node.name in unfetchable:
            continue
        shape = tensors.static(kind.shape)
        if shape and tensors.byte_size(shape, kind.dtype) > _FETCHED_BYTES:
            axes = graph.add_constant(f"{node.name}/axes", np.arange(len(shape), dtype=np.int32))
            for op in ("Max", "Min"):
                extreme = graph.add(f"{node.name}/{op}", op, [node.name, axes], T=np.dtype(kind.dtype))
                alike[kind.dtype, ()].append((extreme, node.name))
        else:
            alike[kind.dtype, node.name if shape is None else shape].append((node.name, node.name))
    stacks = {}
    for (dtype, _), members in alike.items():
        rows, owners = zip(*members, strict=True)
        stacks[graph.add(f"{owners[0]}/stack", "Pack", rows, T=np.dtype(dtype), N=len(rows))] = list(owners)
    return graph, stacks


def _origins(graph: Graph, faulty: set[str]) -> list[str]:
    """The faulty nodes that do not read another, directly or through ops that were not measured."""
    inherited: set[str] = set()
    origins = []
    for node in graph if faulty else ():
        inherits = any(node_of(tensor) in inherited for tensor in node.inputs)
        if node.name in faulty and not inherits:
            origins.append(node.name)
        if node.name in faulty or (inherits and node.op in _NEVER_GROW):
            inherited.add(node.name)
    return origins
