"""Accuracy against the labels, and whether those labels can prove anything."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.classes import Labels
from export_sdk.parity.metrics import problem
from export_sdk.parity.scores import answers, class_scores
from export_sdk.parity.shares import share
from export_sdk.records import Accuracy, Arrays, Task

# Shuffled labels beat chance by this many standard deviations about once in a thousand times.
_SURE = 3.0
_SEVERAL = 3
_LEAVE_OUT = "Or leave out --labels and --max-accuracy-drop."


class AccuracyTally:
    """The classifier's right answers so far, before and after. Unless a task names it, it is the first with scores."""

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self.classifier = next((name for name, task in tasks.items() if task.labelled), None)
        self._task = tasks[self.classifier] if self.classifier else Task()
        self._before = self._after = self._rows = 0

    def answers(self, outputs: Arrays) -> np.ndarray | None:
        with_scores = (name for name, values in outputs.items() if class_scores(values) is not None)
        name = self.classifier = self.classifier or next(with_scores, None)
        return answers(outputs[name], self._task) if name in outputs and name else None

    def add(self, reference: Arrays, actual: Arrays, labels: Sequence[int]) -> None:
        before, name = self.answers(reference), self.classifier
        if before is not None and name and not problem(reference[name], actual.get(name)):
            self._before += int(np.sum(before == labels))
            self._after += int(np.sum(self.answers(actual) == np.array(labels)))
            self._rows += len(labels)

    @property
    def accuracy(self) -> Accuracy | None:
        if not self._rows:
            return None
        before, after = share(self._before, self._rows), share(self._after, self._rows)
        return Accuracy(100 * before.hits / self._rows, 100 * after.hits / self._rows, before, after)


class _Confusion:
    """How often the source gives each class for each label."""

    def __init__(self) -> None:
        self.pairs: Counter[tuple[int, int]] = Counter()
        self.classes = 2

    def right(self, shift: int = 0) -> int:
        def moved(label: int) -> int:
            return (label + shift) % self.classes if shift else label

        return sum(count for (label, answer), count in self.pairs.items() if moved(label) == answer)

    def usual_answers(self) -> dict[int, int]:
        """The answer that most samples of a label get. One that differs from the label needs several."""
        totals = Counter(label for label, _ in self.pairs.elements())
        most = (pair for pair, count in self.pairs.items() if 2 * count > totals[pair[0]])
        return {label: answer for label, answer in most if label == answer or self.pairs[label, answer] >= _SEVERAL}

    @property
    def chance(self) -> float:
        """The accuracy if each label were held against the answer for another sample."""
        labels, given = Counter[int](), Counter[int]()
        for (label, answer), count in self.pairs.items():
            labels[label] += count
            given[answer] += count
        if len(labels) == 1:
            return 1 / self.classes
        total, alike = self.pairs.total(), sum(labels[label] * given[label] for label in labels)
        return max((alike - self.right()) / (total * (total - 1)), 1 / self.classes)

    def beats_chance(self, shift: int = 0) -> bool:
        """Clearly, or with few samples at least halfway from there to all."""
        found, chance = share(self.right(shift), self.pairs.total(), _SURE), self.chance
        return found.low > chance or found.fraction >= (1 + chance) / 2


def find_classifier(
    tasks: Mapping[str, Task],
    expected: Iterable[Arrays],
    labels: Sequence[Sequence[int]],
    assumed: Labels | None = None,
) -> str:
    """The output that the labels describe. Raises an InputError if the source gets them right only by chance."""
    tables: dict[str, _Confusion] = {}
    unmeasured = None
    for outputs, truth in zip(expected, labels, strict=True):
        for name, values in outputs.items():
            given = None if tasks[name].detections else answers(values, tasks[name])
            if given is None or len(given) != len(truth):
                continue
            if problem(values, values):
                unmeasured = name
                continue
            table = tables.setdefault(name, _Confusion())
            table.pairs.update(zip(truth, given.astype(int).tolist(), strict=True))
            is_scores = tasks[name].kind != "discrete"
            table.classes = values.shape[-1] if is_scores else max(table.classes, int(given.max()) + 1)
    if not tables and not unmeasured:
        cause = "--labels needs a classifier, but no output has a class or its scores for each label."
        raise InputError(cause, "Leave --labels out, or add the class scores with --output.")
    best = max(tables, key=lambda name: tables[name].right(), default=None)
    if best and assumed:
        _check_numbering(tables[best], assumed, has_scores=tasks[best].kind != "discrete")
    if best and tables[best].beats_chance():
        return best
    if unmeasured:
        # The hop reports the NaN, which is the greater fault.
        return unmeasured
    raise _refusal(tables)


def _check_numbering(table: _Confusion, assumed: Labels, has_scores: bool) -> None:
    """An order that is right for only some classes beats chance too, and hides what the export does to the others."""
    names = assumed.sorted_names
    fix = "Give --labels a file of all class names in the model's order, with the samples in subfolders; or of indices."
    if names and has_scores and len(names) != max(table.classes, 2):
        cause = (
            f"The labels have {len(names)} class names and the model {table.classes} classes, so their order is open."
        )
        raise InputError(cause, fix)
    usual = table.usual_answers()
    for label, answer in usual.items():
        if answer != label and usual.get(answer) != answer:
            name = names[label] if names else str(label)
            cause = f"The class {name!r} was given the index {label}, but the source mostly answers {answer} for it."
            raise InputError(cause, fix)


def _refusal(tables: Mapping[str, _Confusion]) -> InputError:
    name, shift = max(
        ((name, shift) for name in tables for shift in (0, -1, 1)), key=lambda p: tables[p[0]].right(p[1])
    )
    table = tables[name]
    total = table.pairs.total()
    cause = (
        f"The labels prove nothing: the source model itself gets {table.right()} of {total} right in {name!r}, "
        "which chance would too, so its accuracy cannot drop."
    )
    if not shift or not table.beats_chance(shift):
        check = "Check that the labels are in the samples' order and number the classes as the model does, "
        return InputError(cause, f"{check}and check --scale, --mean, --std and --color. {_LEAVE_OUT}")
    ends = (0, table.classes - 1) if shift < 0 else (table.classes - 1, 0)
    wraps = f", with {ends[0]} becoming {ends[1]}" if any(label == ends[0] for label, _ in table.pairs) else ""
    step = "Subtract 1 from" if shift < 0 else "Add 1 to"
    return InputError(cause, f"{step} every label{wraps}: it then gets {table.right(shift)} right. {_LEAVE_OUT}")
