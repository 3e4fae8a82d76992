"""Fourier transforms and complex arithmetic. ONNX Runtime has no complex tensors, so each is a pair of real ones."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from export_sdk.graph.ir import Node, tensor_name
from export_sdk.lowering import movement, reductions
from export_sdk.lowering.builder import Builder, NotLowerable, Value

_FOURIER = re.compile(r"(?P<inverse>I?)(?P<real>R?)FFT(?P<axes>[23]D)?")
_COMPLEX = ("complex64", "complex128")
# What these do to the real and to the imaginary values alone is all that they do.
_LINEAR = {**movement.RULES, "Sum": reductions.RULES["Sum"], "Mean": reductions.RULES["Mean"]}


class Pair(NamedTuple):
    """The real and the imaginary values of a tensor."""

    real: Value
    imaginary: Value


class ComplexForms:
    """Lowers the nodes that read or make complex tensors, and keeps the pair of each such tensor."""

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._pairs: dict[str, Pair] = {}

    def concerns(self, node: Node) -> bool:
        return any(self._b.dtype(tensor) in _COMPLEX for tensor in (node.name, *node.inputs))

    def lower(self, node: Node) -> Value | None:
        """The node's result, if that is real."""
        b = self._b
        if node.op in _LINEAR:
            results: Sequence[Pair | Value] = self._each_half(node)
        elif kind := _FOURIER.fullmatch(node.op):
            results = [_transform(b, node, self._pair(node.inputs[0]), kind)]
        elif node.op == "Complex":
            results = [Pair(*(b.emit("Expand", part, b.integers(b.shape(node.name))) for part in b.inputs(node)))]
        elif node.op in _ARITHMETIC:
            results = [_ARITHMETIC[node.op](b, *map(self._pair, node.inputs))]
        else:
            raise NotLowerable("ONNX has no complex numbers, and this op is not written out for them")
        if b.dtype(node.name) not in _COMPLEX:
            return b.cast(results[0].real if isinstance(results[0], Pair) else results[0], b.dtype(node.name))
        for port, pair in enumerate(results):
            assert isinstance(pair, Pair)
            self._pairs[tensor_name(node.name, port)] = pair
        return None

    def _pair(self, tensor: str) -> Pair:
        """In float32, whatever the tensor's type."""
        b = self._b
        if tensor in self._pairs:
            return self._pairs[tensor]
        if (value := b.graph.value(tensor)) is not None:
            return Pair(b.constant(value.real, "float32"), b.constant(value.imag, "float32"))
        if b.dtype(tensor) in _COMPLEX:
            raise NotLowerable(f"its complex input {tensor!r} has no form in ONNX")
        zeros = b.emit("Expand", b.constant(0, "float32"), b.integers(b.shape(tensor)))
        return Pair(b.converted(tensor, "float32"), zeros)

    def _each_half(self, node: Node) -> list[Pair]:
        b = self._b
        operands = {tensor: self._pair(tensor) for tensor in node.inputs if b.dtype(tensor) in _COMPLEX}
        halves = []
        for half in range(2):
            b.stand_ins = {tensor: pair[half] for tensor, pair in operands.items()}
            if (results := _LINEAR[node.op](b, node)) is None:
                raise NotLowerable("ONNX has no complex numbers, and this form of the op is not written out for them")
            halves.append([results] if isinstance(results, Value) else results)
        return list(map(Pair, *halves))


def _both(b: Builder, op: str, *pairs: Pair) -> Pair:
    return Pair(*(b.emit(op, *halves) for halves in zip(*pairs, strict=True)))


def _conjugate(b: Builder, z: Pair) -> Pair:
    return Pair(z.real, b.emit("Neg", z.imaginary))


def _product(b: Builder, z: Pair, w: Pair) -> Pair:
    alike, crossed = _both(b, "Mul", z, w), _both(b, "Mul", z, Pair(w.imaginary, w.real))
    return Pair(b.emit("Sub", *alike), b.emit("Add", *crossed))


def _squared_size(b: Builder, z: Pair) -> Value:
    return b.emit("Add", *_both(b, "Mul", z, z))


def _quotient(b: Builder, z: Pair, w: Pair) -> Pair:
    size = _squared_size(b, w)
    return _both(b, "Div", _product(b, z, _conjugate(b, w)), Pair(size, size))


