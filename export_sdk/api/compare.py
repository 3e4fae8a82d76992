"""`compare`: the parity of any two forms of a model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from export_sdk.errors import InputError, listed
from export_sdk.feeds.calls import in_a_row
from export_sdk.feeds.samples import Samples
from export_sdk.inspection.forms import Form
from export_sdk.inspection.pairing import Side, open_both, paired, paired_inputs
from export_sdk.parity.budget import shared_budget
from export_sdk.parity.layers import OUT_OF_TIME, Runnable, explain
from export_sdk.parity.nonfinite import fault_of, find_origin
from export_sdk.parity.proofs import weak_outputs
from export_sdk.parity.verdict import Mark, judge, with_options
from export_sdk.pipeline.opening import settled
from export_sdk.records import Arrays, Hop, LayerParity, OutputParity, Progress, Task, silent
from export_sdk.runners.base import Runner
from export_sdk.system import chatter
from export_sdk.system.memory import memory_explained

_KEPT_SAMPLES = 8


@dataclass(frozen=True)
class Comparison:
    """The verdict on B, under the names of A. `layers` and `first_divergence` are filled only on request."""

    status: Literal["passed", "failed"]
    reason: str
    mark: str
    samples: int
    random_samples: bool
    outputs: tuple[OutputParity, ...]
    layers: tuple[LayerParity, ...]
    first_divergence: str | None
    notes: tuple[str, ...]


@memory_explained()
def compare(
    a: Any, b: Any, *, layers: bool = False, tolerance: float | None = None, progress: Progress = silent, **options: Any
) -> Comparison:
    """Judge `b` against `a`. Each is a source model, a bundle, or a bundle's model.onnx or model.dlc.

    `options` are those of `export` for the source, the endpoints and the samples, and `min_sqnr`, `min_agreement`,
    `soc` and `emulator_timeout`. Models that differ give the status `failed`, and raise nothing.
    """
    sides = [Side(*settled(model, None, options)) for model in (a, b)]
    config = sides[0].config
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"--tolerance cannot be {tolerance!r}.", "Give a relative error, such as 1e-3.")
    if tolerance is not None and config.min_sqnr is not None:
        raise InputError("--tolerance and --min-sqnr are two kinds of pass mark.", "Give only one of them.")
    with chatter.captured():
        progress("Reading the models")
        first, second = open_both(sides, options.get("soc"))
        inputs, outputs = paired_inputs(first, second), paired(first.outputs, second.outputs)
        mark = max(first.mark, second.mark, key=_looseness)
        mark = with_options(mark if tolerance is None else Mark(tolerance), config)
        if second.exported_with and not first.exported_with:
            samples = second.samples(config).renamed({theirs: ours for ours, theirs in inputs.items()})
        else:
            samples = first.samples(config)
        notes = [*first.notes, *second.notes, *samples.notes, *_pairing_notes(inputs | outputs, second)]

        progress("Running both")
        fed, kept = samples.renamed(inputs), list[Arrays]()
        with first.open() as reference, second.open() as target:
            results = in_a_row(target.run, fed, list(outputs.values()), second.state) if outputs else ({} for _ in fed)
            actual = ({ours: result[theirs] for ours, theirs in outputs.items()} for result in results)
            slices = {ours: first.slices.get(ours) or second.slices.get(outputs[ours], ()) for ours in outputs}
            expected = _expected(first, reference, samples.tracked("Samples of both", progress), kept)
            hop = judge("compare", expected, actual, mark, slices=slices, tasks=_tasks(first, second, outputs))
            hop = _with_own_fault(hop, first, reference, samples)
            if layers:
                progress("Comparing the layers")
                with shared_budget(progress) as budget:
                    hop = _with_layers(hop, (first, second), (reference, target), inputs | outputs, fed, mark)
                notes += [f"Not every layer is vouched for: {OUT_OF_TIME}."] if budget.cut_short else []
        notes += [finding.message for finding in weak_outputs(Samples.of(kept))]
    return Comparison(
        "passed" if hop.status != "failed" and hop.first_divergence is None else "failed",
        hop.reason,
        hop.mark,
        hop.samples,
        samples.random,
        hop.outputs,
        hop.layers,
        hop.first_divergence,
        tuple(dict.fromkeys(notes)),
    )


def _with_own_fault(hop: Hop, first: Form, reference: Runner, samples: Samples) -> Hop:
    """Where A itself gives NaN or infinity, the reason names the node."""
    for output in (output for output in hop.outputs if output.problem):
        feed = samples[output.worst_sample]
        if fault_of(reference.run(feed, [output.name])[output.name]):
            origin = find_origin(first.graph, reference, feed, output.name)
            return replace(hop, reason=f"{hop.reason}; in A, {origin}") if origin else hop
    return hop


def _looseness(mark: Mark) -> tuple[float, float, int]:
    return -math.inf if mark.min_sqnr_db is None else -mark.min_sqnr_db, mark.max_relative_error or 0, len(mark.noise)


def _tasks(first: Form, second: Form, outputs: Mapping[str, str]) -> dict[str, Task]:
    """Those that a bundle on either side has stored, under the names of A."""
    found = {ours: first.tasks.get(ours) or second.tasks.get(theirs) for ours, theirs in outputs.items()}
    return {name: task for name, task in found.items() if task}


def _expected(form: Form, runner: Runner, samples: Samples, kept: list[Arrays]) -> Iterator[Arrays]:
    for feed in samples:
        values = runner.run(feed, [output.name for output in form.outputs])
        if len(kept) < _KEPT_SAMPLES:
            kept.append(values)
        yield values


def _pairing_notes(pairs: Mapping[str, str], second: Form) -> Iterator[str]:
    yield from (f"Paired {ours!r} of A with {theirs!r} of B." for ours, theirs in pairs.items() if ours != theirs)
    if extra := [output.source for output in second.outputs if output.name not in pairs.values()]:
        yield f"B's {listed(extra)} has no counterpart in A, and is not compared."


def _with_layers(
    hop: Hop, forms: tuple[Form, Form], runners: Sequence[Runner], ends: Mapping[str, str], samples: Samples, mark: Mark
) -> Hop:
    first, second = forms
    renames = {new: old for old, new in first.renames.items()} if not second.exported_with else {}
    renames |= {old: new for old, new in second.renames.items() if old in first.graph} | dict(ends)
    for name in set(ends.values()) - renames.keys():
        # A renamed endpoint of B holds other values than a tensor of A that has its name.
        renames[name] = second.graph.free_name(name)
    tensors = None if second.tensors is None else set(second.tensors)
    if first.tensors is not None:
        offered = {renames.get(name, name) for name in first.tensors}
        tensors = offered if tensors is None else tensors & offered
    if tensors is not None:
        tensors -= {*first.rescaled, *second.rescaled}
    # A cut bundle is judged only as far as the chosen outputs.
    sides = Runnable(first.graph, runners[0]), Runnable(second.graph.pruned(ends.values()), runners[1], tensors)
    theirs = replace(hop, outputs=tuple(replace(one, name=ends[one.name]) for one in hop.outputs if one.name in ends))
    theirs = explain(theirs, *sides, samples, mark, renames)
    return replace(theirs, outputs=hop.outputs)
