"""`run`: the values of any tensors of a model."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from export_sdk.errors import InputError
from export_sdk.graph import ops
from export_sdk.graph.discovery.endpoints import find_inputs, find_outputs
from export_sdk.graph.ir import Graph, without_port_zero
from export_sdk.graph.loops import find_nesting
from export_sdk.inspection.forms import Form, bundle_form, bundle_part, source_form
from export_sdk.inspection.values import TensorValues, describe_values
from export_sdk.inspection.weights import WeightIndex
from export_sdk.options.config import ExportConfig
from export_sdk.options.specs import parse_input, parse_tensor
from export_sdk.options.values import optional_path
from export_sdk.pipeline.opening import model_or_reference, settled
from export_sdk.records import Arrays, Progress, silent
from export_sdk.sources.load import load_model
from export_sdk.sources.model import Model
from export_sdk.system.memory import memory_explained
from export_sdk.system.saving import PathLike, write_npz
from export_sdk.training.naming import Names


@dataclass(frozen=True)
class SampleValues:
    """The values on one sample. `tensors` go by the names that were asked for."""

    origin: str
    tensors: Mapping[str, TensorValues]


@dataclass(frozen=True)
class RunResult:
    """The values on each sample. `seconds_per_run` is their median time, after one run that is not counted."""

    samples: tuple[SampleValues, ...]
    seconds_per_run: float
    engine: str
    notes: tuple[str, ...] = ()
    saved: Path | None = None


@memory_explained()
def run(
    model: Any = None,
    *,
    fetch: str | Sequence[str] = (),
    save: PathLike | None = None,
    progress: Progress = silent,
    **options: Any,
) -> RunResult:
    """Compute the tensors in `fetch`, by default the outputs, on `samples` or else on one sample.

    `options` are those of `export` for the source, its inputs and the samples.
    """
    config, live = settled(model, None, options)
    wanted = list(dict.fromkeys([fetch] if isinstance(fetch, str) else fetch)) or list(config.outputs)
    for text in wanted:
        parse_tensor(text, "--fetch")
    saved = optional_path(save, "--save")
    with model_or_reference(config, live) as config:
        progress("Reading the model")
        stored: Arrays = {}
        if part := bundle_part(config.model):
            if config.inputs or config.consts:
                raise InputError("A bundle's inputs and constants are fixed.", "Leave out --input and --const.")
            form = bundle_form(*part, options.get("soc"), config.emulator_timeout)
            tensors = {text: form.find(text, "--fetch") for text in wanted}
        else:
            form, tensors, stored = _source_tensors(load_model(config, live), config, wanted)
        if not wanted:
            tensors = {without_port_zero(output.source): output.name for output in form.outputs}
        _refuse_inside_loops(form.graph, tensors)
        samples = form.samples(config)
        if config.samples is None and options.get("sample_count") is None:
            samples = samples.subset([0])

        progress(f"Running on {form.engine}")
        results, seconds, names = [], [], list(dict.fromkeys(tensors.values()))
        with form.open() as runner:
            runner.run(samples[0], names)
            for origin, feed in zip(samples.origins, samples.tracked("Samples", progress), strict=True):
                started = time.perf_counter()
                values = runner.run(feed, names)
                seconds.append(time.perf_counter() - started)
                found = stored | {text: values[tensor] for text, tensor in tensors.items()}
                results.append(SampleValues(origin, {key: describe_values(key, found[key]) for key in wanted or found}))
    if saved:
        write_npz(saved, _stacked(results), [*form.files, *filter(None, [config.samples])])
    return RunResult(tuple(results), statistics.median(seconds), form.engine, (*form.notes, *samples.notes), saved)


def _source_tensors(model: Model, config: ExportConfig, wanted: Sequence[str]) -> tuple[Form, dict[str, str], Arrays]:
    """The model cut down to the wanted tensors, their names there, and the values of those that are only stored."""
    names, weights = Names(model), WeightIndex(model)
    graph = names.graph
    given = [names.find(spec.name, None, "--input")[0] for spec in map(parse_input, config.inputs)]
    stored: Arrays = {}
    found: dict[str, tuple[str, str]] = {}
    for text in wanted:
        tensor, label = names.find(*parse_tensor(text, "--fetch"), "--fetch")
        if graph[graph.origin(tensor, ops.READS)].op in ops.VARIABLES | {"Const"}:
            stored[text] = weights.read(tensor)
        else:
            found[text] = tensor, label
    inputs = given + find_inputs(graph, [tensor for tensor, _ in found.values()], given)
    computed = {tensor: label for tensor, label in found.values() if tensor not in inputs}
    needed = graph.upstream(computed)
    if not inputs or any(graph[tensor].name not in needed for tensor in inputs):
        # An input that the wanted tensors do not need is still an input of the whole model.
        signature = names.model.signature
        ends = signature.outputs if signature else {tensor: tensor for tensor in find_outputs(graph, given).chosen}
        computed = {tensor: names.label(tensor, key) for key, tensor in ends.items()} | computed if wanted else {}
    form = source_form(model, replace(config, outputs=tuple(computed.values())), may_train=True)
    by_label = {end.source: end.name for end in (*form.inputs, *form.outputs)}
    if pinned := [text for text, (_, label) in found.items() if label not in by_label]:
        raise InputError(f"--fetch {pinned[0]!r} is a switch or an unused input.", "Fetch a tensor that is computed.")
    return form, {text: by_label[label] for text, (_, label) in found.items()}, stored


def _refuse_inside_loops(graph: Graph, tensors: Mapping[str, str]) -> None:
    bodies = {name for name, nesting in find_nesting(graph).items() if nesting.frames}
    if inside := [text for text, tensor in tensors.items() if graph[tensor].name in bodies]:
        cause = f"--fetch {inside[0]!r} lies inside a while loop, where it has a value for each step."
        raise InputError(cause, "Fetch one of the loop's Exit nodes, or a later tensor.")


def _stacked(samples: Sequence[SampleValues]) -> Iterator[tuple[str, np.ndarray]]:
    """[samples, *shape], as --samples reads it; where the size depends on the data, NAME#0 and on instead."""
    for name in samples[0].tensors:
        arrays = [sample.tensors[name].values for sample in samples]
        if len({array.shape for array in arrays}) == 1:
            yield name, np.stack(arrays)
        else:
            yield from ((f"{name}#{index}", array) for index, array in enumerate(arrays))
