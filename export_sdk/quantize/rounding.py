"""Rounds a kernel so that its errors cancel on the inputs that the layer really sees.

Each weight is rounded after the errors of those before it have been passed on to it, in proportion to how their
inputs correlate. That is GPTQ (Frantar et al., 2022), in the form that needs one Cholesky factor and no inverse.
"""

import math

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from export_sdk.lowering.onnx_graph import attribute
from export_sdk.quantize.encodings import Encoding

# Errors are passed on within blocks of this many inputs, which bounds time and memory.
_BLOCK = 1152
_ROWS_PER_SAMPLE = 2048
_COLUMNS_AT_ONCE = 48
# Sums of squares must fit a float32.
_LARGEST = 1e15
_DAMPING = 0.01
_DAMPING_PER_MISSING_ROW = 0.3


class InputMoments:
    """The mean and the correlations of the values that a Conv's or Gemm's weights multiply, summed over samples."""

    def __init__(self, node: ir.Node, kernel_shape: tuple[int, ...]) -> None:
        self._node = node
        self._window = kernel_shape[2:]
        self._groups = attribute(node, "group", 1)
        self._width = math.prod(kernel_shape[1:])
        self._blocks = -(-self._width // _BLOCK)
        size = -(-self._width // self._blocks)
        self._products = np.zeros((self._groups * self._blocks, size, size), np.float32)
        self._sums = np.zeros((self._groups, self._width))
        self._rows = 0

    def add(self, values: np.ndarray) -> None:
        rows = self._rows_of(values)
        blocks = self._split(rows)
        self._products += blocks.transpose(0, 2, 1) @ blocks
        self._sums += rows.sum(1)
        self._rows += rows.shape[1]

    def mean_shift(self, error: np.ndarray) -> np.ndarray:
        """How far an error in the kernel moves the mean of each output channel."""
        return self._applied(error, self._sums / self._rows)

    def round(self, kernel: np.ndarray, grid: Encoding) -> np.ndarray:
        """The kernel on its grid, which has a step for each output channel."""
        steps = grid.step.reshape(-1, *[1] * (kernel.ndim - 1))
        wanted = self._split((kernel / steps).reshape(self._groups, -1, self._width)).transpose(0, 2, 1)
        # The loudest inputs go first, so that the most weights remain to make up for their errors.
        order = np.argsort(-np.einsum("bii->bi", self._products), axis=1, kind="stable")
        chosen = _round_in_turn(np.take_along_axis(wanted, order[:, :, None], 1), self._feedback(order), grid.limits)
        whole = np.take_along_axis(chosen, np.argsort(order, axis=1)[:, :, None], 1)
        return self._joined(whole, kernel.shape) * steps

    def _applied(self, kernel: np.ndarray, row: np.ndarray) -> np.ndarray:
        return (kernel.reshape(self._groups, -1, self._width) @ row[:, :, None]).reshape(-1).astype(np.float32)

    def _feedback(self, order: np.ndarray) -> np.ndarray:
        """[block, k, j]: the share of the error at input j that is passed on to the later input k."""
        size = order.shape[1]
        # Correlations from fewer rows than inputs are mostly chance.
        damping = _DAMPING + _DAMPING_PER_MISSING_ROW * min(size / self._rows, 4)
        feedback = np.empty_like(self._products)
        for block, backwards in enumerate(order[:, ::-1]):
            products = self._products[block][np.ix_(backwards, backwards)]
            energy = products.diagonal().astype(float)
            floor = energy.mean() * _DAMPING or 1
            factor = np.linalg.cholesky(products + np.diag(damping * energy + floor))
            feedback[block] = (factor / factor.diagonal())[::-1, ::-1].T
        return feedback

    def _split(self, rows: np.ndarray) -> np.ndarray:
        """[groups, rows, width] as [groups * blocks, rows, block size], padded with zeros."""
        size = self._products.shape[1]
        padded = np.pad(rows, ((0, 0), (0, 0), (0, self._blocks * size - self._width)))
        blocks = padded.reshape(self._groups, -1, self._blocks, size).transpose(0, 2, 1, 3)
        return np.ascontiguousarray(blocks).reshape(self._groups * self._blocks, -1, size)

    def _joined(self, blocks: np.ndarray, kernel_shape: tuple[int, ...]) -> np.ndarray:
        """[groups * blocks, block size, outputs] as a kernel."""
        whole = blocks.reshape(self._groups, -1, blocks.shape[2])[:, : self._width]
        return whole.transpose(0, 2, 1).reshape(kernel_shape)

    def _rows_of(self, values: np.ndarray) -> np.ndarray:
        """[groups, positions, width]. The positions stay the same until rows are added."""
        patches = np.nan_to_num(self._patches(values), copy=False, posinf=0, neginf=0).clip(-_LARGEST, _LARGEST)
        return patches.reshape(-1, self._groups, self._width).transpose(1, 0, 2)

    def _patches(self, values: np.ndarray) -> np.ndarray:
        """[positions, channels, *window], at no more than _ROWS_PER_SAMPLE positions."""
        rank = len(self._window)
        strides, dilations = (attribute(self._node, name, [1] * rank) for name in ("strides", "dilations"))
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(self._window, dilations, strict=True)]
        padded = np.pad(values, [(0, 0), (0, 0), *self._padding(values.shape[2:], spans, strides)])
        windows = sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
        windows = np.moveaxis(windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))], 1, rank + 1)
        positions = windows.shape[: rank + 1]
        count = math.prod(positions)
        picked = np.sort(np.random.default_rng(self._rows).choice(count, min(count, _ROWS_PER_SAMPLE), replace=False))
        return windows[np.unravel_index(picked, positions)]

    def _padding(self, sizes: tuple[int, ...], spans: list[int], strides: list[int]) -> list[tuple[int, int]]:
        mode = attribute(self._node, "auto_pad")
        if mode not in ("SAME_UPPER", "SAME_LOWER"):
            pads = attribute(self._node, "pads", [0] * 2 * len(sizes))
            return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))
        totals = [max(0, span - 1 - (size - 1) % step) for size, span, step in zip(sizes, spans, strides, strict=True)]
        firsts = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
        return [(first, total - first) for first, total in zip(firsts, totals, strict=True)]


def _round_in_turn(wanted: np.ndarray, feedback: np.ndarray, limits: tuple[int, int]) -> np.ndarray:
    """`wanted` is [blocks, inputs, outputs], in steps."""
    chosen, errors = np.empty(wanted.shape, np.float32), np.empty(wanted.shape, np.float32)
    for start in range(0, wanted.shape[1], _COLUMNS_AT_ONCE):
        stop = min(start + _COLUMNS_AT_ONCE, wanted.shape[1])
        aims = wanted[:, start:stop] + feedback[:, start:stop, :start] @ errors[:, :start]
        for k in range(start, stop):
            aim = aims[:, k - start] + (feedback[:, k : k + 1, start:k] @ errors[:, start:k])[:, 0]
            chosen[:, k] = np.clip(np.rint(aim), *limits)
            errors[:, k] = wanted[:, k] - chosen[:, k]
    return chosen
