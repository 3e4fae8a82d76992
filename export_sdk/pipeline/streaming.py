"""--stream: a recurrent model takes a few steps a call, if calls in a row give what the whole sequence does."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.calls import in_a_row
from export_sdk.feeds.contents import find_contents
from export_sdk.feeds.random import random_samples
from export_sdk.graph.ir import placeholder
from export_sdk.graph.passes.loops.schedule import NotUnrollable
from export_sdk.graph.passes.loops.unroll import start_values
from export_sdk.options.config import GraphOptions
from export_sdk.parity.metrics import measure, problem
from export_sdk.pipeline.draft import Draft, make_draft
from export_sdk.pipeline.rows import ROUNDING
from export_sdk.records import Arrays, Change, Decision
from export_sdk.runners.source import SourceRunner
from export_sdk.runners.tensorflow import GraphRunError
from export_sdk.training.loop_state import with_loop_state
from export_sdk.training.untrain import Untrained, untrain

# A layer that reaches further than the sequence is long would see only padding, both whole and in calls.
_LEAST_STEPS = 256
_LEAST_CALLS = 4
# The second is for a root or a logarithm.
_RANGES = ((-1.0, 1.0), (0.01, 1.0))
# A model made for pixels or for 16-bit sound hardly responds to those, whatever it does with the steps.
_SCALES = (1, 2**8, 2**15)
# Large inputs round more coarsely. A change in their last digits shows how far that carries.
_NUDGE = 1e-6
_NOISE_MARGIN = 10
_WHOLE = "Leave out --stream, and give --input the whole sequence."


def streamed(untrained: Untrained, options: GraphOptions) -> Draft:
    whole = make_draft(untrained, options)
    if untrained.carried or options.state == "reset":
        raise InputError("--stream adds state to a model that has none, and carries it.", "Leave out --stream.")
    starts = _state_of_loops(whole)
    subgraph, carried = with_loop_state(untrained.subgraph, starts)
    result = untrain(subgraph, options.batch_norm)
    result = replace(result, altered=result.altered or subgraph.graph, carried=carried)
    draft = make_draft(result, options)
    evidence = _proof(whole, draft, dict(carried.pairs.values()), list(starts.values()))
    decision = Decision("state", "the state of the loops", "inputs and outputs", ("none",), evidence, "--stream")
    change = Change("stream", "Made inputs and outputs of the loops' state.", tuple(starts))
    drafted = draft.choices[len(result.choices) :]
    result = replace(result, changes=[*result.changes, change], choices=[*result.choices, decision])
    return replace(draft, untrained=result, choices=(*result.choices, *drafted))


def _state_of_loops(whole: Draft) -> Arrays:
    try:
        starts = start_values(whole.cleaner.graph)
    except NotUnrollable as reason:
        cause = f"--stream needs loops that can be unrolled, and {reason}."
        raise InputError(cause, "Give --input the few steps of one call, or leave out --stream.") from reason
    # Integers count the steps.
    if not (state := {name: value for name, value in starts.items() if value.dtype.kind == "f"}):
        cause = "--stream needs a recurrent loop whose state starts from constants, and the model has none."
        raise InputError(cause, "Leave it out. Where the state is fed already, declare it with --state-pair.")
    return state


def _time_axes(whole: Draft) -> dict[str, int]:
    """Of each input, the first axis after the batch whose size the source leaves open."""
    subgraph, axes = whole.untrained.subgraph, {}
    for name, end in subgraph.inputs.items():
        declared = subgraph.names.shape(end.tensor) or (None, None)
        # With a fixed second axis and an open first, time comes before the batch.
        open_axes = [axis for axis in (*range(1, len(declared)), 0) if declared[axis] is None]
        if not open_axes or len(declared) < 2:
            raise InputError(f"--stream needs an axis of time whose size is open, and {end.label!r} has none.", _WHOLE)
        axes[name] = open_axes[0]
    return axes


def _proof(whole: Draft, in_calls: Draft, state: Mapping[str, str], initial: Sequence[np.ndarray]) -> str:
    axes, outputs = _time_axes(whole), whole.untrained.subgraph.endpoints.outputs
    steps = min(endpoint.shape[axes[endpoint.name]] or 1 for endpoint in whole.inputs)
    count = max(_LEAST_CALLS, math.ceil(_LEAST_STEPS / steps))
    contents = find_contents(whole.cleaner.graph, whole.inputs, whole.cleaner.types)
    first = dict(zip(state, initial, strict=True))
    with SourceRunner(in_calls.source) as runner:

        def tried(scale: float) -> tuple[list[Arrays], list[Arrays]]:
            for low, high in _RANGES:
                feeds = list(random_samples(whole.inputs, count, 0, (low * scale, high * scale), contents))
                calls = list(in_a_row(runner.run, (feed | first for feed in feeds), list(outputs), state))
                if _are_finite(calls):
                    break
            return feeds, calls

        for scale in _SCALES:
            try:
                feeds, calls = tried(scale)
            except GraphRunError:
                if scale == 1:
                    raise
                continue
            if scale == 1 or _are_finite(calls):
                _refuse_difference(whole, feeds, calls, axes, allows_noise=scale != 1)
    return f"{count} calls in a row give what the source gives for all {count * steps} steps at once"


def _are_finite(calls: Sequence[Arrays]) -> bool:
    return not any(problem(value, value) for call in calls for value in call.values())


def _refuse_difference(
    whole: Draft, feeds: Sequence[Arrays], calls: Sequence[Arrays], axes: Mapping[str, int], allows_noise: bool
) -> None:
    expected = _whole_sequence(whole, feeds, axes)
    nudged = _whole_sequence(whole, _nudged(feeds), axes) if allows_noise else expected
    for name, end in whole.untrained.subgraph.endpoints.outputs.items():
        wanted = expected[name]
        joined = _joined([call[name] for call in calls], wanted.shape)
        noise = 0 if problem(wanted, nudged[name]) else measure(wanted, nudged[name]).relative
        if problem(wanted, joined) or measure(wanted, joined).relative > max(ROUNDING, _NOISE_MARGIN * noise):
            cause = (
                f"{len(calls)} calls in a row do not give the {end.label!r} of the whole sequence: "
                "the model looks ahead, or looks back through a layer that is no loop."
            )
            raise InputError(cause, _WHOLE)


def _nudged(feeds: Sequence[Arrays]) -> list[Arrays]:
    generator = np.random.default_rng(0)

    def nudged(value: np.ndarray) -> np.ndarray:
        factors = 1 + generator.uniform(-_NUDGE, _NUDGE, value.shape)
        return (value * factors).astype(value.dtype) if value.dtype.kind == "f" else value

    return [{name: nudged(value) for name, value in feed.items()} for feed in feeds]


def _whole_sequence(whole: Draft, feeds: Sequence[Arrays], axes: Mapping[str, int]) -> Arrays:
    graph = whole.source.graph.with_nodes(
        [*whole.source.graph, *(placeholder(e.name, e.dtype, None) for e in whole.inputs)]
    )
    sequence = {name: np.concatenate([feed[name] for feed in feeds], axis) for name, axis in axes.items()}
    try:
        with SourceRunner(replace(whole.source, graph=graph)) as runner:
            return runner.run(sequence, whole.untrained.subgraph.outputs)
    except GraphRunError as error:
        raise InputError(
            "The source does not take a longer sequence, so nothing can prove --stream.", _WHOLE
        ) from error


def _joined(parts: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Along the axis that grows with the sequence. An output without one is that of the last step."""
    growing = [axis for axis, sizes in enumerate(zip(parts[0].shape, shape, strict=False)) if sizes[0] != sizes[1]]
    return np.concatenate(parts, growing[0]) if growing else parts[-1]
