"""Compares two forms of a model layer by layer, and names the first layer that diverges."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import Graph, node_of, reachable
from export_sdk.parity.attribution import Attribution
from export_sdk.parity.matching import activations, counterparts, layer_inputs
from export_sdk.parity.metrics import Error, problem
from export_sdk.parity.probe import UNMEASURABLE, Probe
from export_sdk.parity.verdict import Mark, sqnr_of, worst_output
from export_sdk.records import Arrays, Hop, LayerParity
from export_sdk.runners.base import Runner

SECONDS = 300.0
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
    seconds: float = SECONDS,
) -> Hop:
    """The hop with the layers of its worst sample, and the first divergence in its reason too.

    The hop and the samples use the target's names, and the layers the reference's; `renames` leads from those to the
    target's. The reference must accept inner tensors in its feed. No new run starts after `seconds`.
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
    probe = Probe(reference.runner, target.runner, feed, names, worst.name, worst.slice, time.monotonic() + seconds)
    rows, first = _compare_layers(probe, target.graph, layers, outputs, mark)
    blame = f"the first layer that diverges is {first!r}" if first else ""
    return replace(hop, layers=rows, first_divergence=first, reason="; ".join(filter(None, [hop.reason, blame])))


def _compare_layers(
    probe: Probe, graph: Graph, layers: Sequence[str], outputs: Sequence[str], mark: Mark
) -> tuple[tuple[LayerParity, ...], str | None]:
    """The error of each layer that both runners give, and the node that causes that of the probe's output."""
    names = probe.reference_names
    before = layer_inputs(graph, list(dict.fromkeys([*layers, *outputs])), probe.feed)
    attribution = Attribution(probe, mark, outputs)
    relevant = reachable([probe.output], before.__getitem__)
    rows: dict[str, LayerParity] = {}
    cause, tried = None, 0
    for expected, actual in _windows(probe, before):
        own = _own_errors(probe, before, expected, actual)
        for layer in expected:
            error = probe.error(layer, expected[layer], actual[layer])
            figures = (*_figures(error), *_figures(own.get(layer)))
            rows[layer] = LayerParity(names.get(layer, layer), graph[layer].op, not mark.accepts(error), *figures)
            suspect = layer in relevant and rows[layer].diverged and layer in own and not mark.accepts(own[layer])
            if suspect and cause is None and tried < _MAX_TRIED_SUSPECTS and not probe.out_of_time:
                tried += 1
                cause = layer if attribution.explains(layer, actual[layer]) else None

    if cause is None and attribution.output_is_wrong:
        cause = attribution.bisect(before) or _start_of_lasting_error(before, rows, probe.output)
    if cause in rows:
        rows[cause] = replace(rows[cause], diverged=True)
    return tuple(rows.values()), cause and node_of(names.get(cause, cause))


def _windows(probe: Probe, before: Mapping[str, set[str]]) -> Iterator[tuple[Arrays, Arrays]]:
    """The reference's values of some layers, and the target's of those and of their inputs."""
    layers, start, count = list(before), 0, _FIRST_WINDOW
    while start < len(layers) and not probe.out_of_time:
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


def _start_of_lasting_error(before: Mapping[str, set[str]], rows: Mapping[str, LayerParity], output: str) -> str | None:
    """The first layer from which the error stays past the mark all the way to the output."""
    diverged = {layer for layer, row in rows.items() if row.diverged}
    lasting = reachable([output], lambda layer: before[layer] & diverged) & diverged
    return next((layer for layer in rows if layer in lasting), None)
