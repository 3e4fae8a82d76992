"""What the terminal shows of the choices that an export makes."""

from collections.abc import Iterator, Sequence
from textwrap import shorten

from export_sdk.cli.output import safe
from export_sdk.records import Decision
from export_sdk.training.choices import GIVEN

_MOST_ROWS = 8
_LINE_LENGTH = 400


def decision_lines(decisions: Sequence[Decision], rest_in: str) -> Iterator[str]:
    """The user's own choices need no line."""
    made = [decision for decision in decisions if decision.evidence != GIVEN]
    if made:
        yield "Decided:"
    for decision in made[:_MOST_ROWS]:
        line = f"{decision.subject}: {decision.chosen} ({decision.evidence.rstrip('.')})"
        yield safe(f"  {shorten(line, _LINE_LENGTH, placeholder='...')}. Set it with {decision.option}.")
    if len(made) > _MOST_ROWS:
        yield f"  and {len(made) - _MOST_ROWS} more decisions in {rest_in}"
