"""The choices that parity cannot see, since it starts after them: those that are made, and those that are open."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from export_sdk.records import Decision, DecisionKind

GIVEN = "given by the user"


@dataclass(frozen=True)
class Answer:
    """One way to settle a question, in words and as options: ExportConfig fields, which add to the user's.

    Specs are as a user types them. A value that only the user knows is a word in capitals, as in "keep_prob:0=KEEP".
    """

    text: str
    options: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Question:
    """A choice that the graph does not settle, and the `reason`. Given any answer's options, it is not asked again.

    The front end goes on with the first answer, the likeliest, so that all open choices are found at once.
    """

    kind: DecisionKind
    subject: str
    reason: str
    answers: tuple[Answer, ...]


Choice = Decision | Question
