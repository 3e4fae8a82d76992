"""Runs the source to see how the rows of its inputs' first axis bear on each other."""

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from functools import partial

import numpy as np

from export_sdk.graph import ops
from export_sdk.records import Arrays
from export_sdk.runners.source import SourceRunner
from export_sdk.runners.tensorflow import GraphRunError
from export_sdk.training.reference import SourceGraph

# A class or a mask may come out the same by chance, so the scores behind it are looked at too.
_COARSENING = (
    ops.COPIES
    | ops.RESHAPES
    | {"ArgMax", "ArgMin", "Cast", "Softmax", "Sigmoid", "Round", "Sign", "Greater", "GreaterEqual", "Less"}
)
ROUNDING = 1e-4
_SHARE_OF_CHANGE = 1e-2


class Rows(Enum):
    """What the runs showed."""

    INDEPENDENT = auto()
    # The same, but an output has the samples' results in turns, as steps that are flattened with their batch do.
    INTERLEAVED = auto()
    # Each row has a result of its own, which depends on the others but not on their order.
    POOLED = auto()
    MIXED = auto()
    ONLY_FIRST = auto()
    # No output changed with the inputs, or none was finite.
    UNSEEN = auto()
    REFUSED = auto()


def try_rows(source: SourceGraph, outputs: Sequence[str], feeds: Sequence[Arrays], batched: Collection[str]) -> Rows:
    """`feeds` are two samples, whose `batched` inputs have the same number of rows, two or more."""
    watched = list(dict.fromkeys([*outputs, *(source.graph.origin(name, _COARSENING) for name in outputs)]))
    try:
        with SourceRunner(source) as runner:
            return _rows(partial(runner.run, fetch=watched), feeds, batched)
    except GraphRunError:
        return Rows.REFUSED


def _rows(run: Callable[[Arrays], Arrays], feeds: Sequence[Arrays], batched: Collection[str]) -> Rows:
    own, other = feeds
    count = len(own[next(iter(batched))])
    kept = count // 2

    def run_with(rows: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Arrays:
        return run(own | {name: rows(own[name], other[name]) for name in batched})

    # The last rows move to the front, so they get other rows before them, after them, and another position.
    before, after = run(own), run_with(lambda old, new: np.concatenate([old[-kept:], new[kept:]]))
    allowed = {name: error for name in before if (error := _allowed_error(before[name], after[name])) is not None}
    if not allowed:
        return Rows.UNSEEN

    # Then the first rows move to the end. So every row is replaced once, also the one that decides a maximum.
    swapped = run_with(lambda old, new: np.concatenate([new[:-kept], old[:kept]]))

    def have_moved_along(layouts: Sequence[bool]) -> bool:
        def matches(name: str) -> Iterator[bool]:
            views = (_by_row(values[name], count, layouts) for values in (before, after, swapped))
            for old, to_front, to_end in zip(*views, strict=False):
                moves = ((old[-kept:], to_front[:kept]), (old[:kept], to_end[-kept:]))
                yield all(_is_near(*rows, allowed[name]) for rows in moves)

        return all(any(matches(name)) for name in allowed)

    if have_moved_along([False, True]):
        return Rows.INDEPENDENT if have_moved_along([False]) else Rows.INTERLEAVED
    beside_others = run_with(lambda old, new: np.concatenate([old[:1], new[1:]]))
    if all(_is_near(before[name], beside_others[name], allowed[name]) for name in allowed):
        return Rows.ONLY_FIRST
    copies = run_with(lambda old, _: old[:1].repeat(count, 0))

    def repeats(name: str) -> Iterator[bool]:
        return (_is_near(rows[1:], rows[:-1], allowed[name]) for rows in _by_row(copies[name], count, [False]))

    return Rows.POOLED if all(any(repeats(name)) for name in allowed) else Rows.MIXED


def _allowed_error(before: np.ndarray, after: np.ndarray) -> float | None:
    """Far less than what other data changed. None where that changed nothing, so that the output shows nothing."""
    if before.shape != after.shape:
        return 0.0
    old, new = _as_numbers(before), _as_numbers(after)
    rounding, change = ROUNDING * np.abs(old).max(initial=0), np.abs(old - new).max(initial=0)
    return float(min(rounding, _SHARE_OF_CHANGE * change)) if change > rounding else None


def _as_numbers(value: np.ndarray) -> np.ndarray:
    return np.nan_to_num(value.astype(np.result_type(value, np.float32)), posinf=0, neginf=0)


def _is_near(one: np.ndarray, other: np.ndarray, allowed: float) -> bool:
    return one.shape == other.shape and bool(np.abs(_as_numbers(one) - _as_numbers(other)).max(initial=0) <= allowed)


def _by_row(value: np.ndarray, count: int, layouts: Sequence[bool]) -> Iterator[np.ndarray]:
    """Each way to read an axis as one part for each row. A layout says whether the parts are interleaved."""
    for axis, size in enumerate(value.shape):
        if size and size % count == 0:
            first = np.moveaxis(value, axis, 0)
            for is_interleaved in layouts:
                in_turns = first.reshape(size // count, count, -1).swapaxes(0, 1)
                yield in_turns if is_interleaved else first.reshape(count, -1)
