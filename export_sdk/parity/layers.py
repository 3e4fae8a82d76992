"""Compares two forms of a model layer by layer, and names the first layer that diverges."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import Graph, node_of
from export_sdk.parity.culprit import Trial, ancestors
from export_sdk.parity.matching import activations, counterparts, layer_inputs
from export_sdk.parity.metrics import Error, problem
from export_sdk.parity.probe import UNMEASURABLE, Probe
from export_sdk.parity.verdict import Mark
from export_sdk.records import Arrays, Hop, LayerParity, Slice
from export_sdk.runners.base import Runner

SECONDS = 300.0
# Layers are fetched a window at a time, so memory does not grow with the model's depth.
_WINDOW_BYTES = 128 * 2**20
_FIRST_WINDOW, _LARGEST_WINDOW = 64, 4096
_MAX_TRIED_SUSPECTS = 64


def compare_layers(
    graph: Graph,
    reference: Runner,
    target: Runner,
    feed: Arrays,
    tensors: Sequence[str],
    mark: Mark,
    *,
    outputs: Sequence[str],
    part: Slice | None = None,
    reference_names: Mapping[str, str] | None = None,
    seconds: float = SECONDS,
) -> tuple[tuple[LayerParity, ...], str | None]:
    """The error of each of `tensors`, which are in graph order, and the node to blame for the first of `outputs`.

    `graph`, `feed`, `tensors` and `outputs` use the target's names; `reference_names` gives the reference's where they
    differ, and the result uses those. The reference must accept inner tensors in its feed. A tensor that a runner
    leaves out of its answer is skipped. No new run starts after `seconds`.
    """
    names = reference_names or {}
    probe = Probe(reference, target, feed, names, outputs[0], part, time.monotonic() + seconds)
    before = layer_inputs(graph, list(dict.fromkeys([*tensors, *outputs])), feed)
    trial = Trial(probe, mark, outputs)
    relevant = ancestors(before, probe.output)
    rows: dict[str, LayerParity] = {}
    guilty, tried = None, 0
    for expected, actual in _windows(probe, before):
        own = _own_errors(probe, before, expected, actual)
        for layer in expected:
            error = probe.error(layer, expected[layer], actual[layer])
            rows[layer] = _row(names.get(layer, layer), graph[layer].op, mark, error, own.get(layer))
            suspect = layer in relevant and rows[layer].diverged and layer in own and not mark.accepts(own[layer])
            if suspect and guilty is None and tried < _MAX_TRIED_SUSPECTS and not probe.out_of_time:
                tried += 1
                guilty = layer if trial.convicts(layer, actual[layer]) else None
    if guilty is None and trial.output_is_wrong:
        guilty = trial.bisect(before) or _start_of_lasting_error(before, rows, probe.output)
    if guilty in rows:
        rows[guilty] = replace(rows[guilty], diverged=True)
    return tuple(rows.values()), guilty and node_of(names.get(guilty, guilty))


def explain(
    hop: Hop,
    graph: Graph,
    reference: Runner,
    target: Runner,
    samples: Samples,
    mark: Mark,
    *,
    tensors: Collection[str] | None = None,
    source: Graph | None = None,
    renames: Mapping[str, str] | None = None,
    seconds: float = SECONDS,
) -> Hop:
    """The hop with the layers of its worst sample, and the first divergence in its reason too.

    `graph` names the target's tensors, and `tensors` says which of them it can give (all, by default). Where the
    reference runs another graph, that is `source`, and `renames` leads from its tensors to those of `graph`.
    """
    if not hop.outputs:
        return hop
    worst = min(hop.outputs, key=lambda o: (o.passed, UNMEASURABLE.sqnr_db if o.sqnr_db is None else o.sqnr_db))
    feed = samples[worst.worst_sample]
    offered = None if tensors is None else set(tensors)
    layers = [name for name in activations(graph, feed) if offered is None or name in offered]
    outputs = list(dict.fromkeys([worst.name, *(output.name for output in hop.outputs)]))
    names: dict[str, str] = {}
    if source is not None:
        renames = renames or {}
        ends = {new: old for old, new in renames.items() if new not in source and (new in feed or new in outputs)}
        names = counterparts(layers, source, [ends.get(name, name) for name in feed], renames)
        layers, names = list(names), names | ends
    rows, first = compare_layers(
        graph, reference, target, feed, layers, mark,
        outputs=outputs, part=worst.slice, reference_names=names, seconds=seconds,
    )  # fmt: skip
    blame = f"the first layer that diverges is {first!r}" if first else ""
    return replace(hop, layers=rows, first_divergence=first, reason="; ".join(filter(None, [hop.reason, blame])))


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
            actual = probe.actual(
                list(dict.fromkeys([*usable, *sorted(set().union(*map(before.__getitem__, usable)))]))
            )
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


def _row(name: str, op: str, mark: Mark, error: Error, own: Error | None) -> LayerParity:
    row = LayerParity(name, op, not mark.accepts(error))
    if error is not UNMEASURABLE:
        row = replace(row, relative_error=error.relative, sqnr_db=error.sqnr_db)
    if own is not None and own is not UNMEASURABLE:
        row = replace(row, own_relative_error=own.relative, own_sqnr_db=own.sqnr_db)
    return row


def _start_of_lasting_error(before: Mapping[str, set[str]], rows: Mapping[str, LayerParity], output: str) -> str | None:
    """The first layer from which the error stays past the mark all the way to the output."""
    diverged = {layer for layer, row in rows.items() if row.diverged}
    lasting = ancestors({layer: inputs & diverged for layer, inputs in before.items()}, output) & diverged
    return next((layer for layer in rows if layer in lasting), None)
