"""Runs a stored bundle's deploy/model.onnx on the emulator, and judges it again."""

import time
from dataclasses import replace
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.manifest import Manifest
from export_sdk.errors import InputError
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph
from export_sdk.options.config import is_quantised
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import numbered_as_in_bundle, skipped, target_mark
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.native.hexagon import unavailable_reason
from export_sdk.qualcomm.native.precompiled import PrecompiledRunner
from export_sdk.records import Hop, Progress
from export_sdk.runners.base import Runner
from export_sdk.runners.converting import NativeRunner
from export_sdk.runners.worker_errors import WorkerError, WorkerTimeout

_HOP = "hexagon"


def shipped_runner(bundle: Path, manifest: Manifest, timeout: float) -> Runner:
    """It takes and gives real values, converted by the numbers in the manifest."""
    soc_model = find_chip(manifest.config.soc).soc_model
    runner = PrecompiledRunner(bundle / layout.DEPLOYED_MODEL, soc_model, timeout, split=bool(manifest.parts))
    return NativeRunner(runner, (*manifest.inputs, *manifest.outputs))


def stored_examiner(manifest: Manifest, samples: Samples, expected: Samples) -> Examiner:
    """It judges as the export did. It has no graph, so it cannot look for a layer."""
    model = InferenceGraph(Graph(), manifest.inputs, manifest.outputs, {}, {}, manifest.slices, state=manifest.carried)
    return Examiner(model, samples, expected, manifest.tasks, source_is_quantised=manifest.has_quantised_source)


def judged_positions(manifest: Manifest) -> list[int]:
    """The samples that the export judged on the target: all but those that calibrated."""
    count = manifest.samples.count
    recorded = manifest.quantization["samples"]["judged_indices"] if manifest.quantization else ()
    return [index for index in recorded if 0 <= index < count] or list(range(count))


def shipped_hop(bundle: Path, manifest: Manifest, samples: Samples, expected: Samples, progress: Progress) -> Hop:
    """On the samples that the export judged, by its marks."""
    if missing := unavailable_reason():
        return skipped(_HOP, f"{layout.DEPLOYED_MODEL} was not run again: {missing}")
    examiner, judged = stored_examiner(manifest, samples, expected), judged_positions(manifest)
    config, started = manifest.config, time.perf_counter()
    mark = target_mark(config, quantised=is_quantised(config.precision))
    try:
        with shipped_runner(bundle, manifest, config.emulator_timeout) as runner:
            hop = numbered_as_in_bundle(examiner.subset(judged).hop(_HOP, runner, mark, progress), judged)
    except WorkerTimeout as error:
        return skipped(_HOP, error.cause)
    except (WorkerError, InputError) as error:
        return Hop(_HOP, "failed", f"{layout.DEPLOYED_MODEL} does not run. {error.cause}")
    return replace(hop, seconds=time.perf_counter() - started)
