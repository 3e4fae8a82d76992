"""The pairs of a model's state: those that the export made of variables, and those that --state-pair declares."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed
from export_sdk.graph.inference import InferenceGraph, find_endpoint
from export_sdk.graph.loops import has_loop
from export_sdk.graph.tensors import static
from export_sdk.options.config import GraphOptions
from export_sdk.records import Endpoint, StatePair
from export_sdk.training.state import Carried


def with_state(model: InferenceGraph, carried: Carried | None, options: GraphOptions) -> InferenceGraph:
    inputs, outputs = ({end.name: end for end in side} for side in (model.inputs, model.outputs))
    state, initial = {}, {}
    made = [(*pair, carried.initial[variable]) for variable, pair in carried.pairs.items()] if carried else []
    for name, output, start in made:
        state[name], initial[name] = output, start[: inputs[name].shape[0]] if start.ndim else start
        if has_loop(model.graph):
            # Shapes are not followed through a loop that stays.
            outputs[output] = replace(outputs[output], shape=inputs[name].shape)
        if not initial[name].shape == inputs[name].shape == outputs[output].shape:
            cause = f"The state in {inputs[name].source!r} is {list(start.shape)}, which does not fit these inputs."
            raise InputError(cause, "Give --input the batch that the model was built for.")
    for text in options.state_pair:
        given, result = _declared(text, model)
        if given.name in state or result.name in state.values():
            raise InputError(f"--state-pair {text!r} names a tensor that is in another pair.", "Give each once.")
        state[given.name], initial[given.name] = result.name, np.zeros(static(given.shape) or (), given.dtype)
    if options.state_pair and options.state == "reset":
        raise InputError("--state reset carries no state, and --state-pair does.", "Give one of them.")
    if state and len(state) == len(inputs):
        raise InputError("Every input is state, so no sample could be fed.", "Leave one out of --state-pair.")
    return replace(model, outputs=tuple(outputs.values()), state=state, initial_state=initial)


def _declared(text: str, model: InferenceGraph) -> tuple[Endpoint, Endpoint]:
    first, sign, second = (part.strip() for part in text.partition("="))
    if not (first and sign and second):
        raise InputError(f"--state-pair {text!r} is not IN=OUT.", "Name an input and an output, as in h_in=h_out.")
    given, result = _endpoint(first, model.inputs, "input"), _endpoint(second, model.outputs, "output")
    if (given.shape, given.dtype) != (result.shape, result.dtype):
        kinds = [f"{end.source!r} is {end.dtype} {list(end.shape)}" for end in (given, result)]
        raise InputError(f"--state-pair {text!r} does not fit: {kinds[0]}, and {kinds[1]}.", "Pair equal tensors.")
    return given, result


def _endpoint(text: str, endpoints: Sequence[Endpoint], side: str) -> Endpoint:
    if found := find_endpoint(text, endpoints):
        return found
    fix = f"The {side}s are {listed([end.source for end in endpoints])}; --{side} chooses others."
    raise InputError(f"--state-pair {text!r} is no {side} of the export.", fix)


def write_state(folder: Path, model: InferenceGraph) -> tuple[StatePair, ...]:
    pairs = []
    for index, (name, output) in enumerate(model.state.items()):
        path = layout.INITIAL_STATE.format(index=index)
        (folder / path).parent.mkdir(exist_ok=True)
        np.save(folder / path, model.initial_state[name], allow_pickle=False)
        pairs.append(StatePair(name, output, path))
    return tuple(pairs)
