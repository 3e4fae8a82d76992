"""Cuts a model at its endpoints and turns its training off, refusing what cannot be made an inference graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from export_sdk.errors import InputError, listed
from export_sdk.graph import ops, safety
from export_sdk.graph.cut import bypass, cut, valid_name, without_side_effects
from export_sdk.graph.discovery.switches import controlling_nodes, default_value, find_switches
from export_sdk.graph.ir import Graph, Node, placeholder
from export_sdk.graph.passes import moving_statistics
from export_sdk.graph.resolve import Resolved, resolve
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.signatures import with_default_attrs
from export_sdk.graph.soundness import refuse_misfits
from export_sdk.graph.tensors import is_numeric
from export_sdk.options.config import GraphOptions
from export_sdk.records import Arrays, Change, Finding
from export_sdk.training import values
from export_sdk.training.endpoints import Chosen, Selection, known_shape, node_name, spec_to_paste
from export_sdk.training.fixed_dropout import fixed_dropouts
from export_sdk.training.naming import Names
from export_sdk.training.state import refuse_state
from export_sdk.training.statistics import moving_statistics as find_averages
from export_sdk.training.stored_ranges import range_updates, range_variables


@dataclass
class Untrained:
    """`live` has its switches resolved; `reference` still has them, to be fed with `fed`. Both keep their variables.

    `inputs` and `outputs` go by their node's name. `pins` are those of `fed` that the user is told about, by label.
    """

    live: Graph
    reference: Graph
    inputs: dict[str, Chosen]
    outputs: dict[str, Chosen]
    fed: Arrays
    pins: Arrays
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def untrain(names: Names, selection: Selection, config: GraphOptions) -> Untrained:
    return _Untrainer(names, selection, config).run()


class _Untrainer:
    def __init__(self, names: Names, selection: Selection, config: GraphOptions) -> None:
        self._names, self._model, self._whole, self._config = names, names.model, names.graph, config
        self._taken = self._whole.copy()
        self._inputs = {self._name(item): item for item in selection.inputs}
        self._consts = {
            self._name(item, self._whole[item.tensor].op in ops.VARIABLES): item for item in selection.consts
        }
        by_tensor = {item.tensor for item in (*selection.inputs, *selection.consts)}
        if both := [item.label for item in selection.outputs if item.tensor in by_tensor]:
            raise InputError(f"{both[0]!r} is both an input and an output.", "Choose a later tensor as the output.")
        self._outputs = {self._name(item): item for item in selection.outputs}
        self._ends = list(self._outputs)
        self._fed: Arrays = {name: item.value for name, item in self._consts.items() if item.value is not None}
        self._pins: Arrays = {self._consts[name].label: value for name, value in self._fed.items()}
        self._changes: list[Change] = []
        self._findings: list[Finding] = []

    def _name(self, item: Chosen, keep: bool = False) -> str:
        wanted = valid_name(node_name(item))
        if keep or wanted == item.tensor or (self._names.label(item.tensor) == item.label and ":" not in item.tensor):
            return item.tensor
        return self._taken.add(wanted, "NoOp")

    def run(self) -> Untrained:
        graph = self._cut(self._whole)
        self._pin_switches(graph)
        resolved = resolve(graph, {**self._settings(graph), **self._fed}, self._ends)
        if dead := [self._outputs[name].label for name in resolved.dead_outputs]:
            raise InputError(f"{listed(dead)} exists only in training.", "Choose an output after the branches join.")
        self._settle_inputs(resolved.graph)
        if resolved.decided:
            self._changes.append(Change("switches", "Resolved the training switches.", tuple(resolved.decided)))
        live, altered = self._alter_meaning(resolved, graph)
        before = len(live)
        live = without_side_effects(live, self._ends)
        if len(live) < before:
            self._changes.append(Change("side_effects", "Removed update ops, asserts and control edges."))
        safety.refuse_unsafe(live)
        safety.refuse_random(live)
        reference = self._reference(graph, altered, live)
        fed = {name: value for name, value in self._fed.items() if name in reference or name in live}
        return Untrained(live, reference, self._inputs, self._outputs, fed, self._pins, self._changes, self._findings)

    def _cut(self, graph: Graph, place: Callable[[str], str] = str) -> Graph:
        """`place` gives the name in this graph of a tensor of the flat one."""
        fed: dict[str, Node] = {}
        for name, item in {**self._inputs, **self._consts}.items():
            if self._whole[item.tensor].op not in ops.VARIABLES or name in self._inputs:
                shape = declared_shape(self._whole, item.tensor) if item.value is None else item.value.shape
                fed[place(item.tensor)] = placeholder(name, item.dtype, shape)
        part = cut(graph, fed, {name: (place(item.tensor), item.dtype) for name, item in self._outputs.items()})
        refuse_misfits(part)
        return part.with_nodes(map(with_default_attrs, part))

    def _stored(self, variable: str) -> np.ndarray | None:
        return values.stored_value(self._model, variable)

    def _pin_switches(self, graph: Graph) -> None:
        for switch in find_switches(graph, self._ends, self._fed, self._stored):
            item = self._inputs.pop(switch.node, None)
            label = item.label if item else self._names.label(switch.node)
            if item and not item.reason:
                cause = f"--input {label!r} is {switch.reason}, not data."
                raise InputError(cause, "Leave it out, and the export pins it; or set it with --const.")
            self._fed[switch.node] = self._pins[label] = switch.value
            if switch.overrides:
                text = f"Set {label!r}, {switch.reason} that was stored as in training, to {switch.value.tolist()}."
                self._changes.append(Change("stored_switch", text, (switch.node,), alters_meaning=True))
        for node in graph:
            if node.op == "PlaceholderWithDefault" and node.name not in self._fed:
                if (value := default_value(graph, node, self._stored)) is not None and is_numeric(node.attr("dtype")):
                    self._fed[node.name] = self._pins[self._names.label(node.name)] = value
                else:
                    graph.put(Node(node.name, "Identity", node.inputs, {"T": node.attrs.get("dtype")}, node.controls))

    def _settings(self, graph: Graph) -> Arrays:
        """Stored scalars that steer a branch but are no training switch: they keep their value."""
        scalars = [node.name for node in graph if node.op in ops.VARIABLES and node.attr("shape") == ()]
        steering = set().union(*controlling_nodes(graph)) if scalars else set()
        return {name: value for name in scalars if name in steering and (value := self._stored(name)) is not None}

    def _settle_inputs(self, live: Graph) -> None:
        needed = live.upstream(self._ends, controls=False)
        if unused := [item.label for name, item in self._inputs.items() if name not in needed and not item.reason]:
            cause = f"The outputs do not depend on --input {listed(unused)}."
            raise InputError(cause, "Leave it out, or choose outputs that come after it.")
        if unused := [item.label for name, item in self._consts.items() if name not in live]:
            self._findings.append(Finding("info", None, f"The outputs do not depend on --const {listed(unused)}."))
        idle = {name: item for name, item in self._inputs.items() if name not in needed}
        # A placeholder on a branch that is not taken must still be fed.
        for name, item in idle.items():
            if declared_shape(self._whole, item.tensor) in (None, ()) and is_numeric(item.dtype):
                self._fed[name] = np.zeros((), item.dtype)
        self._inputs = {name: item for name, item in self._inputs.items() if name in needed}
        if not self._inputs:
            raise InputError("The outputs depend on no input.", "Name the tensor to feed with --input.")
        unnamed = [item for item in self._inputs.values() if item.reason]
        flags = [
            item for item in unnamed if item.dtype == "bool" and known_shape(self._names, item.tensor) in (None, ())
        ]
        if missing := flags or (unnamed if self._config.inputs else []):
            spec = spec_to_paste(missing[0].label, known_shape(self._names, missing[0].tensor))
            raise InputError(
                f"The outputs also need {listed([item.label for item in missing])}, which is no training switch.",
                f"Feed it with --input {spec}, or fix it with --const {missing[0].label}=VALUE.",
            )

    def _alter_meaning(self, resolved: Resolved, graph: Graph) -> tuple[Graph, Graph | None]:
        """The live graph, and the unresolved one with the same changes; None where there were none."""
        live, count = resolved.graph, len(self._changes)
        for name, text, shortcuts in (
            ("dropout", "Removed dropout with a fixed rate.", fixed_dropouts(live, resolved.ranges)),
            ("stored_ranges", "FakeQuant nodes use their stored ranges, not each batch's.", range_updates(live)),
        ):
            if shortcuts:
                unresolved = {node: resolved.ports.get(tensor, tensor) for node, tensor in shortcuts.items()}
                live, graph = bypass(live, shortcuts), bypass(graph, unresolved)
                self._changes.append(Change(name, text, tuple(shortcuts), alters_meaning=True))

        # State is looked for only now, since the seed of a dropout that went is none.
        used = live.upstream(self._ends, controls=False)
        activations = live.downstream(self._inputs, not_through=ops.SHAPE_READERS) & used
        averages = find_averages(self._whole, activations)
        exempt = {*self._fed, *range_variables(live), *(name for names in averages.values() for name in names)}
        refuse_state(self._whole, live, self._ends, activations, exempt)

        moving = self._config.batch_norm == "moving"
        if baked := moving and moving_statistics.baked_batch_norms(self._whole, used, averages):
            moving_statistics.refuse_untrained(baked, self._stored)
            live, graph = (moving_statistics.use_moving_statistics(one, self._whole, baked) for one in (live, graph))
            text = "Batch norm had training baked in, and now uses its moving statistics."
            self._changes.append(Change("batch_norm", text, tuple(baked), alters_meaning=True))
        elif moving:
            self._warn_of_untrained_statistics(live, averages)
        return live, graph if len(self._changes) > count else None

    def _warn_of_untrained_statistics(self, live: Graph, averages: Mapping[str, list[str]]) -> None:
        used = {name: [name] for variables in averages.values() for name in variables if name in live}
        if used and len(moving_statistics.untrained(used, self._stored)) == len(used):
            message = "The moving statistics of batch norm still have their initial values."
            fix = "If it was trained, the update ops never ran: set the flag with --const, and --batch-norm batch."
            self._findings.append(Finding("warning", next(iter(used)), message, fix, nodes=tuple(used)))

    def _reference(self, graph: Graph, altered: Graph | None, live: Graph) -> Graph:
        """The least rewritten form that can run: with its functions, else with its branches, else `live`."""
        original = self._model.original
        tensors = [item.tensor for item in (*self._inputs.values(), *self._outputs.values(), *self._consts.values())]
        # Only outside a function can the runner help an NCHW op, for which TensorFlow has no CPU kernel.
        if original and altered is None and self._can_run(graph) and not any(map(ops.is_channels_first, graph)):
            same = [*tensors, *(name for name in self._fed if name not in self._consts)]
            ports = {flat: port for port, flat in self._model.aliases.items() if ":" in port and port in original}
            if all(ports.get(tensor, tensor) in original for tensor in same):
                part = self._cut(original, lambda tensor: ports.get(tensor, tensor))
                return self._feedable(without_side_effects(part, self._ends))
        reference = without_side_effects(altered or graph, self._ends)
        return self._feedable(reference if self._can_run(reference) else live)

    def _can_run(self, graph: Graph) -> bool:
        variables = [node.name for node in graph if node.op in ops.VARIABLES and node.name not in self._fed]
        unfed = [n for n in graph if n.op == "Placeholder" and n.name not in self._inputs and n.name not in self._fed]
        writes = any(ops.writes_variable(node.op) for node in graph)
        return not (unfed or writes or safety.hazards(graph) or values.faults(self._model, graph, variables))

    def _feedable(self, graph: Graph) -> Graph:
        graph = graph.copy()
        for name, value in self._fed.items():
            if name in graph and graph[name].op in ops.PLACEHOLDERS:
                graph.put(placeholder(name, graph[name].attr("dtype"), value.shape).but(controls=graph[name].controls))
        return graph.pruned(self._ends)
