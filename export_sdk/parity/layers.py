"""Compares two forms of a model layer by layer, and names the first layer that diverges."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import Graph, node_of, reachable
from export_sdk.parity.attribution import Attribution
from export_sdk.parity.budget import Search
from export_sdk.parity.matching import activations, counterparts, layer_inputs
from export_sdk.parity.metrics import Error, problem
from export_sdk.parity.probe import UNMEASURABLE, OutOfTime, Probe
from export_sdk.parity.verdict import Mark, sqnr_of, worst_output
from export_sdk.records import Arrays, Hop, LayerParity
from export_sdk.runners.base import Runner

FAULTY_LAYER = "the layer that diverges"
OUT_OF_TIME = f"the search for {FAULTY_LAYER} ran out of time"
# Layers are fetched a window at a time, so memory does not grow with the model's depth.
_WINDOW_BYTES = 128 * 2**20
_FIRST_WINDOW, _LARGEST_WINDOW = 64, 4096
_MAX_TRIED_SUSPECTS = 64


@dataclass(frozen=True)
class Runnable:
    """A graph, and a runner that computes its tensors: all of them, or only `tensors`."""

    graph: Graph
    runner: Runner
    tensors: Collection[str] | None = None


def explain(
    hop: Hop,
    reference: Runnable,
    target: Runnable,
    samples: Samples,
    mark: Mark,
    renames: Mapping[str, str] | None = None,
    seconds: float | None = None,
) -> Hop:
    """The hop with the layers of its worst sample, and the first divergence in its reason too.

    The hop and the samples use the target's names, and the layers the reference's; `renames` leads from those to the
    target's. The reference must accept inner tensors in its feed. No new run starts after `seconds`, by default
    those of the budget: the hop then has the layers compared so far, and its reason says so.
    """
    if not hop.outputs:
        return hop
    worst, renames = worst_output(hop), renames or {}
    if worst.slack_db is not None and worst.slack_db < 0 and worst.task_sqnr_db is not None:
        # Layers have no task, so they are held to the plain SQNR at which this output would have passed.
        mark = replace(mark, min_sqnr_db=max(mark.min_sqnr_db or 0, sqnr_of(worst) - worst.slack_db))
    feed = samples[worst.worst_sample]
    outputs = list(dict.fromkeys([worst.name, *(output.name for output in hop.outputs)]))
    layers = activations(target.graph, feed)
    if target.tensors is not None:
        layers = list(filter(set(target.tensors).__contains__, layers))
    names: dict[str, str] = {}
    if reference.graph is not target.graph:
        # A renamed endpoint may have taken the name of another tensor of the reference.
        strangers = [
            name for name in (*feed, *outputs) if name not in reference.graph or renames.get(name, name) != name
        ]
        ends = {new: old for old, new in renames.items() if new in strangers}
        names = counterparts(layers, reference.graph, [ends.get(name, name) for name in feed], renames)
        layers, names = list(names), names | ends
    before = layer_inputs(target.graph, list(dict.fromkeys([*layers, *outputs])), feed)
    with Search(FAULTY_LAYER, seconds) as search:
        probe = Probe(reference.runner, target.runner, feed, names, worst.name, worst.slice, search)
        comparison = _Comparison(probe, target.graph, before, mark)
        comparison.run(outputs)
    rows, cause = comparison.rows, comparison.cause
    if cause in rows:
        rows[cause] = replace(rows[cause], diverged=True)
    first = cause and node_of(names.get(cause, cause))
    blame = f"the first layer that diverges is {first!r}" if first else ""
    unfinished = _what_is_known(rows.values(), len(before), first) if comparison.is_unfinished else ""
    reason = "; ".join(filter(None, [hop.reason, blame, unfinished]))
    return replace(hop, layers=tuple(rows.values()), first_divergence=first, reason=reason)


def _what_is_known(rows: Collection[LayerParity], total: int, cause: str | None) -> str:
    known = f"{OUT_OF_TIME} with {len(rows)} of {total} layers compared"
    differing = next((row.name for row in rows if row.diverged), None)
    return f"{known}, of which {differing!r} is the first past the mark" if differing and not cause else known


class _Comparison:
    """`rows` get the error of each layer that both runners give, and `cause` the layer behind the probe's output's."""

    def __init__(self, probe: Probe, graph: Graph, before: Mapping[str, set[str]], mark: Mark) -> None:
        self._probe, self._graph, self._before, self._mark = probe, graph, before, mark
        self._relevant = reachable([probe.output], before.__getitem__)
        self._tried = 0
        self.rows: dict[str, LayerParity] = {}
        self.cause: str | None = None
        self.is_unfinished = False

    def run(self, outputs: Sequence[str]) -> None:
        probe, total = self._probe, len(self._before)
        try:
            attribution = Attribution(probe, self._mark, outputs)
            for expected, actual in _windows(probe, self._before):
                self._add(expected, actual, attribution)
                probe.search.report(f"Comparing layers: {len(self.rows)} of {total}", len(self.rows) / total)
            if self.cause is None and attribution.output_is_wrong:
                self.cause = attribution.bisect(self._before)
        except OutOfTime:
            self.is_unfinished = True
            if self.cause is None:
                probe.search.give_up()

    def _add(self, expected: Arrays, actual: Arrays, attribution: Attribution) -> None:
        probe, mark = self._probe, self._mark
        own = _own_errors(probe, self._before, expected, actual)
        for layer in expected:
            name, error = probe.reference_names.get(layer, layer), probe.error(layer, expected[layer], actual[layer])
            figures = (*_figures(error), *_figures(own.get(layer)))
            self.rows[layer] = LayerParity(name, self._graph[layer].op, not mark.accepts(error), *figures)
        for layer in expected:
            is_wrong = self.rows[layer].diverged and layer in own and not mark.accepts(own[layer])
            if is_wrong and layer in self._relevant and self.cause is None and self._tried < _MAX_TRIED_SUSPECTS:
                self._tried += 1
                self.cause = layer if attribution.explains(layer, actual[layer]) else None


def _windows(probe: Probe, before: Mapping[str, set[str]]) -> Iterator[tuple[Arrays, Arrays]]:
    """The reference's values of some layers, and the target's of those and of their inputs."""
    layers, start, count = list(before), 0, _FIRST_WINDOW
    while start < len(layers):
        window = layers[start : start + count]
        expected = probe.expected(window)
        if not expected and len(window) > 1:
            count = len(window) // 2
            continue
        size = sum(value.nbytes for value in expected.values())
        start += len(window)
        count = max(1, min(4 * count, _LARGEST_WINDOW, len(window) * _WINDOW_BYTES // max(size, 1)))
        usable = [name for name, value in expected.items() if value.dtype.kind in "biufc" and not problem(value, value)]
        if usable:
            inputs = sorted({name for layer in usable for name in before[layer]})
            actual = probe.actual(list(dict.fromkeys([*usable, *inputs])))
            yield {name: expected[name] for name in usable if name in actual}, actual


def _own_errors(probe: Probe, before: Mapping[str, set[str]], expected: Arrays, actual: Arrays) -> dict[str, Error]:
    """Each layer's error when the reference computes it from the target's inputs.

    Layers that do not read each other share one run of the reference, so a few runs serve any number of layers.
    """
    turns: dict[str, int] = {}
    for layer in expected:
        taken = {turns.get(name) for name in before[layer]}
        turns[layer] = next(turn for turn in range(len(taken) + 1) if turn not in taken)
    fits = {name for name in actual if name not in expected or actual[name].shape == expected[name].shape}
    errors: dict[str, Error] = {}
    for turn in sorted(set(turns.values())):
        layers = [layer for layer in turns if turns[layer] == turn]
        given = {name: actual[name] for layer in layers for name in before[layer] & fits}
        for layer, value in probe.expected(layers, given).items():
            if not problem(value, value):
                errors[layer] = probe.error(layer, value, actual[layer])
    return errors


def _figures(error: Error | None) -> tuple[float | None, float | None]:
    return (None, None) if error is None or error is UNMEASURABLE else (error.relative, error.sqnr_db)
