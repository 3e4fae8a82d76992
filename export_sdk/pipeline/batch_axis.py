"""Decides whether the inputs' first axis is a batch, which may become 1, or something else, such as time or points."""

from dataclasses import dataclass, replace

from export_sdk.errors import InputError, listed
from export_sdk.feeds.random import random_samples
from export_sdk.graph.inference import BakedBatch
from export_sdk.graph.passes.order import Cleaner
from export_sdk.pipeline.input_shapes import InputShapes
from export_sdk.pipeline.rows import Rows, try_rows
from export_sdk.records import Decision, Endpoint
from export_sdk.training.batch_statistics import row_means
from export_sdk.training.choices import GIVEN, Answer, Choice, Question
from export_sdk.training.reference import SourceGraph
from export_sdk.training.untrain import Untrained

_TRIED_ROWS = 3
# Positive, for a root or a logarithm.
_TRIED_RANGE = (0.0, 1.0)
_EVIDENCE = {
    Rows.INDEPENDENT: "in runs of the source, a row's result does not depend on its place or on the other rows",
    Rows.INTERLEAVED: "in runs of the source, the rows are independent, and an output has their results in turns",
    Rows.ONLY_FIRST: "in runs of the source, only the first row is read",
    Rows.POOLED: "in runs of the source, the rows influence each other",
    Rows.MIXED: "in runs of the source, the rows are no separate samples",
    Rows.UNSEEN: "no output changed in runs of the source, so they show nothing of its rows",
    Rows.REFUSED: "the source did not run on several random rows",
}
_BUILT = Answer("The mean is left over from training: build the inference graph.", {"builder": "FILE.py:FUNCTION"})
_SEPARATE = (Rows.INDEPENDENT, Rows.ONLY_FIRST)


@dataclass(frozen=True)
class FirstAxis:
    """What became of the first axis. `restored` is a size that it gets back; if `rows_mix`, it is no batch."""

    choice: Choice | None = None
    restored: int | None = None
    rows_mix: bool = False


@dataclass(frozen=True)
class AxisTrial:
    """A graph that is static at the wanted shapes, with the batch that was baked into it, and its source."""

    untrained: Untrained
    shapes: InputShapes
    cleaner: Cleaner
    baked: BakedBatch | None
    source: SourceGraph

    def decide(self) -> FirstAxis:
        shapes, size = self.shapes, self.shapes.batch
        if guessed := shapes.guessed:
            return self._baked(guessed, self.baked.size) if self.baked else self._open(guessed)
        names = shapes.with_batch(size)
        rows = self._rows(names, size) if size > 1 and not self.baked else Rows.INDEPENDENT
        is_no_batch = rows is Rows.MIXED or (rows is Rows.POOLED and not self._averages_rows(size))
        if given := shapes.given_otherwise:
            return FirstAxis(self._decision(given, size, "another size", GIVEN), rows_mix=is_no_batch)
        if kept := shapes.kept:
            evidence = _EVIDENCE[rows] if is_no_batch else "the graph's shapes allow no other size"
            return FirstAxis(self._decision(kept, size, "1", evidence), rows_mix=is_no_batch)
        return FirstAxis(rows_mix=is_no_batch)

    def _baked(self, names: list[str], size: int) -> FirstAxis:
        rows = self._rows(self.shapes.with_batch(1), size)
        if rows in _SEPARATE:
            return FirstAxis(self._decision(names, 1, str(size), _EVIDENCE[rows]))
        kept = FirstAxis(self._decision(names, size, "1", _EVIDENCE[rows]), size, rows in (Rows.POOLED, Rows.MIXED))
        if rows is not Rows.POOLED or self.untrained.subgraph.names.model.is_inference_function:
            return kept
        if self.untrained.statistics.of_batch:
            return FirstAxis(self._decision(names, 1, str(size), "--batch-norm batch takes statistics of one sample"))
        return replace(kept, choice=self._about_means(names, size)) if self._averages_rows(1) else kept

    def _open(self, names: list[str]) -> FirstAxis:
        def one_row(evidence: str) -> FirstAxis:
            return FirstAxis(self._decision(names, 1, "any size", evidence))

        if self.untrained.subgraph.names.model.kind.startswith("keras"):
            return one_row("the open first axis of a Keras model is its batch")
        rows = self._rows(names, _TRIED_ROWS)
        # One row is broadcast against a constant that has one for each step, and then shows their number.
        if rows is Rows.REFUSED and (size := self._output_rows()) > 1:
            rows = self._rows(names, size)
        rank = max(len(self.shapes.wanted[name]) for name in names)
        if rows is Rows.POOLED and (self.untrained.statistics.of_batch or rank > 3):
            return one_row("each sample has a result of its own, and shares only statistics with the others")
        if rows is Rows.MIXED and rank > 3 and any("NonMaxSuppression" in node.op for node in self.cleaner.graph):
            return one_row("the detections of several pictures would be merged")
        if rows not in (Rows.POOLED, Rows.MIXED):
            return one_row(_EVIDENCE[rows])
        sized = Answer("It counts steps, points or frames: put their number for SIZE.", self._sized(names, "SIZE"))
        answers = (sized, *self._on_purpose(names, 1), *([_BUILT] if self._averages_rows(1) else []))
        reason = f"The graph leaves its size open, and {_EVIDENCE[rows]}."
        return FirstAxis(Question("batch_axis", self._subject(names), reason, answers), rows_mix=True)

    def _about_means(self, names: list[str], size: int) -> Question:
        means = listed(row_means(self.cleaner.graph, self.cleaner.context, 1), 2)
        reason = f"Its rows share a mean at {means}. That may be the model's own, or be left over from training."
        return Question("batch_axis", self._subject(names), reason, (*self._on_purpose(names, size), _BUILT))

    def _on_purpose(self, names: list[str], size: int) -> list[Answer]:
        """None where --batch-norm batch would also undo the move to moving statistics."""
        text = f"It is a batch of {size}, whose samples influence each other on purpose."
        answer = Answer(text, {**self._sized(names, str(size)), "batch_norm": "batch"})
        return [] if self.untrained.statistics.baked else [answer]

    def _rows(self, names: list[str], count: int) -> Rows:
        inputs = [
            Endpoint(name, name, (count, *shape[1:]) if name in names else shape, end.dtype)
            for name, end in self.untrained.subgraph.inputs.items()
            for shape in [self.shapes.wanted[name]]
        ]
        try:
            feeds = list(random_samples(inputs, 2, 0, _TRIED_RANGE))
        except InputError:
            return Rows.REFUSED
        return try_rows(self.source, self.untrained.subgraph.outputs, feeds, names)

    def _averages_rows(self, size: int) -> bool:
        return bool(row_means(self.cleaner.graph, self.cleaner.context, size))

    def _output_rows(self) -> int:
        shapes = map(self.cleaner.context.shape, self.untrained.subgraph.outputs)
        return max((shape[0] for shape in shapes if shape), default=1)

    def _sized(self, names: list[str], size: str) -> dict[str, tuple[str, ...]]:
        inputs, wanted = self.untrained.subgraph.own_inputs, self.shapes.wanted
        names = [name for name in names if name in inputs]
        return {"inputs": tuple(f"{inputs[n].label}:{','.join([size, *map(str, wanted[n][1:])])}" for n in names)}

    def _subject(self, names: list[str]) -> str:
        return f"axis 0 of {listed([self.untrained.subgraph.inputs[name].label for name in names])}"

    def _decision(self, names: list[str], size: int, other: str, evidence: str) -> Decision:
        return Decision("batch_axis", self._subject(names), str(size), (other,), evidence, "--input")
