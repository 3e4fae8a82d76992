"""Turns the variables that a model keeps between calls into inputs and outputs, or fixes them at their start."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from export_sdk.errors import listed
from export_sdk.graph import ops
from export_sdk.graph.cut import plain, renamed
from export_sdk.graph.ir import Graph, Node, make_node, placeholder, type_attr
from export_sdk.graph.passes.freeze import freeze
from export_sdk.graph.safety import hazards
from export_sdk.graph.writes import why_no_values, why_not_plain, with_writes_as_values, writes_to
from export_sdk.options.config import GraphOptions
from export_sdk.records import Arrays, Change, Decision, Finding, Shape
from export_sdk.training.choices import GIVEN
from export_sdk.training.endpoints import with_inputs_for
from export_sdk.training.given import input_shape
from export_sdk.training.naming import SourceTensor
from export_sdk.training.state import STATE_INPUT, STATE_OUTPUT, STATE_REASON, Carried, State, Untouched
from export_sdk.training.state_rules import initial_value, state_evidence
from export_sdk.training.subgraph import Subgraph, checked, with_switches
from export_sdk.training.untrain import Untrained, untrain
from export_sdk.training.weight_updates import find_weight_updates, with_record, without_weight_updates

_AS_CHOSEN = {"carry": "inputs and outputs", "reset": "reset for each call"}
_NO_STATE = Finding(
    "warning",
    None,
    "--state carry found no variable that holds state, so all keep their stored values.",
    "Make the outputs run the op that writes it, or give the model inputs and outputs for --state-pair.",
)


def untrain_with_state(subgraph: Subgraph, options: GraphOptions) -> Untrained:
    """State that cannot be carried, or that nothing shows to be meant, stays in the result as an obstacle."""
    found = untrain(subgraph, options.batch_norm)
    if not found.state:
        return replace(found, findings=[*found.findings, _NO_STATE]) if options.state == "carry" else found
    # The interpreter of a .tflite file would go on updating.
    updates = {} if subgraph.names.model.tflite else find_weight_updates(found)
    if not updates:
        return _with_state_ends(found, options)
    result = without_weight_updates(found, updates, options.batch_norm)
    if result.state:
        result = _with_state_ends(result, options)
    elif options.state == "carry":
        return _with_state_ends(found, options)
    return with_record(result, updates)


def _with_state_ends(found: Untrained, options: GraphOptions) -> Untrained:
    ends = _StateEnds(found, options)
    states = [replace(state, hindrance=ends.hindrance(state)) for state in found.state]
    evidence = [GIVEN if options.state else state_evidence(found, state) for state in states]
    if any(state.hindrance for state in states) or not all(evidence):
        return replace(found, state=states)
    chosen = options.state or "carry"
    stateless, carried = ends.stateless()
    result = untrain(stateless, options.batch_norm)
    subject = f"the state in {listed([state.label for state in states], 4)}"
    others = tuple(text for choice, text in _AS_CHOSEN.items() if choice != chosen)
    decision = Decision("state", subject, _AS_CHOSEN[chosen], others, evidence[0], "--state")
    text = "Made inputs and outputs of the state." if chosen == "carry" else "Each call starts from the initial state."
    return replace(
        result,
        altered=result.altered or stateless.graph,
        carried=carried,
        changes=[*result.changes, Change("state", text, tuple(state.variable for state in states))],
        findings=[*result.findings, *_start_findings(states, carried.initial)],
        choices=[*result.choices, decision],
    )


def _start_findings(states: Sequence[State], initial: Arrays) -> Iterator[Finding]:
    if used := [state.label for state in states if initial[state.variable].any()]:
        message = f"The state in {listed(used, 4)} starts from its stored values, which are not zeros."
        fix = "If they are left over from the last call in training, let the app start the state inputs from zeros."
        yield Finding("warning", None, message, fix)


class _StateEnds:
    """A model cut so that every write to its state is in the graph, also one that TensorFlow 1 leaves to the caller."""

    def __init__(self, found: Untrained, options: GraphOptions) -> None:
        self._states, self._own = found.state, found.subgraph
        names, endpoints = self._own.names, self._own.endpoints
        self._initial = {state.variable: initial_value(names.model, state.variable) for state in self._states}
        taken = names.graph.with_nodes([*names.graph, *self._own.graph])
        self._pairs = {
            state.variable: (taken.free_name(STATE_INPUT.format(index)), taken.free_name(STATE_OUTPUT.format(index)))
            for index, state in enumerate(self._states)
        }
        self._resets = options.state == "reset"
        # What is stored after the outputs is lost on a call that starts anew.
        loose = [state for state in self._states if state.is_loose and not self._resets]
        self._unusable = {state.variable: why for state in loose if (why := _why_unusable(names.graph, state))}
        loose = [state for state in loose if state.variable not in self._unusable]
        self._stored = {state.variable: taken.free_name(f"{state.writer}/stored") for state in loose}
        stored = {self._stored[s.variable]: self._output(s, names.graph[s.writer].inputs[1]) for s in loose}
        writers = [node.name for state in self._states for node in writes_to(found.updating, state.variable)]
        written = [names.graph[name].inputs[-1] for name in (*writers, *(state.writer for state in loose))]
        self._endpoints = with_inputs_for(names, endpoints, written)
        endpoints = replace(self._endpoints, outputs={**endpoints.outputs, **stored})
        subgraph = with_switches(names, endpoints, checked(endpoints.cut(names.graph)))
        self._found = untrain(subgraph, options.batch_norm)
        self._left = {
            state.variable: plain(names.graph[state.writer]).but(
                inputs=(state.variable, self._stored[state.variable]), controls=()
            )
            for state in loose
            if state.writer not in subgraph.graph
        }

    def _output(self, state: State, tensor: str) -> SourceTensor:
        dtype = self._own.names.graph[state.variable].attr("dtype")
        return SourceTensor(tensor, f"{state.label}/next", dtype, STATE_REASON, is_state=True)

    def hindrance(self, state: State) -> str:
        if self._initial[state.variable] is None:
            return "its initial value is neither stored nor a constant"
        if state.variable not in self._found.updating:
            return self._unusable.get(state.variable, "")
        return self._unusable.get(state.variable) or why_no_values(self._found.updating, state.variable)

    def stateless(self) -> tuple[Subgraph, Carried]:
        subgraph, endpoints = self._found.subgraph, self._endpoints
        inputs, outputs = dict(endpoints.inputs), dict(endpoints.outputs)
        graph, updating = (
            one.with_nodes([*one, *self._left.values()]) for one in (subgraph.graph, self._found.updating)
        )
        initial = {name: value for name, value in self._initial.items() if value is not None}
        present = [variable for variable in initial if variable in updating]
        for variable in present:
            writes = writes_to(updating, variable)
            graph = with_writes_as_values(graph, variable, [graph[node.name] for node in writes])
            if writes:
                kind = type_attr(graph[variable].attr("dtype"))
                graph.put(make_node(self._pairs[variable][1], "Identity", [writes[-1].name], T=kind))
        graph = freeze(graph, {variable: initial[variable] for variable in present})
        read = [] if self._resets else self._read_before_written(graph)
        for state in read:
            (name, output), value = self._pairs[state.variable], initial[state.variable]
            graph.put(placeholder(state.variable, value.dtype.name, value.shape))
            dims = self._dims(value)
            inputs[name] = SourceTensor(
                state.variable, state.label, value.dtype.name, STATE_REASON, dims, is_state=True
            )
            outputs[output] = self._output(state, state.writer)
        graph = renamed(graph, {state.variable: self._pairs[state.variable][0] for state in read})
        endpoints = replace(endpoints, inputs=inputs, outputs=outputs)
        result = with_switches(subgraph.names, endpoints, checked(graph.pruned(outputs)))
        pairs = {state.variable: self._pairs[state.variable] for state in read}
        return result, Carried(pairs, initial, self._untouched(initial, list(pairs)))

    def _read_before_written(self, graph: Graph) -> list[State]:
        """A variable that each call writes before it reads it holds nothing for the next."""
        needed: list[State] = []
        while True:
            roots = [*self._own.outputs, *(self._pairs[state.variable][1] for state in needed)]
            upstream = graph.upstream(roots, controls=False)
            if (read := [state for state in self._states if state.variable in upstream]) == needed:
                return read
            needed = read

    def _dims(self, value: np.ndarray) -> Shape:
        """State that has a row for each sample follows the batch of the inputs."""
        for end in self._endpoints.inputs.values():
            declared = self._own.names.shape(end.tensor)
            if declared and value.ndim > 1 and declared[0] == len(value) > 1:
                is_given = end.dims is not None and end.dims[:1] != (None,)
                return ((input_shape(end, declared) or (None,))[0] if is_given else None, *value.shape[1:])
        return value.shape

    def _untouched(self, initial: Arrays, carried: Sequence[str]) -> Untouched:
        graph = self._found.updating.with_nodes(map(plain, self._found.updating))
        stored = [self._stored[variable] for variable in carried if variable in self._stored]
        for variable, writer in self._left.items():
            _read_from_a_copy(graph, variable)
            # The caller stores the state once the call has read it.
            graph.put(writer.but(controls=(*self._own.outputs, *stored)))
        writes = {
            variable: [node.name for node in writes_to(graph, variable)] for variable in graph.nodes.keys() & initial
        }
        done = graph.add_constant("state_written", np.int32(0), tuple(name for v in carried for name in writes[v]))
        graph = _without_other_effects(graph, [name for names in writes.values() for name in names])
        return Untouched(graph.pruned([*self._own.outputs, done]), initial, done, self._resets)


def _why_unusable(whole: Graph, state: State) -> str:
    """What keeps a write that no output runs from being the end of each call, or nothing."""
    writer = whole[state.writer]
    if state.rival:
        return f"the graph does not say whether a call runs {writer.name!r} or {state.rival!r}"
    return why_not_plain(whole, [writer])


def _read_from_a_copy(graph: Graph, variable: str) -> None:
    """What is read from a reference variable shares its memory, and would change with the write."""
    if graph[variable].op == "VarHandleOp":
        return
    readers = [node for node in graph.consumers()[variable] if not node.op.startswith("Ref")]
    copy = graph.add(f"{variable}/copy", "DeepCopy", [variable], T=type_attr(graph[variable].attr("dtype")))
    for node in readers:
        graph.put(node.but(inputs=tuple(copy if tensor == variable else tensor for tensor in node.inputs)))


def _without_other_effects(graph: Graph, writes: Sequence[str]) -> Graph:
    """Their nodes stay as NoOps, since the order of the reads and writes may pass through them."""
    effects = [node.name for node in graph if node.op == "Assert" or ops.writes_variable(node.op)]
    silenced = graph.downstream({*hazards(graph), *effects} - set(writes))
    return graph.with_nodes(
        Node(node.name, "NoOp", controls=tuple(dict.fromkeys(node.predecessors))) if node.name in silenced else node
        for node in graph
    )
