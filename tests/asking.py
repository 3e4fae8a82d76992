"""Reads a question as a user does: by its commands."""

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
