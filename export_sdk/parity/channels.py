"""Finds the channels of an output that are so much smaller than the others that its SQNR cannot see them."""

from collections.abc import Sequence

import numpy as np

Groups = tuple[tuple[int, ...], ...]

_UNLIKE = 10
_LEAST_ROWS = 4
# Among more channels than this, a few weak ones are features that seldom fire, not quantities of their own.
_FEW = 16
# Under this share of the largest, a channel holds only float32's rounding.
_DEAD = 1e-7


def channel_axes(shape: Sequence[int]) -> list[int]:
    """The last, and one before it that is shorter than all others, as in a channels-first layout."""
    axes = sorted((axis for axis in range(1 - len(shape), 0) if shape[axis] > 1), key=shape.__getitem__)
    is_shortest = len(axes) > 1 and shape[axes[0]] < shape[axes[1]]
    if not shape:
        return []
    return [-1, axes[0]] if is_shortest and axes[0] != -1 else [-1]


def by_channel(values: np.ndarray, axis: int) -> np.ndarray:
    """[rows, channels]"""
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])


def in_channels(values: np.ndarray, axis: int, channels: Sequence[int]) -> np.ndarray:
    """The values of these channels, or all if none is named."""
    if not channels or not -values.ndim <= axis < values.ndim:
        return values
    return values.compress(np.isin(np.arange(values.shape[axis]), channels), axis)


def small_channels(rows: np.ndarray) -> Groups:
    """A channel that varies as much as the large ones is near zero by chance, and one that is mostly zero is idle."""
    if len(rows) < _LEAST_ROWS:
        return ()
    sizes, changes = np.abs(rows.astype(np.float64)).max(0), rows.std(0, np.float64)
    is_live = (changes > _DEAD * sizes.max()) & (np.count_nonzero(rows, 0) >= len(rows) / 4)
    is_large = sizes * _UNLIKE > sizes.max()
    is_quiet = changes * _UNLIKE / 2 < changes.max()
    groups = smaller_groups(np.where(is_large | (is_live & is_quiet), sizes, 0))
    return tuple(group for group in groups if len(group) * _FEW >= len(sizes))


def smaller_groups(sizes: np.ndarray) -> Groups:
    """The channels in groups of like size, from large to small, less the largest group and those of size zero."""
    groups: list[list[int]] = []
    # Many channels of one kind spread over a wide range, so only a gap parts them.
    neighbour = 0 if len(sizes) <= _FEW else -1
    for channel in np.argsort(-sizes)[: np.count_nonzero(sizes)].tolist():
        if not groups or sizes[channel] * _UNLIKE <= sizes[groups[-1][neighbour]]:
            groups.append([])
        groups[-1].append(channel)
    return tuple(tuple(sorted(group)) for group in groups[1:])