def _exponential(b: Builder, z: Pair) -> Pair:
    size = b.emit("Exp", z.real)
    return _both(b, "Mul", Pair(size, size), Pair(b.emit("Cos", z.imaginary), b.emit("Sin", z.imaginary)))


def _angle(b: Builder, z: Pair) -> Value:
    """As atan2, with 0 for 0."""
    zero, half_turn = b.constant(0, "float32"), b.constant(math.pi, "float32")
    slope = b.emit("Where", b.emit("Equal", z.imaginary, zero), zero, b.emit("Div", *_both(b, "Abs", z)[::-1]))
    acute = b.emit("Atan", slope)
    size = b.emit("Where", b.emit("Less", z.real, zero), b.emit("Sub", half_turn, acute), acute)
    return b.emit("Where", b.emit("Less", z.imaginary, zero), b.emit("Neg", size), size)


_ARITHMETIC: dict[str, Callable[..., Pair | Value]] = {
    "Add": lambda b, z, w: _both(b, "Add", z, w),
    "Angle": _angle,
    "Cast": lambda b, z: z,
    "ComplexAbs": lambda b, z: b.emit("Sqrt", _squared_size(b, z)),
    "Conj": _conjugate,
    "Exp": _exponential,
    "Imag": lambda b, z: z.imaginary,
    "Mul": _product,
    "Neg": lambda b, z: _both(b, "Neg", z),
    "Real": lambda b, z: z.real,
    "RealDiv": _quotient,
    "Square": lambda b, z: _product(b, z, z),
    "Sub": lambda b, z, w: _both(b, "Sub", z, w),
}
_ARITHMETIC |= {"AddV2": _ARITHMETIC["Add"], "Div": _quotient}


def _transform(b: Builder, node: Node, z: Pair, kind: re.Match[str]) -> Pair:
    """An axis at a time. A real transform keeps half of the last axis, whose other half mirrors it."""
    shape, count = list(b.shape(node.inputs[0])), int((kind["axes"] or "1")[0])
    inverse, last = bool(kind["inverse"]), len(shape) - 1
    axes = range(len(shape) - count, len(shape))
    lengths = dict(zip(axes, b.value(node.inputs[1]).tolist() if kind["real"] else shape[-count:], strict=True))
    kept = lengths[last] // 2 + 1 if kind["real"] else lengths[last]
    for axis in axes:
        z = _resized(b, z, shape, axis, kept if inverse and axis == last else lengths[axis])
    for axis in axes:
        if inverse and kind["real"] and axis == last:
            positions = np.arange(lengths[last])
            z = Pair(*(b.gather(half, np.minimum(positions, lengths[last] - positions), last) for half in z))
            z = Pair(z.real, b.emit("Mul", z.imaginary, b.constant(np.where(positions < kept, 1, -1), "float32")))
            shape[last] = lengths[last]
        z = _along(b, z, shape, axis, inverse)
    if inverse or not kind["real"]:
        return z
    z = _resized(b, z, shape, last, kept)
    if count > 1:
        return z
    # The first bin and that at half the rate are real. Rounding must not choose between the angles pi and -pi.
    is_complex = 2 * np.arange(kept) % lengths[last] != 0
    return Pair(z.real, b.emit("Mul", z.imaginary, b.constant(is_complex, "float32")))


def _resized(b: Builder, z: Pair, shape: list[int], axis: int, size: int) -> Pair:
    """Cut off or padded with zeros. `shape` is kept up to date."""
    pads = np.zeros((2, len(shape)), int)
    pads[1, axis], shape[axis] = size - shape[axis], size
    return Pair(*(b.emit("Pad", half, b.integers(pads.ravel())) for half in z)) if pads.any() else z


def _along(b: Builder, z: Pair, shape: Sequence[int], axis: int, inverse: bool) -> Pair:
    """In float64, since ONNX Runtime's DFT loses digits, most of all for a length that is no power of two."""
    if shape[axis] == 1:
        return z
    lines = [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]), 1]
    joined = b.emit("Concat", *(b.reshape(half, lines) for half in z), axis=3)
    result = b.cast(b.emit("DFT", b.cast(joined, "float64"), axis=1, inverse=int(inverse)), "float32")
    return Pair(*(b.reshape(b.gather(result, half, 3), shape) for half in range(2)))
