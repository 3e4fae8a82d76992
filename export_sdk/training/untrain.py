"""Takes out of a subgraph the training that no switch turns off, and finds what is left of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from export_sdk.errors import listed
from export_sdk.graph import ops
from export_sdk.graph.cut import bypass, without_side_effects
from export_sdk.graph.ir import Graph
from export_sdk.graph.safety import hazards
from export_sdk.records import Change, Finding
from export_sdk.training.averages import find_averages
from export_sdk.training.choices import Choice
from export_sdk.training.empty_ranges import empty_ranges, with_lower_ends
from export_sdk.training.fixed_dropout import fixed_noise, noise_changes, noise_choices, with_means
from export_sdk.training.moving_statistics import Statistics, find_statistics, use_moving_statistics
from export_sdk.training.state import Carried, State, find_state
from export_sdk.training.stored_ranges import range_updates, range_variables
from export_sdk.training.subgraph import Subgraph


@dataclass(frozen=True)
class Untrained:
    """A subgraph at inference, still with its variables. It may not be fit to export: see `find_obstacles`.

    `live` has the branches that are taken. `altered` has all, with the same rewrites; it is None where none was made.
    `random` are the nodes of `live` that draw numbers, and `unsafe` gives the reason for each that must not run.
    `choices` include those of the subgraph. `updating` is `live` with its updates and control edges.
    """

    subgraph: Subgraph
    live: Graph
    altered: Graph | None
    state: Sequence[State]
    statistics: Statistics
    random: Sequence[str]
    unsafe: Mapping[str, str]
    changes: Sequence[Change]
    findings: Sequence[Finding]
    choices: Sequence[Choice]
    updating: Graph
    carried: Carried | None = None


def untrain(subgraph: Subgraph, batch_norm: str) -> Untrained:
    """`batch_norm` is "moving", or "batch" to leave the statistics of each batch in use."""
    whole, resolved, outputs = subgraph.names.graph, subgraph.resolved, subgraph.outputs
    live, branched = resolved.graph, subgraph.graph
    rewrites: list[Change] = []
    if noises := fixed_noise(subgraph):
        live, branched = with_means(live, noises, {}), with_means(branched, noises, resolved.ports)
        rewrites += noise_changes(noises)
    if shortcuts := range_updates(resolved.graph):
        live = bypass(live, shortcuts)
        branched = bypass(branched, {node: resolved.ports.get(t, t) for node, t in shortcuts.items()})
        text = "FakeQuant nodes use their stored ranges, not each batch's."
        rewrites.append(Change("stored_ranges", text, tuple(shortcuts), alters_meaning=True))
    if emptied := empty_ranges(live):
        live, branched = with_lower_ends(live, emptied), with_lower_ends(branched, emptied)
        text = "Constants whose quantised range is all but empty take its lower end, where TensorFlow gives NaN."
        rewrites.append(Change("empty_ranges", text, tuple(emptied), alters_meaning=True))

    # State is looked for only now, since the seed of a dropout that went is none.
    used = live.upstream(outputs, controls=False)
    activations = live.downstream(subgraph.inputs, not_through=ops.SHAPE_READERS) & used
    averages = find_averages(whole, activations)
    exempt = {*subgraph.pins, *range_variables(live)}
    state = find_state(subgraph, live, activations, exempt, set().union(*averages.values()))

    statistics = find_statistics(subgraph.names.model, live, used, averages, batch_norm)
    if statistics.baked and not statistics.ambiguous:
        live = use_moving_statistics(live, whole, statistics.baked)
        branched = use_moving_statistics(branched, whole, statistics.baked)
        text = "Batch norm had training baked in, and now uses its moving statistics."
        rewrites.append(Change("batch_norm", text, tuple(statistics.baked), alters_meaning=True))

    changes = [*_switch_changes(subgraph), *rewrites]
    pure = without_side_effects(live, outputs)
    if len(pure) < len(live):
        changes.append(Change("side_effects", "Removed update ops, asserts and control edges."))
    random = [node.name for node in pure if ops.is_random(node.op)]
    altered, findings = branched if rewrites else None, list(_findings(subgraph, statistics))
    choices = [*subgraph.choices, *noise_choices(subgraph, noises), *statistics.choices]
    unsafe = hazards(pure)
    return Untrained(subgraph, pure, altered, state, statistics, random, unsafe, changes, findings, choices, live)


def _switch_changes(subgraph: Subgraph) -> Iterator[Change]:
    for switch in subgraph.switches:
        if switch.overrides:
            label = subgraph.label(switch.node)
            text = f"Set {label!r}, {switch.reason} that was stored as in training, to {switch.value.tolist()}."
            yield Change("stored_switch", text, (switch.node,), alters_meaning=True)
    if subgraph.resolved.decided:
        yield Change("switches", "Resolved the training switches.", tuple(subgraph.resolved.decided))


def _findings(subgraph: Subgraph, statistics: Statistics) -> Iterator[Finding]:
    if unused := [end.label for name, end in subgraph.endpoints.consts.items() if name not in subgraph.resolved.graph]:
        yield Finding("info", None, f"The outputs do not depend on --const {listed(unused)}.")
    if statistics.untrained and not statistics.baked:
        message = "The moving statistics of batch norm still have their initial values."
        fix = "If it was trained, the update ops never ran: set the flag with --const, and --batch-norm batch."
        yield Finding("warning", statistics.untrained[0], message, fix, nodes=tuple(statistics.untrained))
