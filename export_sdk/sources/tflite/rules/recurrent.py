"""The fused recurrent ops, as loops of plain cells. Their variable tensors are state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from export_sdk.graph.ir import type_attr
from export_sdk.sources.tflite.file import schema
from export_sdk.sources.tflite.grids import rounded
from export_sdk.sources.tflite.op import Op, Rule, activate, clip
from export_sdk.sources.tflite.scope import Unsupported, node_name
from export_sdk.sources.tflite.writer import Tensor, Writer

_GATES = ("input", "forget", "cell", "output")
_NORM_EPSILON = 1e-8
# A list's elements may have any shape.
_ANY_SHAPE = -1


@dataclass(frozen=True)
class _Cell:
    """`step` gives the new state, whose first part is the output. `state` has the positions of its operands."""

    step: Callable[[Writer, Tensor, list[Tensor]], list[Tensor]]
    state: Sequence[int]
    widths: Sequence[int]


def _variable(op: Op, position: int) -> str:
    index = op.index(position)
    return f"{node_name(op.scope.subgraph.tensors[index])}_{index}"


def _read(op: Op, position: int, width: int) -> Tensor:
    if op.scope.variables is None or not op.scope.subgraph.tensors[op.index(position)].isVariable:
        raise Unsupported("inside a loop or a branch, or with state that is no variable")
    if any(op.grid(at) for at in range(len(op.inputs)) if op.has(at)):
        op.scope.shared.arithmetic.add("recurrent")
    start = np.zeros(op.shape(position), np.float32).reshape(-1, width)
    return rounded(op.w, op.scope.variables.read(_variable(op, position), start), op.grid(position))


def _write(op: Op, position: int, value: Tensor) -> None:
    assert op.scope.variables is not None
    op.scope.variables.write(_variable(op, position), value)


def _bounded(w: Writer, tensor: Tensor, limit: float) -> Tensor:
    return clip(w, tensor, -limit, limit) if limit > 0 else tensor


def _normalised(w: Writer, tensor: Tensor) -> Tensor:
    centred = w.op("Sub", tensor, w.op("Mean", tensor, [1], keep_dims=True))
    variance = w.op("Mean", w.op("Square", centred), [1], keep_dims=True)
    return w.op("Mul", centred, w.op("Rsqrt", w.op("AddV2", variance, _NORM_EPSILON)))


def _lstm(op: Op, first: int, state: int, norms: int | None) -> _Cell:
    """The arguments are the positions of its weights, its two states and its layer norms."""
    if op.option("kernelType") != schema.LSTMKernelType.FULL:
        raise Unsupported("of the basic kind")

    def by_gate(start: int | None, gates: Sequence[str] = _GATES) -> dict[str, np.ndarray]:
        positions = enumerate(gates, start) if start else ()
        return {gate: op.array(position) for position, gate in positions if op.has(position)}

    kernels, recurrent, biases, scales = by_gate(first), by_gate(first + 4), by_gate(first + 11), by_gate(norms)
    peepholes, projection = by_gate(first + 8, ("input", "forget", "output")), by_gate(first + 15, ("kernel", "bias"))
    kernel = np.concatenate(list(kernels.values())).T
    feedback = np.concatenate([np.diag(one) if one.ndim == 1 else one for one in map(recurrent.__getitem__, kernels)]).T
    activation = op.option("fusedActivationFunction")

    def step(w: Writer, row: Tensor, old: list[Tensor]) -> list[Tensor]:
        total = w.op("AddV2", w.op("MatMul", row, kernel), w.op("MatMul", old[0], feedback))
        if not scales:
            total = w.op("BiasAdd", total, np.concatenate([biases[gate] for gate in kernels]))
        parts = dict(zip(kernels, w.split(total, len(kernels), 1), strict=True))

        def summed(gate: str, memory: Tensor) -> Tensor:
            part = parts[gate]
            if gate in peepholes:
                part = w.op("AddV2", part, w.op("Mul", memory, peepholes[gate]))
            if scales:
                part = w.op("AddV2", w.op("Mul", _normalised(w, part), scales[gate]), biases[gate])
            return part

        forget = w.op("Sigmoid", summed("forget", old[1]))
        admit = w.op("Sigmoid", summed("input", old[1])) if "input" in kernels else w.op("Sub", 1.0, forget)
        added = w.op("Mul", admit, activate(w, summed("cell", old[1]), activation))
        memory = _bounded(w, w.op("AddV2", w.op("Mul", forget, old[1]), added), float(op.option("cellClip")))
        memory = rounded(w, memory, op.grid(state + 1))
        output = w.op("Mul", w.op("Sigmoid", summed("output", memory)), activate(w, memory, activation))
        if projection:
            output = w.op("MatMul", output, projection["kernel"].T)
            output = w.op("BiasAdd", output, projection["bias"]) if "bias" in projection else output
            output = _bounded(w, output, float(op.option("projClip")))
        return [rounded(w, output, op.grid(state)), memory]

    return _Cell(step, (state, state + 1), (len(feedback), len(kernels["cell"])))


def _rnn(op: Op, first: int) -> _Cell:
    kernel, feedback, bias = (op.array(first + offset) for offset in range(3))

    def step(w: Writer, row: Tensor, old: list[Tensor]) -> list[Tensor]:
        total = w.op("AddV2", w.op("MatMul", row, kernel.T), w.op("MatMul", old[0], feedback.T))
        return [activate(w, w.op("BiasAdd", total, bias), op.option("fusedActivationFunction"))]

    return _Cell(step, (first + 3,), (len(bias),))


def _svdf(op: Op) -> _Cell:
    """Each filter weighs the last few values of its feature, and a unit sums `rank` filters."""
    features, memory = op.array(1), op.array(2)
    filters, length = memory.shape

    def step(w: Writer, row: Tensor, old: list[Tensor]) -> list[Tensor]:
        kept = w.op("Slice", w.op("Reshape", old[0], [-1, filters, length]), [0, 0, 1], [-1, -1, -1])
        newest = rounded(w, w.op("MatMul", row, features.T), op.grid(4))
        window = w.concat([kept, w.op("ExpandDims", newest, 2)], 2)
        units = w.op(
            "Reshape", w.op("Mul", window, memory), [-1, filters // op.option("rank"), op.option("rank") * length]
        )
        output = activate(w, op.biased(w.op("Sum", units, [2]), 3), op.option("fusedActivationFunction"))
        return [w.op("Reshape", window, [-1, filters * length]), output]

    return _Cell(step, (4,), (filters * length,))


def _stepped(op: Op, cell: _Cell, run: Callable[[list[Tensor]], list[Tensor]]) -> list[Tensor]:
    """`run` gives the new state, and after it any further results."""
    results = run([_read(op, position, width) for position, width in zip(cell.state, cell.widths, strict=True)])
    for position, value in zip(cell.state, results, strict=False):
        _write(op, position, value)
    return results


def _once(op: Op, cell: _Cell, output: int = 0) -> Tensor:
    return _stepped(op, cell, partial(cell.step, op.w, op[0]))[output]


def _scan(w: Writer, cell: _Cell, rows: Tensor, state: list[Tensor]) -> list[Tensor]:
    """The last state, and the outputs of all steps. Time is the first axis."""
    kind = type_attr(rows.dtype)
    count = w.op("Reshape", w.shape(rows, 0, 1), [])
    given = w.op("TensorListFromTensor", rows, _ANY_SHAPE, gives="variant")
    made = w.op("TensorListReserve", _ANY_SHAPE, count, gives="variant", element_dtype=kind)
    start = [w.constant(np.int32(0)), count, given, made, *state]

    def body(inner: Writer, carried: list[Tensor]) -> list[Tensor]:
        time, count, given, made, *old = carried
        row = inner.op("TensorListGetItem", given, time, _ANY_SHAPE, gives=rows.dtype, element_dtype=kind)
        new = cell.step(inner, row, old)
        return [inner.op("AddV2", time, 1), count, given, inner.op("TensorListSetItem", made, time, new[0]), *new]

    dtypes = [tensor.dtype for tensor in start]
    condition = w.function(dtypes, lambda inner, carried: [inner.op("Less", *carried[:2], gives="bool")])
    _, _, _, made, *last = w.loop(condition, w.function(dtypes, body), start)
    return [*last, w.op("TensorListStack", made, _ANY_SHAPE, gives=rows.dtype, element_dtype=kind)]


def _sequence(op: Op, cell: _Cell, backwards: bool = False) -> Tensor:
    w = op.w

    def turned(tensor: Tensor) -> Tensor:
        return tensor if op.option("timeMajor") else w.op("Transpose", tensor, [1, 0, 2])

    def flipped(tensor: Tensor) -> Tensor:
        return w.op("ReverseV2", tensor, [0]) if backwards else tensor

    return turned(flipped(_stepped(op, cell, partial(_scan, w, cell, flipped(turned(op[0]))))[-1]))


def _both_ways(op: Op, forward: _Cell, backward: _Cell, second_input: int) -> list[Tensor]:
    if op.has(second_input) and 0 not in op.shape(second_input):
        raise Unsupported("with a second input")
    outputs = [_sequence(op, forward), _sequence(op, backward, backwards=True)]
    return [op.w.concat(outputs, 2)] if op.option("mergeOutputs") else outputs


RULES: dict[str, Rule] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": lambda op: _both_ways(op, _lstm(op, 1, 35, None), _lstm(op, 18, 37, None), 39),
    "BIDIRECTIONAL_SEQUENCE_RNN": lambda op: _both_ways(op, _rnn(op, 1), _rnn(op, 5), 9),
    "LSTM": lambda op: _once(op, _lstm(op, 1, 18, 20)),
    "RNN": lambda op: _once(op, _rnn(op, 1)),
    "SVDF": lambda op: _once(op, _svdf(op), output=1),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda op: _sequence(op, _lstm(op, 1, 18, 20)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda op: _sequence(op, _rnn(op, 1)),
}
