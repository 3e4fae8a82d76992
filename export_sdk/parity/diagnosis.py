"""Why results from a device are wrong: makes each usual mistake on purpose, and sees which one reproduces them."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.contract import frame_of
from export_sdk.feeds.samples import Samples
from export_sdk.parity.budget import Search
from export_sdk.parity.metrics import MAX_DB, measure, problem, sliced
from export_sdk.records import Arrays, Slice

_TRIED_SAMPLES = 4
# A cause must fit at least this much better than the truth, or chance would explain a narrow miss.
_MARGIN_DB = 6.0
_MAX_REORDERED = 4
_UNFINISHED = "the cause is unknown, as the time ran out before all the usual mistakes were tried"


@dataclass(frozen=True)
class _Mistake:
    cause: str
    make: Callable[[Arrays], Arrays]


class Diagnosis:
    """The search for the cause of wrong results. `suspects` are the samples that are whole but wrong."""

    def __init__(
        self, expected: Samples, actual: Samples, min_sqnr_db: float, slices: Mapping[str, Sequence[Slice]]
    ) -> None:
        self._expected, self._actual, self._mark, self._slices = expected, actual, min_sqnr_db, slices
        fits = {index: self._fit(expected[index], actual[index]) for index in range(len(expected))}
        self._fits = {index: fit for index, fit in fits.items() if -MAX_DB < fit < min_sqnr_db}
        self.suspects = sorted(self._fits, key=self._fits.__getitem__)
        self._tried = self.suspects[:_TRIED_SAMPLES]

    def from_results(self) -> str | None:
        """The causes that show without running the model."""
        if not self.suspects:
            return None
        first = self._actual[0]
        if not any(values.any() for index in self._tried for values in self._actual[index].values()):
            return "the results are all zeros, as when the runtime fails without a word: read its log"
        outputs = self._expected[self._tried[0]]
        mistakes = [*_reorderings(outputs, "outputs"), *_layouts(outputs, "the results are")]
        if cause := self._best(mistakes, lambda mistake, index: mistake.make(self._expected[index])):
            return cause
        repeated = len(self.suspects) > 1 and all(self._fit(first, other) == MAX_DB for other in self._actual)
        if repeated and self._fit(self._expected[0], first) >= self._mark:
            return "every result is that of sample 0: was one input file used for all?"
        return self._sample_order()

    def from_model(
        self, samples: Samples, run: Callable[[Arrays], Arrays], preprocessing: Mapping[str, Mapping[str, Any]]
    ) -> str | None:
        """The causes that lie in what the device was fed."""
        if not self.suspects:
            return None

        search = Search("a mistake in the input")

        def outcome(mistake: _Mistake, index: int) -> Arrays:
            if not search.seconds_left:
                search.give_up()
                return {}
            search.report("Trying the usual mistakes")
            try:
                with np.errstate(all="ignore"):
                    return run(mistake.make(samples[index]))
            except InputError:
                # The graph may refuse a wrong feed, such as indices out of range.
                return {}

        feed = samples[self._tried[0]]
        swaps, others = list(_swaps(feed)), [*_layouts(feed, "the input was"), *_scalings(feed, preprocessing)]
        pairs = [_both(swap, other) for swap in swaps[:1] for other in others]
        cause = self._best([*swaps, *others, *_reorderings(feed, "inputs")], outcome) or self._best(pairs, outcome)
        return cause or (_UNFINISHED if search.was_cut_short else None)

    def _fit(self, reference: Arrays, actual: Arrays) -> float:
        """The SQNR of the worst output or slice."""
        if any(problem(values, actual.get(name)) for name, values in reference.items()):
            return -MAX_DB
        parts = [(name, part) for name in reference for part in (None, *self._slices.get(name, ()))]
        return min(measure(sliced(reference[name], part), sliced(actual[name], part)).sqnr_db for name, part in parts)

    def _explains(self, fit: float, index: int) -> bool:
        return fit >= max(self._mark, self._fits[index] + _MARGIN_DB)

    def _best(self, mistakes: Sequence[_Mistake], outcome: Callable[[_Mistake, int], Arrays]) -> str | None:
        scores: dict[str, float] = {}
        for mistake in mistakes:
            fits = []
            for index in self._tried:
                made = outcome(mistake, index)
                fits.append(self._fit(made, self._actual[index]) if made else -MAX_DB)
                if not self._explains(fits[-1], index):
                    break
            else:
                scores[mistake.cause] = min(fits)
        if not scores:
            return None
        cause = max(scores, key=scores.__getitem__)
        match = "exactly" if scores[cause] == MAX_DB else f"to {scores[cause]:.0f} dB"
        return f"{cause} (this reproduces the results {match})"

    def _sample_order(self) -> str | None:
        owners: dict[int, int] = {}
        for index in self._tried:
            result = self._actual[index]
            # A result that went astray leaves its own place wrong too, so only suspects can own it.
            fits = {other: self._fit(self._expected[other], result) for other in self.suspects}
            owners[index] = max(fits, key=fits.__getitem__)
            if not self._explains(fits[owners[index]], index):
                return None
        if len(set(owners.values())) < len(owners):
            return None
        as_text = sorted(range(len(self._expected)), key=str)
        by_text = all(as_text[index] == owner or as_text[owner] == index for index, owner in owners.items())
        example = min(owners)
        why = ": they were sorted as text, 10 before 2" if by_text else ""
        return f"the samples are out of order (result {example} is that of sample {owners[example]}){why}"


def _applied(cause: str, names: Sequence[str], change: Callable[[str, np.ndarray], np.ndarray]) -> _Mistake:
    def make(arrays: Arrays) -> Arrays:
        changed = {name: change(name, arrays[name]).reshape(arrays[name].shape) for name in names}
        return arrays | {name: values.astype(arrays[name].dtype) for name, values in changed.items()}

    return _Mistake(cause, make)


def _both(first: _Mistake, second: _Mistake) -> _Mistake:
    return _Mistake(f"{first.cause}, and {second.cause}", lambda arrays: second.make(first.make(arrays)))


def _groups(names: Sequence[str]) -> Iterator[tuple[Sequence[str], str]]:
    """All of these tensors together, then each alone; with the words that say which."""
    if names:
        yield names, ""
    if len(names) > 1:
        yield from (([name], f" in {name!r}") for name in names[:_MAX_REORDERED])


def _swaps(feed: Arrays) -> Iterator[_Mistake]:
    frames = {name: frame for name in feed if (frame := frame_of(feed[name].shape)) and frame.channels >= 3}

    def swapped(name: str, values: np.ndarray) -> np.ndarray:
        frame = frames[name]
        return values.take([2, 1, 0, 3][: frame.channels], frame.layout.index("C"))

    for names, where in _groups(list(frames)):
        yield _applied(f"the colour channels are swapped{where}: BGR for RGB, or the reverse", names, swapped)


def _layouts(arrays: Arrays, subject: str) -> Iterator[_Mistake]:
    """The same bytes in the other order of axes."""
    fitting = [name for name, values in arrays.items() if sum(size > 1 for size in values.shape[1:]) > 1]
    for names, where in _groups(fitting):
        yield _applied(f"{subject} NCHW, not NHWC{where}", names, lambda _, values: np.moveaxis(values, -1, 1))
        yield _applied(f"{subject} NHWC, not NCHW{where}", names, lambda _, values: np.moveaxis(values, 1, -1))
        yield _applied(f"{subject} read as NCHW although NHWC{where}", names, _read_channels_first)


def _read_channels_first(_: str, values: np.ndarray) -> np.ndarray:
    batch, *plane, channels = values.shape
    return np.moveaxis(values.reshape(batch, channels, *plane), 1, -1)


def _reorderings(arrays: Arrays, kind: str) -> Iterator[_Mistake]:
    """Files given to the wrong tensors: any two, and every order of a few."""
    names = list(arrays)
    if len(names) <= _MAX_REORDERED:
        orders = [dict(zip(names, order, strict=True)) for order in itertools.permutations(names)][1:]
    else:
        orders = [{one: other, other: one} for one, other in itertools.combinations(names[:16], 2)]
    for order in orders:
        if all(arrays[name].size == arrays[source].size for name, source in order.items()):
            yield _reordering(order, kind)


def _reordering(order: Mapping[str, str], kind: str) -> _Mistake:
    moves = ", ".join(f"{name!r} has the values of {source!r}" for name, source in order.items() if name != source)

    def make(arrays: Arrays) -> Arrays:
        return _applied("", list(order), lambda name, _: arrays[order[name]]).make(arrays)

    return _Mistake(f"the {kind} are out of order, swapped: {moves}", make)


# What people feed instead where the bundle does not know how its samples were made from pixels.
_USUAL_SCALINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "the scale of 1/255 is missing: the input was 255 times too large": lambda x: x * 255,
    "the scale of 1/255 is one too many: the input was 255 times too small": lambda x: x / 255,
    "the scale and the mean are missing: the input was 0..255, not -1..1": lambda x: (x + 1) * 127.5,
    "the mean is missing: the input was 0..2, not -1..1": lambda x: x + 1,
    "the mean of 127.5 is missing": lambda x: x + 127.5,
    "the mean of 128 is missing": lambda x: x + 128,
    "the scale and the mean are wrong: the input was 0..1, not -1..1": lambda x: (x + 1) / 2,
    "the scale and the mean are wrong: the input was -1..1, not 0..1": lambda x: x * 2 - 1,
    "the scale and the mean are wrong: the input was -1..1, not 0..255": lambda x: x / 127.5 - 1,
}
_NEUTRAL = {"scale": 1.0, "mean": 0.0, "std": 1.0}


def _is_contract(record: Mapping[str, Any], values: np.ndarray) -> bool:
    """Whether a manifest's record has a number, or one for each channel, for every step."""
    frame = frame_of(values.shape)
    steps = [record.get(step) if isinstance(record.get(step), list) else [record.get(step)] for step in _NEUTRAL]
    return all(
        step and len(step) in (1, frame.channels if frame else 1) and all(isinstance(n, int | float) for n in step)
        for step in steps
    )


