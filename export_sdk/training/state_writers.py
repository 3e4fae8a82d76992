"""Finds the ops that may store state although no output runs them: TensorFlow 1 leaves that to the caller."""

from collections.abc import Collection, Iterator

from export_sdk.graph import ops
from export_sdk.graph.discovery.gradients import is_gradient, trained_variables
from export_sdk.graph.ir import Graph, Node, node_of, reachable, split_port
from export_sdk.training.subgraph import Subgraph

_MOVES = ops.COPIES | ops.RESHAPES | {"ConcatV2", "Slice", "StridedSlice", "Split", "Pack", "Unpack"}
_MOVES |= {"SplitV", "IdentityN", "Transpose", "Cast"}
_COUNTING = ops.READS | ops.VARIABLES | ops.BINARY | {"Const", "Cast", "Mod"}


def written_variable(graph: Graph, node: Node) -> str | None:
    """An optimiser's step does not count."""
    is_write = node.inputs and ops.writes_variable(node.op) and not ops.is_optimizer_step(node.op)
    variable = ops.variable_behind(graph, node.inputs[0]) if is_write else None
    return variable.name if variable else None


def moved_from(graph: Graph, tensor: str, activations: Collection[str]) -> list[str]:
    """The activations that the tensor is made of with no arithmetic, as a ring buffer is. Empty if it has any."""

    def before(name: str) -> list[str]:
        # An Exit that no output reads still carries the state of a loop that they do.
        is_moved = name not in activations and graph[name].op in _MOVES | ops.EXITS
        return [node_of(operand) for operand in graph[name].inputs] if is_moved else []

    ends = sorted(name for name in reachable([node_of(tensor)], before) if not before(name))
    others = (name for name in ends if name not in activations and graph[name].op != "Const")
    is_plain = all(ops.variable_behind(graph, name) for name in others)
    return [name for name in ends if name in activations] if is_plain else []


def pools_rows(graph: Graph, node: Node) -> bool:
    """Whether it is a statistic of the batch. The longest of its sequences is none."""
    if node.op in ("Max", "Min") and node.attr("T") in ("int32", "int64"):
        return False
    if node.op in ("Mean", "Sum", "Max", "Min"):
        axes = graph.value(node.inputs[-1])
        return axes is None or 0 in axes
    if node.op == "MatMul":
        return bool(node.attr("transpose_a")) or _is_turned_matrix(graph, node.inputs[0])
    return "Segment" in node.op


def _is_turned_matrix(graph: Graph, tensor: str) -> bool:
    return graph[tensor].op == "Transpose" and not ops.variable_behind(graph, graph[tensor].inputs[0])


class LooseWriters:
    """The writes outside a subgraph. The `exempt` variables are known to hold no state."""

    def __init__(self, subgraph: Subgraph, activations: Collection[str], exempt: Collection[str]) -> None:
        self._graph, self._activations = subgraph.names.graph, activations
        self._writers: dict[str, list[Node]] = {}
        for node in self._graph:
            variable = written_variable(self._graph, node)
            if variable and variable not in exempt and node.name not in subgraph.graph:
                self._writers.setdefault(variable, []).append(node)
        self._trained = {*(subgraph.names.model.trainable or ()), *trained_variables(self._graph)}
        self._of_samples = self._reached_by_samples(subgraph, exempt) if self._writers else set()

    def storing(self, variable: str) -> list[Node]:
        """Those that store something of a sample, one for each value. A plain activation goes before any other."""
        writers = self._writers.get(variable, [])
        assigns = (node for node in writers if node.op in ops.ASSIGNS)
        found = [node for node in assigns if moved_from(self._graph, node.inputs[-1], self._activations)]
        if not found and variable not in self._trained:
            found = [node for node in writers if any(node_of(tensor) in self._of_samples for tensor in node.inputs[1:])]
        return list({(node.op, node.inputs[1:]): node for node in found}.values())

    def counting(self, variable: str) -> list[Node]:
        """Those that work its next value out of its last and constants alone, and wait for no training step."""
        writers = self._writers.get(variable, []) if variable not in self._trained else []
        return [node for node in writers if node.op in ops.UPDATES and self._counts(node, variable)]

    def _counts(self, writer: Node, variable: str) -> bool:
        graph = self._graph
        used = [graph[name] for name in graph.upstream(writer.inputs[1:], controls=False)]
        read = {node.name for node in used if node.op in ops.VARIABLES}
        read |= set() if writer.op in ops.ASSIGNS else {variable}
        if read != {variable} or not all(node.op in _COUNTING for node in used):
            return False
        return not any(ops.is_optimizer_step(graph[name].op) for name in graph.upstream([writer.name]))

    def _reached_by_samples(self, subgraph: Subgraph, exempt: Collection[str]) -> set[str]:
        """Also by way of variables, but not of gradients or of the statistics of a batch: those are training's."""
        graph, readers = self._graph, self._graph.consumers()
        inputs = [end.tensor for end in subgraph.own_inputs.values()]
        has_batch = not subgraph.is_built_for_inference

        def after(name: str) -> Iterator[str]:
            variable = written_variable(graph, graph[name])
            if variable and variable not in exempt and variable not in self._trained:
                yield variable
            for node in readers[name]:
                is_training = is_gradient(node) or (has_batch and pools_rows(graph, node))
                if not (is_training or node.op in ops.SHAPE_READERS or _reads_statistic(graph[name], node)):
                    yield node.name

        return reachable(map(node_of, inputs), after)


def _reads_statistic(source: Node, reader: Node) -> bool:
    return source.op in ops.FUSED_BATCH_NORMS and (source.name, 0) not in map(split_port, reader.inputs)
