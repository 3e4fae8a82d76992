"""Random values that suit what an input holds.

Even samples spread over the whole range. Odd ones look more like real data, on which a model may act very differently.
"""

import numpy as np

from export_sdk.feeds.contents import Content

_BYTE_TABLES = range(255, 260)
_CHARACTERS = np.frombuffer(b" etaoinsrlcdu\nmhpfg.,_=()\"bwyv:01-/;k2x{}'<>#*3456789ETASIRNCOLDP[]jqz", np.uint8)
_PATCHES = 4
_GRAIN = 0.2


def draw(content: Content, shape: tuple[int, ...], index: int, used: float, rng: np.random.Generator) -> np.ndarray:
    """The values of one sample. `used` is the share of a sequence that is no padding, the same for all inputs."""
    if content.kind == "lengths":
        return np.full(shape, max(content.low, np.ceil(used * content.high)))
    if content.kind == "mask":
        values = np.full(shape, 1 - (content.padding or 0))
    elif index % 2 == 0:
        values = _spread(content, shape, index, rng)
    elif content.kind == "pixels":
        values = _between(content, _patches(shape, rng))
    elif content.whole and content.low == 0 and content.high in _BYTE_TABLES:
        values = _CHARACTERS[_zipf(len(_CHARACTERS), shape, rng)]
    elif content.whole and content.kind == "ids":
        values = content.low + _zipf(int(content.high - content.low) + 1, shape, rng)
    else:
        values = _spread(content, shape, index, rng)
    return values if content.padding is None else _padded(np.array(values), content.padding, used)


def _between(content: Content, shares: np.ndarray) -> np.ndarray:
    """Shares from 0 up to 1, in the content's range."""
    if content.whole:
        return content.low + np.floor(shares * (content.high - content.low + 1))
    return content.low + shares * (content.high - content.low)


def _spread(content: Content, shape: tuple[int, ...], index: int, rng: np.random.Generator) -> np.ndarray:
    values = np.array(_between(content, rng.random(shape)))
    # A few draws from a large table would miss its ends, where an index overflows or is clipped.
    if content.whole and values.size > 2:
        values.flat[rng.choice(values.size, 2, replace=False)] = content.low, content.high
    elif content.whole and index == 0:
        values.flat[:1] = content.high
    return values


def _zipf(count: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Ranks under `count`, of which the first are the most frequent, as words and letters are."""
    return np.asarray((count + 1) ** rng.random(shape), np.int64) - 1


def _patches(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Areas of one colour, with some grain. A network's pooling averages plain noise to the same grey every time."""
    coarse = rng.random([min(size, _PATCHES) for size in shape])
    places = [np.arange(size) * count // size for size, count in zip(shape, coarse.shape, strict=True)]
    return (1 - _GRAIN) * coarse[np.ix_(*places)] + _GRAIN * rng.random(shape)


def _padded(values: np.ndarray, padding: int, used: float) -> np.ndarray:
    """The sequence is the last axis that is longer than 1. Its first step always counts."""
    if axes := [axis for axis, size in enumerate(values.shape) if size > 1]:
        steps = np.moveaxis(values, axes[-1], 0)
        steps[max(1, int(np.ceil(used * len(steps)))) :] = padding
    return values