def _scalings(feed: Arrays, preprocessing: Mapping[str, Mapping[str, Any]]) -> Iterator[_Mistake]:
    floats = [name for name, values in feed.items() if values.dtype.kind == "f"]
    known = [name for name in floats if _is_contract(preprocessing.get(name, {}), feed[name])]
    used = [
        step for step in _NEUTRAL if any(np.any(np.not_equal(preprocessing[n][step], _NEUTRAL[step])) for n in known)
    ]
    for count in range(1, len(used) + 1):
        for left_out in itertools.combinations(used, count):
            yield _without(left_out, known, preprocessing)
    for names, where in _groups(floats):
        for cause, change in _USUAL_SCALINGS.items():
            yield _applied(cause + where, names, lambda _, values, change=change: change(values))  # type: ignore[misc]


def _without(steps: Sequence[str], names: Sequence[str], preprocessing: Mapping[str, Mapping[str, Any]]) -> _Mistake:
    def change(name: str, values: np.ndarray) -> np.ndarray:
        frame = frame_of(values.shape)
        per_channel = (-1, 1, 1) if frame and frame.layout == "NCHW" else (-1,)
        right = {step: np.reshape(preprocessing[name][step], per_channel) for step in _NEUTRAL}
        wrong = right | {step: np.array(_NEUTRAL[step]) for step in steps}
        pixels = (values * right["std"] + right["mean"]) / right["scale"]
        return (pixels * wrong["scale"] - wrong["mean"]) / wrong["std"]

    missing = " and the ".join(steps) + (" is" if len(steps) == 1 else " are")
    return _applied(f"the {missing} missing from (pixel * scale - mean) / std", names, change)
