"""Each part of a split model as a model.pb of its own, with the values that enter and leave it for each sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.samples import write_samples
from export_sdk.feeds.samples import Samples
from export_sdk.graph import protos
from export_sdk.graph.extract import extract
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.partition import Partition
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import FLOAT_MARK, judge
from export_sdk.records import Arrays, Check, Endpoint, Part, Progress, Task, silent
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.system.scratch import fresh_path


@dataclass(frozen=True)
class PartFiles:
    """A part, the folder that it has in the bundle, and an examiner that judges it alone against model.pb."""

    record: Part
    folder: str
    examiner: Examiner


def describe_parts(model: InferenceGraph, split: Partition) -> list[tuple[Part, InferenceGraph]]:
    pieces = [(stretch, extract(model, stretch.nodes)) for stretch in split.stretches]
    return [
        (Part(stretch.runs_on, piece.inputs, piece.outputs, round(stretch.share, 4), split.reason(stretch)), piece)
        for stretch, piece in pieces
    ]


def write_parts(
    whole: Examiner, split: Partition, stage: Path, workspace: Path, progress: Progress = silent
) -> tuple[list[PartFiles], Check]:
    """Into `stage`, which stands for the bundle. Each file runs on what those before it gave, which proves them."""
    known, parts = [whole.samples], []
    for number, (record, model) in enumerate(describe_parts(whole.model, split), 1):
        folder = layout.PART.format(number=number)
        record = replace(record, pb=folder + layout.FROZEN)
        (stage / folder).mkdir(parents=True)
        protos.write(model.graph, stage / folder / layout.FROZEN)
        place = stage
        if record.runs_on == "npu":
            record = replace(record, input_list=folder + layout.INPUT_LIST)
        else:
            place = fresh_path(workspace, folder)
        feeds = replace(_gathered(known, model.inputs), labels=None, notes=())
        feeds = feeds.tracked(f"Samples of part {number}", progress)
        with TensorFlowRunner(protos.read(stage / folder / layout.FROZEN)) as runner:
            run = partial(runner.run, fetch=[output.name for output in model.outputs])
            samples, expected = write_samples(place, model.inputs, model.outputs, feeds, run, folder)
        known = [*known, expected]
        parts.append(PartFiles(record, folder, _examiner(whole, model, samples, expected)))
    return parts, _chain_check(whole, _gathered(known, whole.model.outputs))


def _gathered(known: Sequence[Samples], endpoints: Sequence[Endpoint]) -> Samples:
    def load(index: int) -> Arrays:
        values = {name: value for samples in known for name, value in samples[index].items()}
        return {endpoint.name: values[endpoint.name] for endpoint in endpoints}

    return replace(known[0], load=load)


def _examiner(whole: Examiner, model: InferenceGraph, samples: Samples, expected: Samples) -> Examiner:
    names = {output.name for output in model.outputs} | {s.name for parts in model.slices.values() for s in parts}
    tasks = {name: whole.tasks.get(name, Task()) for name in names}
    labels = whole.samples.labels if any(task.labelled for task in tasks.values()) else None
    samples = replace(samples, labels=labels)
    return Examiner(model, samples, expected, tasks, whole.float_mark, source_is_quantised=whole.source_is_quantised)


def _chain_check(whole: Examiner, results: Samples) -> Check:
    names = [output.name for output in whole.model.outputs]
    with TensorFlowRunner(whole.model.graph) as runner:
        hop = judge("parts", (runner.run(feed, names) for feed in whole.samples), results, FLOAT_MARK)
    if hop.status == "failed":
        return Check("parts", "failed", f"the parts in a row do not give what {layout.FROZEN} gives: {hop.reason}")
    return Check("parts", "passed", samples=len(results))
