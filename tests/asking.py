"""Reads a question as a user does: by its commands."""

import itertools
import re
import shlex

import click
import pytest

from export_sdk.cli.export import command
from export_sdk.errors import InputError
from tests.building import prepared

PROGRAM = "python -m export_sdk export "


def commands_in(error):
    return [line.strip() for line in str(error).splitlines() if line.strip().startswith(PROGRAM)]


def asked(model, **options):
    """The question that an export raises."""
    with pytest.raises(InputError, match="parity could not see a wrong answer") as raised:
        prepared(model, **options)
    return raised.value


def options_of(pasted):
    with click.Context(command) as context:
        command.parse_args(context, shlex.split(pasted.removeprefix(PROGRAM)))
        return {name: value for name, value in context.params.items() if name not in ("as_json", "config")}


def prepared_by(pasted):
    return prepared(**options_of(pasted))


def decision(result, kind):
    (found,) = (one for one in result.decisions if one.kind == kind)
    return found


def every_answer(question):
    """The options for each way to answer all its choices: the first command's, with what each other one changes."""
    choices = [list(map(options_of, commands_in(part))) for part in re.split(r"\n\n\d+\. ", str(question))[1:]]
    for answers in itertools.product(*choices) if choices else ():
        first = choices[0][0]
        options = dict(first)
        for answer in answers:
            for name in (name for name in first if answer[name] != first[name]):
                options[name] = _changed(options[name], first[name], answer[name])
        yield options


def _changed(value, old, new):
    if not isinstance(old or new, tuple):
        return new
    kept = [spec for spec in value or () if spec in (new or ()) or spec not in (old or ())]
    return tuple(dict.fromkeys([*kept, *(spec for spec in new or () if spec not in (old or ()))])) or None
