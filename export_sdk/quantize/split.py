"""Decides which samples calibrate and which are judged. No sample does both."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.calls import with_states
from export_sdk.feeds.contents import find_contents
from export_sdk.feeds.load import load_samples
from export_sdk.feeds.random import random_samples
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.options.config import AccuracyOptions
from export_sdk.quantize.coverage import uncovered_nodes
from export_sdk.quantize.network import Network
from export_sdk.quantize.record import SampleSource
from export_sdk.quantize.refusal import lacks_samples, samples_needed
from export_sdk.records import Arrays
from export_sdk.runners.tensorflow import TensorFlowRunner

_RANDOM_SAMPLES = 32
_ONE_IN = 4


@dataclass(frozen=True)
class Split:
    """The calibration samples, and the positions of the `judged` ones. `copies` of those were left out of the first."""

    source: SampleSource
    calibration: Samples
    judged: list[int]
    copies: int


# Gives the split for a part of a model, which follows from that of the whole.
Splitter = Callable[[], Split]


def hold_out(count: int, seed: int) -> tuple[list[int], list[int]]:
    """The positions of about three quarters of the samples, and of the rest, each in a seeded random order."""
    order = np.random.default_rng(seed).permutation(count).tolist()
    held = max(1, count // _ONE_IN) if count > 1 else 0
    return order[held:], order[:held]


def choose_split(
    samples: Samples, network: Network, model: InferenceGraph, config: AccuracyOptions, splitter: Splitter | None
) -> Split:
    """A network that its trained ranges cover is calibrated only if there is data to spare, and a use for it."""
    uncovered = uncovered_nodes(network) if network.trained else None
    has_spare = config.calibration is not None or (config.samples is not None and len(samples) > 1)
    has_use = config.precision == "auto" or any(map(network.is_tunable, network.layers))
    if uncovered == [] and not (has_spare and has_use):
        return Split("trained", samples.subset([]), list(range(len(samples))), 0)
    if lacks_samples(config) or (uncovered and not has_spare and not config.random_calibration):
        raise samples_needed(config, uncovered or ())
    return splitter() if splitter else split_samples(samples, model, config)


def given_samples(
    samples: Samples, model: InferenceGraph, config: AccuracyOptions, splitter: Splitter | None
) -> Iterator[Arrays]:
    """Those to judge, then those of --calibration, which are loaded only when they are reached."""
    yield from samples
    if config.calibration is not None:
        yield from (splitter() if splitter else split_samples(samples, model, config)).calibration


def split_samples(samples: Samples, model: InferenceGraph, config: AccuracyOptions) -> Split:
    source: SampleSource
    judged, inputs = list(range(len(samples))), model.own_inputs
    if config.calibration is not None:
        source, offered = "calibration", _with_real_states(load_samples(config, inputs, config.calibration), model)
    elif config.random_calibration:
        contents = find_contents(model.graph, inputs, model.types)
        drawn = random_samples(inputs, _RANDOM_SAMPLES, config.seed + 1, config.input_range, contents)
        source, offered = "random", _with_real_states(drawn, model)
    elif len(samples) < 2:
        cause = "Quantising needs at least two samples, one to calibrate and another to judge, and there is one."
        raise InputError(cause, "Give more with --samples (50 to 100 is usual), or others with --calibration.")
    else:
        kept, judged = map(sorted, hold_out(len(samples), config.seed))
        if model.state:
            # Calls in a row, so that the judged ones carry their own state.
            kept, judged = list(range(len(kept))), list(range(len(kept), len(samples)))
        source, offered = "split", samples.subset(kept)
    taken = {_digest(samples[index]) for index in judged}
    calibration = offered.subset(index for index, sample in enumerate(offered) if _digest(sample) not in taken)
    if not calibration:
        cause = "Every calibration sample is also a judged one, so the verdict would say nothing about new data."
        raise InputError(cause, "Give different samples. Without --calibration, --samples is split.")
    return Split(source, calibration, judged, len(offered) - len(calibration))


def split_at(whole: Splitter, model: InferenceGraph, part: InferenceGraph) -> Split:
    """The whole model's split, with the values that its calibration samples give to this part."""
    split = whole()
    tensors = {end.name: end.name if end.name in model.graph else end.source for end in part.inputs}
    with TensorFlowRunner(model.graph) as runner:
        results = [runner.run(feed, list(tensors.values())) for feed in split.calibration]
    feeds = [{name: values[tensor] for name, tensor in tensors.items()} for values in results]
    return replace(split, calibration=replace(split.calibration, load=feeds.__getitem__, labels=None))


def _with_real_states(samples: Samples, model: InferenceGraph) -> Samples:
    if not model.state:
        return samples
    with TensorFlowRunner(model.graph) as runner:
        return with_states(samples, runner.run, model.state, model.initial_state)


def _digest(sample: Arrays) -> bytes:
    return hashlib.sha256(b"".join(sample[name].tobytes() for name in sorted(sample))).digest()
