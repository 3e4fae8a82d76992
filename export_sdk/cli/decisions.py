"""What the terminal shows of the choices that an export makes."""

from collections.abc import Iterator, Sequence

from export_sdk.cli.output import safe
from export_sdk.records import Decision
from export_sdk.report import wording
from export_sdk.training.choices import GIVEN

_MOST_ROWS = 8


def decision_lines(decisions: Sequence[Decision], rest_in: str) -> Iterator[str]:
    """The user's own choices need no line."""
    made = [decision for decision in decisions if decision.evidence != GIVEN]
    if made:
        yield "Decided:"
    for decision in made[:_MOST_ROWS]:
        subject, chosen = wording.cut(decision.subject, 100), wording.cut(decision.chosen, 100)
        evidence = wording.cut(decision.evidence.rstrip("."), 200)
        yield safe(f"  {subject}: {chosen} ({evidence}). Set it with {decision.option}.")
    if len(made) > _MOST_ROWS:
        yield f"  and {wording.counted(len(made) - _MOST_ROWS, 'more decision')} in {rest_in}"
