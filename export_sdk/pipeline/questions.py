"""Closes each open choice whose answers give the same outputs, and asks one question about all the others."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np

from export_sdk.errors import InputError
from export_sdk.options.command import export_command
from export_sdk.options.config import GraphOptions
from export_sdk.pipeline.answers import Outcome, try_answers
from export_sdk.pipeline.rows import ROUNDING
from export_sdk.records import Decision
from export_sdk.training.choices import Answer, Question
from export_sdk.training.subgraph import Subgraph

_FLAGS = {"outputs": "--output", "statistics": "--batch-norm", "weights": "--weights", "batch_axis": "--input"}


@dataclass(frozen=True)
class _Tried:
    """A question, and the outcome of each of its answers when every other question has its first."""

    question: Question
    outcomes: Sequence[Outcome]

    @property
    def is_moot(self) -> bool:
        first, *others = self.outcomes
        return bool(others) and _tells_apart(first) and all(_distance(first, o) <= ROUNDING for o in others)


def settle_questions(questions: Sequence[Question], subgraph: Subgraph, config: GraphOptions) -> list[Decision]:
    """A decision for each, or an InputError that has a command for every answer."""
    firsts = [question.answers[0] for question in questions]
    likeliest = try_answers(subgraph, config, firsts)

    def outcome(position: int, answer: Answer) -> Outcome:
        return try_answers(subgraph, config, [*firsts[:position], answer, *firsts[position + 1 :]])

    tried = [
        _Tried(question, [likeliest, *(outcome(position, answer) for answer in question.answers[1:])])
        for position, question in enumerate(questions)
    ]
    if likeliest.error and all(outcome.error for one in tried for outcome in one.outcomes):
        raise likeliest.error
    if still_open := [one for one in tried if not one.is_moot]:
        raise _question(still_open)
    return [_same_outputs(question) for question in questions]


def _same_outputs(question: Question) -> Decision:
    chosen, *others = (answer.text.rstrip(".") for answer in question.answers)
    evidence = "the alternatives give the same outputs, on random samples of five ranges"
    option = _FLAGS.get(question.kind, "--const")
    return Decision(question.kind, question.subject, chosen, tuple(others), evidence, option)


def _tells_apart(outcome: Outcome) -> bool:
    """Whether each output changes with the samples. One that does not would agree with anything."""
    by_output = list(zip(*outcome.results, strict=True))
    return bool(by_output) and all(any(0 < _apart(old, new) < math.inf for new in rest) for old, *rest in by_output)


def _distance(one: Outcome, other: Outcome) -> float:
    """The largest difference, as a share of the largest value. Infinite where they cannot be compared."""
    shapes = [[value.shape for values in outcome.results for value in values] for outcome in (one, other)]
    if not one.results or shapes[0] != shapes[1] or one.inputs != other.inputs:
        return math.inf
    samples = zip(one.results, other.results, strict=True)
    return max(_apart(old, new) for olds, news in samples for old, new in zip(olds, news, strict=True))


def _apart(one: np.ndarray, other: np.ndarray) -> float:
    if one.shape != other.shape or (np.isfinite(one) != np.isfinite(other)).any():
        return math.inf
    old, new = (value[np.isfinite(value)].astype(np.result_type(value, np.float64)) for value in (one, other))
    largest = max(np.abs(old).max(initial=0), np.abs(new).max(initial=0))
    return float(np.abs(old - new).max() / largest) if largest else 0.0


def _question(tried: Sequence[_Tried]) -> InputError:
    count = "a choice" if len(tried) == 1 else f"{len(tried)} choices"
    cause = f"The graph leaves {count} open, and parity could not see a wrong answer."
    lines = [line for number, one in enumerate(tried, 1) for line in _lines(number, one)]
    if len(tried) > 1:
        lines += ["", "Each command takes answer a for the other choices: combine their options as you need."]
    return InputError(cause, "\n".join(["Paste the command that fits your model.", *lines]))


def _lines(number: int, tried: _Tried) -> Iterator[str]:
    question, first = tried.question, tried.outcomes[0]
    yield from ("", f"{number}. {question.subject}: {question.reason}")
    for letter, answer, outcome in zip(ascii_lowercase, question.answers, tried.outcomes, strict=False):
        yield f"   {letter}. {answer.text.rstrip('.')}.{'' if outcome is first else _how_far(first, outcome)}"
        if outcome.error:
            yield f"      This cannot be exported as it is. {outcome.error}"
        else:
            yield f"      {export_command(outcome.config)}"


def _how_far(first: Outcome, other: Outcome) -> str:
    if not first.results or not other.results:
        return ""
    if math.isfinite(distance := _distance(first, other)):
        return f" On random samples its outputs differ from a's by up to {100 * distance:.3g}% of the largest value."
    return " Its inputs or outputs cannot be compared with a's."
