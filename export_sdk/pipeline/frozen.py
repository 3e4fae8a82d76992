"""The export's first half: model.pb, the samples with the source's outputs for them, and the proof that they agree."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from export_sdk import limits
from export_sdk.bundle import layout
from export_sdk.bundle.samples import write_samples
from export_sdk.errors import InputError
from export_sdk.feeds.samples import Samples
from export_sdk.graph import protos
from export_sdk.graph.host_work import host_reasons
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.shapes.observed import with_observed_shapes
from export_sdk.graph.tensors import byte_size, static
from export_sdk.parity import proofs
from export_sdk.parity.budget import shared_budget
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.layers import Runnable, explain
from export_sdk.parity.metrics import problem
from export_sdk.parity.noise import source_noise
from export_sdk.parity.nonfinite import faulty_samples
from export_sdk.parity.tasks import find_tasks
from export_sdk.parity.verdict import Mark
from export_sdk.pipeline.prepare import Prepared
from export_sdk.records import Arrays, Check, Endpoint, Hop, Progress
from export_sdk.report.wording import counted
from export_sdk.runners.gauged import GaugedRunner
from export_sdk.runners.source import SourceRunner, other_sample
from export_sdk.runners.tensorflow import GraphRunError, TensorFlowRunner
from export_sdk.runners.untouched import UntouchedRunner
from export_sdk.system import memory

_Run = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class SourceRun:
    """What the source gave: the model with the shapes that were seen, and the bundle's samples and expected outputs.

    `independence` is there if the export has changed what the source computes, which then needs further proofs.
    """

    model: InferenceGraph
    samples: Samples
    expected: Samples
    independence: Callable[[Mark], Check] | None


@dataclass(frozen=True)
class Frozen:
    """A judged model.pb. The examiner knows its output shapes as far as a run can, and reads the bundle's samples.

    `peaks` are those of its activations on the samples, if the hop has measured them.
    """

    examiner: Examiner
    hop: Hop
    checks: tuple[Check, ...]
    peaks: Mapping[str, float] | None

    @property
    def passed(self) -> bool:
        return self.hop.status != "failed" and all(check.status != "failed" for check in self.checks)


def _require_room(endpoints: Sequence[Endpoint]) -> None:
    """TensorFlow ends the process where it cannot copy a tensor, so this cannot wait for a MemoryError."""
    sizes = {end: byte_size(shape, end.dtype) for end in endpoints if (shape := static(end.shape))}
    needed, room = limits.SAMPLE_COPIES * sum(sizes.values()), memory.room()
    if needed > room:
        largest = max(sizes, key=sizes.__getitem__)
        cause = (
            f"With {largest.name!r} at {list(largest.shape)}, the export needs over {needed / 1e9:.1f} GB of memory, "
            f"and this process can get {room / 1e9:.1f} GB."
        )
        raise InputError(cause, "Give --input a smaller size, or use a machine or a limit with more memory.")


def write_frozen(prepared: Prepared, samples: Samples, folder: Path, progress: Progress) -> SourceRun:
    """Writes model.pb and the samples."""
    names = [output.name for output in prepared.clean.outputs]
    needs_proofs = bool(prepared.pins) or any(change.alters_meaning for change in prepared.changes)
    independence = None
    _require_room([*prepared.clean.inputs, *prepared.clean.outputs])

    progress(f"Running the source model on {counted(len(samples), 'sample')}")
    with ThreadPoolExecutor(1) as meanwhile, ExitStack() as stack:
        written = meanwhile.submit(protos.write, prepared.clean.graph, folder / layout.FROZEN)
        source = stack.enter_context(SourceRunner(prepared.source))
        run = partial(source.run, fetch=names)
        model = with_observed_shapes(prepared.clean, map(run, samples.tracked("Samples for the open shapes", progress)))
        with _calls(prepared, run, names) as call:
            fed = samples.tracked("Samples of the source", progress)
            samples, expected = write_samples(folder, model.inputs, model.outputs, fed, call)
        if needs_proofs:
            alone = run(samples[0]) if prepared.interpreted else expected[0]
            independence = _batch_independence(prepared, model, source, samples[0], alone)
    written.result()
    return SourceRun(model, samples, expected, independence)


def prove_frozen(
    prepared: Prepared, ran: SourceRun, folder: Path, mark: Mark, wants_peaks: bool, progress: Progress
) -> Frozen:
    progress("Checking model.pb against the source")
    model, samples, expected, checks = ran.model, ran.samples, ran.expected, []
    names = [output.name for output in model.outputs]
    started = time.perf_counter()
    stored = replace(model, graph=protos.read(folder / layout.FROZEN))
    # In a loop or a branch not every tensor can be fetched, and calls in a row do not start from the samples' state.
    gauged = GaugedRunner(stored) if wants_peaks and not model.state and not host_reasons(model) else None
    with gauged or TensorFlowRunner(stored.graph) as frozen:
        tasks = find_tasks(model, samples, expected, frozen.run, prepared.whole)
        examiner = Examiner(model, samples, expected, tasks, mark)
        examiner = replace(examiner, source_noise=cache(partial(source_noise, prepared.source, examiner)))
        if prepared.is_quantised:
            mark = mark.for_quantised or mark
            hop = examiner.hop("frozen", frozen, mark, progress)
            examiner = replace(examiner, source_noise=None, source_is_quantised=True)
        else:
            hop = examiner.float_hop("frozen", frozen, progress)
        hop = replace(hop, seconds=time.perf_counter() - started)
        if ran.independence:
            checks.append(proofs.deterministic(lambda: frozen.run(samples[0], names)))
            checks.append(_within_noise(ran.independence, examiner))
        # Where the source itself gives NaN, no layer is to blame for differing from it.
        if hop.status == "failed" and not faulty_samples(expected):
            progress("Looking for the first layer that differs")
            with prepared.reference() as source, shared_budget(progress):
                sides = Runnable(prepared.source.graph, source), Runnable(model.graph, frozen)
                hop = explain(hop, *sides, samples, mark, model.renames)
    peaks = gauged.peaks if gauged and gauged.gauged_runs == len(samples) else None
    return Frozen(examiner, hop, tuple(checks), peaks)


@contextmanager
def _calls(prepared: Prepared, run: _Run, names: Sequence[str]) -> Iterator[_Run]:
    """Where variables became inputs and outputs, the source that still has them gives the model's own outputs."""
    source = prepared.source
    if prepared.interpreted:
        with prepared.reference() as interpreter:
            yield partial(interpreter.run, fetch=names)
        return
    if source.untouched is None:
        yield run
        return
    with UntouchedRunner(source, source.untouched) as untouched:
        yield lambda feed: run(feed) | untouched.run(feed, names)


