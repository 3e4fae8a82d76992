"""Tries an answer to an open question: the options that it makes, and what the source gives with them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.random import random_samples
from export_sdk.graph.ir import split_port
from export_sdk.options.config import GraphOptions
from export_sdk.options.specs import parse_const, parse_input, parse_tensor
from export_sdk.pipeline.draft import make_draft
from export_sdk.records import Endpoint
from export_sdk.runners.source import SourceRunner
from export_sdk.training.choices import Answer
from export_sdk.training.given import input_shape
from export_sdk.training.naming import Names, SourceTensor, spec_to_paste
from export_sdk.training.state_ends import untrain_with_state
from export_sdk.training.subgraph import Subgraph, find_subgraph

# Branches that agree on small values may part on large ones, as where only one of them clips.
_RANGES = ((-1.0, 1.0), (0.0, 1.0), (0.0, 255.0), (-0.01, 0.01), (-1e4, 1e4))


@dataclass(frozen=True)
class Outcome:
    """An answer as whole options, and what they lead to: `results` for each range of samples, or an `error`.

    It has neither where the user must fill in a value.
    """

    config: GraphOptions
    inputs: tuple[Endpoint, ...] = ()
    results: Sequence[Sequence[np.ndarray]] = ()
    error: InputError | None = None


def try_answers(subgraph: Subgraph, config: GraphOptions, answers: Iterable[Answer]) -> Outcome:
    """One answer for each open question of the subgraph."""
    model = subgraph.names.model
    for answer in answers:
        config = _answered(subgraph.names, config, answer)
    if config.builder and model.kind != "builder":
        return Outcome(_for_builder(subgraph, config))
    try:
        if _is_filled_in(config):
            subgraph = find_subgraph(model, config)
        config = _with_all_inputs(subgraph, config)
        if not _is_filled_in(config):
            return Outcome(config)
        draft = make_draft(untrain_with_state(find_subgraph(model, config), config), config)
    except InputError as error:
        return Outcome(config, error=error)
    results = []
    # An answer that random samples cannot run may still export, on real ones.
    with suppress(InputError), SourceRunner(draft.source) as runner:
        run = partial(runner.run, fetch=draft.untrained.subgraph.outputs)
        results = [list(run(random_samples(draft.inputs, 1, 0, bounds)[0]).values()) for bounds in _RANGES]
    return Outcome(config, draft.inputs, results)


def _answered(names: Names, config: GraphOptions, answer: Answer) -> GraphOptions:
    """An answer's input takes the place of the user's spec for the same tensor; other lists grow."""
    changes: dict[str, Any] = dict(answer.options)
    for name in changes.keys() & {"inputs", "outputs", "consts"}:
        earlier = getattr(config, name)
        if name == "inputs":
            named = {_tensor_of(names, spec) for spec in changes[name]}
            earlier = [spec for spec in earlier if _tensor_of(names, spec) not in named]
        changes[name] = tuple(dict.fromkeys([*earlier, *changes[name]]))
    return replace(config, **changes)


def _tensor_of(names: Names, spec: str) -> str:
    """Also of a spec that has capitals for sizes."""
    return names.find_input(spec if _parses(parse_input, spec) else spec.rpartition(":")[0])


def _with_all_inputs(subgraph: Subgraph, config: GraphOptions) -> GraphOptions:
    """Whoever names one input must name all, and so must whoever gives a size that the graph lacks."""
    names = subgraph.names
    settled = {_tensor_of(names, spec) for spec in config.inputs}
    settled |= {names.find(*parse_tensor(spec.rpartition("=")[0]), "--const")[0] for spec in config.consts}
    others = {end.label: _spec(names, end) for end in subgraph.own_inputs.values() if end.tensor not in settled}
    is_needed = config.inputs or not all(_parses(parse_input, spec) for spec in others.values())
    return replace(config, inputs=(*config.inputs, *others.values())) if is_needed else config


def _spec(names: Names, end: SourceTensor) -> str:
    """Without sizes where the graph has them, so that the batch axis is still decided by evidence."""
    shape = names.shape(end.tensor)
    # A port alone could be read as a size.
    needs_sizes = shape is None or None in shape[1:] or split_port(end.label)[1] > 0
    return spec_to_paste(end.label, shape) if needs_sizes else end.label


def _for_builder(subgraph: Subgraph, config: GraphOptions) -> GraphOptions:
    """Code takes inputs with sizes, and has none of the graph's tensors."""
    shapes = {name: input_shape(end, subgraph.names.shape(end.tensor)) for name, end in subgraph.own_inputs.items()}
    inputs = tuple(spec_to_paste(name, shape) for name, shape in shapes.items())
    return replace(config, graph=None, inputs=inputs, outputs=(), consts=())


def _is_filled_in(config: GraphOptions) -> bool:
    inputs = all(_parses(parse_input, spec) for spec in config.inputs)
    return inputs and all(_parses(parse_const, spec) for spec in config.consts)


def _parses(parse: Callable[[str], object], spec: str) -> bool:
    try:
        parse(spec)
    except InputError:
        return False
    return True
