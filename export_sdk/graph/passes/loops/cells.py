"""TensorFlow's fused recurrent ops, which no converter has, become products and gates.

LSTMBlockCell, GRUBlockCell   become   one cell
BlockLSTM, BlockLSTMV2        become   a cell for each step
"""

from collections.abc import Sequence

import numpy as np
from tensorboard.compat.proto.attr_value_pb2 import AttrValue

from export_sdk import limits
from export_sdk.graph.ir import Graph, Node, make_node, tensor_name
from export_sdk.graph.loops import find_nesting
from export_sdk.graph.passes.base import Context, Rewrite

_INDEX = np.dtype("int32")


def spell_out_cells(graph: Graph, context: Context) -> Rewrite:
    fused = [node for node in graph if node.op in ("LSTMBlockCell", "GRUBlockCell", "BlockLSTM", "BlockLSTMV2")]
    nested = find_nesting(graph) if fused else {}
    result, changed = graph.copy(), []
    for node in fused:
        cell, shape = _Cell(result, node, node.name), context.shape(node.name)
        if node.name in nested or shape is None:
            continue
        if node.op == "GRUBlockCell":
            results = cell.gru(*node.inputs)
        elif node.op == "LSTMBlockCell":
            results = cell.lstm(*node.inputs)
        elif 0 < shape[0] <= limits.LOOP_STEPS:
            results = _sequence(result, node, shape)
        else:
            continue
        kinds = AttrValue(list={"type": [node.attrs["T"].type] * len(results)})
        changed.append(result.put(make_node(node.name, "IdentityN", results, T=kinds)))
    return Rewrite(result, changed)


class _Cell:
    """Writes one step of a fused node. Its methods take the op's operands, and return its results."""

    def __init__(self, graph: Graph, node: Node, scope: str) -> None:
        self._graph, self._node, self._scope = graph, node, scope

    def op(self, op: str, *inputs: str, **attrs: object) -> str:
        return self._graph.add(f"{self._scope}/{op}", op, inputs, T=self._node.attrs["T"], **attrs)

    def constant(self, value: object, dtype: str | np.dtype | None = None) -> str:
        return self._graph.add_constant(f"{self._scope}/Const", np.array(value, dtype or self._node.attr("T")))

    def _dense(self, x: str, state: str, weights: str, bias: str, parts: int) -> list[str]:
        axis = self.constant(1, _INDEX)
        joined = self.op("ConcatV2", x, state, axis, N=2, Tidx=_INDEX)
        product = self.op("BiasAdd", self.op("MatMul", joined, weights), bias)
        split = self.op("Split", axis, product, num_split=parts) if parts > 1 else product
        return [tensor_name(split, port) for port in range(parts)]

    def _gate(self, tensor: str, memory: str, peephole: str) -> str:
        if self._node.attr("use_peephole"):
            tensor = self.op("Add", tensor, self.op("Mul", memory, peephole))
        return self.op("Sigmoid", tensor)

    def lstm(self, x: str, memory: str, state: str, weights: str, *others: str) -> list[str]:
        peep_input, peep_forget, peep_output, bias = others
        admit, candidate, forget, show = self._dense(x, state, weights, bias, 4)
        if self._node.op == "BlockLSTMV2":
            candidate, forget = forget, candidate
        if forget_bias := self._node.attr("forget_bias", 0):
            forget = self.op("Add", forget, self.constant(forget_bias))
        admit, forget = self._gate(admit, memory, peep_input), self._gate(forget, memory, peep_forget)
        candidate = self.op("Tanh", candidate)
        memory = self.op("Add", self.op("Mul", candidate, admit), self.op("Mul", memory, forget))
        if (clip := self._node.attr("cell_clip", 0)) > 0:
            memory = self.op("Maximum", self.op("Minimum", memory, self.constant(clip)), self.constant(-clip))
        show, squashed = self._gate(show, memory, peep_output), self.op("Tanh", memory)
        return [admit, memory, forget, show, candidate, squashed, self.op("Mul", squashed, show)]

    def gru(self, x: str, state: str, gate_weights: str, weights: str, gate_bias: str, bias: str) -> list[str]:
        reset, update = (self.op("Sigmoid", part) for part in self._dense(x, state, gate_weights, gate_bias, 2))
        candidate = self.op("Tanh", *self._dense(x, self.op("Mul", state, reset), weights, bias, 1))
        kept = self.op("Mul", update, self.op("Sub", state, candidate))
        return [reset, update, candidate, self.op("Add", kept, candidate)]


def _sequence(graph: Graph, node: Node, shape: Sequence[int]) -> list[str]:
    """Past the longest sequence, which is the op's first operand, its results are zeros."""
    longest, x, memory, state, *weights = node.inputs
    whole, count = _Cell(graph, node, node.name), shape[0]
    steps, results = whole.op("Unpack", x, num=count, axis=0), []
    for step in range(count):
        cell = _Cell(graph, node, f"{node.name}/step_{step}")
        results.append(cell.lstm(tensor_name(steps, step), memory, state, *weights))
        memory, state = results[-1][1], results[-1][-1]
    packed = [whole.op("Pack", *tensors, N=count, axis=0) for tensors in zip(*results, strict=True)]
    if (known := graph.value(longest)) is not None and known >= count:
        return packed
    length = graph.add(f"{node.name}/length", "Cast", [longest], SrcT=np.dtype("int64"), DstT=_INDEX)
    counts = graph.add(f"{node.name}/counts", "Less", [whole.constant(range(count), _INDEX), length], T=_INDEX)
    zeros = whole.constant(np.zeros(shape))
    return [whole.op("Select", counts, tensor, zeros) for tensor in packed]
