"""What keeps an untrained model from being exported, in the words that the user reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from export_sdk.errors import listed
from export_sdk.graph.ir import with_port
from export_sdk.graph.safety import explain_hazards
from export_sdk.training.augmentation import augmented_tensors
from export_sdk.training.moving_statistics import BATCH_NORM_FIX
from export_sdk.training.naming import spec_to_paste
from export_sdk.training.state import State
from export_sdk.training.subgraph import Subgraph
from export_sdk.training.untrain import Untrained


@dataclass(frozen=True)
class Obstacle:
    """One reason to refuse an export, and what to do about it."""

    kind: Literal["endpoints", "state", "statistics", "unsafe", "random"]
    cause: str
    fix: str


def find_obstacles(untrained: Untrained) -> Iterator[Obstacle]:
    """All of them. An earlier one may be the cause of later ones."""
    yield from _endpoint_obstacles(untrained.subgraph, has_state=bool(untrained.state))
    if augmented := augmented_tensors(untrained.live, untrained.subgraph.own_inputs, untrained.random):
        # The seeds of its random numbers would be reported as state.
        yield _augmentation_obstacle(untrained, augmented)
        return
    yield from _state_obstacles(untrained.state)
    for tensor, variables in untrained.statistics.ambiguous.items():
        cause = f"Batch norm has training baked in, and several variables average {tensor!r}: {listed(variables)}."
        yield Obstacle("statistics", cause, "Build the inference graph with --builder, or add --batch-norm batch.")
    if sums := untrained.statistics.sums:
        cause = f"Batch norm has training baked in, and {listed(sums, 4)} hold sums of its statistics, not averages."
        yield Obstacle("statistics", cause, "Build the inference graph with --builder, or add --batch-norm batch.")
    if untrained.statistics.baked and (stale := untrained.statistics.untrained):
        cause = f"Batch norm has training baked in, and its moving statistics were never updated: {listed(stale, 4)}."
        yield Obstacle("statistics", cause, BATCH_NORM_FIX)
    if untrained.unsafe:
        yield Obstacle("unsafe", *explain_hazards(untrained.live, untrained.unsafe))
    if random := untrained.random:
        cause = f"Random numbers remain on the way to the outputs, from {listed(random, 4)}, and are no known dropout."
        fix = f"Feed them with --input {_drawn(untrained)!r}, fix them with --const, or choose an earlier --output."
        yield Obstacle("random", cause, fix)


def _drawn(untrained: Untrained) -> str:
    random = untrained.random
    return with_port(next((name for name in random if "KeyCounter" not in untrained.live[name].op), random[0]))


def _augmentation_obstacle(untrained: Untrained, augmented: Sequence[str]) -> Obstacle:
    names = untrained.subgraph.names
    cause = "The model was saved with its data augmentation on: random numbers change the input before any layer."
    cut = " ".join(f"--input {spec_to_paste(names.label(tensor), names.shape(tensor))}" for tensor in augmented)
    fix = (
        "Export its Keras file, or save it again with training=False. "
        f"Or cut with {cut}, and scale the input yourself as the model does before there. "
        f"If the noise is meant, feed it with --input {_drawn(untrained)!r}."
    )
    return Obstacle("random", cause, fix)


def _state_obstacles(states: Sequence[State]) -> Iterator[Obstacle]:
    if not states:
        return
    cause = f"The model keeps state between calls in the variables {listed([state.label for state in states])}"
    if hindered := next((state for state in states if state.hindrance), None):
        cause += f". {hindered.label!r} cannot become an input and an output: {hindered.hindrance}."
        other = "keep the stored values with --state reset" if hindered.is_loose else "set its value with --const"
        yield Obstacle("state", cause, f"Build it with the state as inputs and outputs, or {other}.")
    else:
        cause += ", and the graph does not show whether their updates are the model's or are left over from training."
        fix = "Add --state carry to hand them from call to call, or --state reset to start each from the stored values."
        yield Obstacle("state", cause, fix)


def _endpoint_obstacles(subgraph: Subgraph, has_state: bool) -> Iterator[Obstacle]:
    names, endpoints = subgraph.names, subgraph.endpoints
    named = {name: end.label for name, end in endpoints.inputs.items() if end.is_named}
    for switch in subgraph.switches:
        if switch.node in named:
            cause = f"--input {named[switch.node]!r} is {switch.reason}, not data."
            yield Obstacle("endpoints", cause, "Leave it out, and the export pins it; or set it with --const.")
    if dead := [endpoints.outputs[name].label for name in subgraph.resolved.dead_outputs]:
        cause = f"{listed(dead)} exists only in training."
        yield Obstacle("endpoints", cause, "Choose an output after the branches join.")
    # An input may reach the outputs through the state alone.
    read = subgraph.resolved.graph if has_state else ()
    if unused := [named[name] for name in subgraph.unused_inputs if name in named and name not in read]:
        cause = f"The outputs do not depend on --input {listed(unused)}."
        yield Obstacle("endpoints", cause, "Leave it out, or choose outputs that come after it.")
    if not subgraph.own_inputs and not has_state:
        yield Obstacle("endpoints", "The outputs depend on no input.", "Name the tensor to feed with --input.")
    unnamed = [end for end in subgraph.own_inputs.values() if not end.is_named]
    flags = [end for end in unnamed if end.dtype == "bool" and names.shape(end.tensor) in (None, ())]
    # To feed a flag or a noise level says nothing about the other inputs.
    names_data = not named.keys() <= {setting.node for setting in subgraph.settings}
    if missing := flags or (unnamed if names_data else []):
        cause = f"The outputs also need {listed([end.label for end in missing])}, which is no training switch."
        spec = spec_to_paste(missing[0].label, names.shape(missing[0].tensor))
        fix = f"Feed it with --input {spec}, or fix it with --const {missing[0].label}=VALUE."
        yield Obstacle("endpoints", cause, fix)