def _within_noise(proof: Callable[[Mark], Check], examiner: Examiner) -> Check:
    """A larger batch may be added up in another order."""
    mark = examiner.float_mark
    check = proof(mark)
    if check.status == "failed" and mark.is_default and examiner.source_noise:
        return proof(replace(mark, noise=examiner.source_noise(frozenset([0]))))
    return check


def _batch_independence(
    prepared: Prepared, model: InferenceGraph, source: SourceRunner, feed: Arrays, expected: Arrays
) -> Callable[[Mark], Check]:
    """Shown on the source with the export's pins and changes, since model.pb takes only its own batch."""

    def skip(reason: str) -> Callable[[Mark], Check]:
        return lambda _: Check("batch_independent", "skipped", reason)

    sized = [output.name for output in model.outputs if None not in output.shape]
    sized = [name for name in sized if name not in model.state.values()]
    names = [name for name in sized if not problem(expected[name], expected[name])]
    alone, batch = {name: expected[name] for name in names}, prepared.source.batch
    shape = max((endpoint.shape for endpoint in model.own_inputs), key=len)
    if prepared.source.shares_statistics:
        return skip("--batch-norm batch makes samples depend on each other on purpose")
    if prepared.source.rows_mix:
        return skip("the first axis is no batch: its rows are parts of one sample")
    if not names:
        return skip("no output has a fixed size and finite values")
    if batch and batch.size > batch.wanted:
        return partial(proofs.batch_independent, alone, source.run_beside(feed, names, 0))
    if batch or len(shape) < 2 or (shape[0] != 1 and shape[1] == 1):
        return skip("the source cannot take further samples on its first axis")
    doubled = {
        name: np.concatenate([value, other_sample(value, 1)]) if value.shape[:1] == shape[:1] else value
        for name, value in feed.items()
    }
    try:
        return partial(proofs.batch_independent, alone, source.run(doubled, names))
    except GraphRunError:
        return skip(f"the source is built for a batch of {shape[0]} alone")
