"""The public surface as plain data: every name in `__all__`, the records behind it, and every flag."""

import dataclasses
import inspect
import typing

import click

import export_sdk
from export_sdk.bundle.manifest import Manifest
from export_sdk.cli.main import cli


def _parameters(call):
    return [
        f"{one.name} {one.kind.name.lower()} {_default(one.default)}"
        for one in inspect.signature(call).parameters.values()
    ]


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return value.__name__ if inspect.isfunction(value) else repr(value)


def _records_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
    for inner in typing.get_args(hint):
        yield from _records_in(inner)


def _record(kind, path, found):
    """A record that is no public name goes by the way that leads to it, since its class may be renamed."""
    hints = typing.get_type_hints(kind, localns={"Manifest": Manifest})
    properties = [name for name, _ in inspect.getmembers(kind, lambda member: isinstance(member, property))]
    found[path] = {"parameters": _parameters(kind), "attributes": [*hints, *properties]}
    for name, hint in hints.items():
        for inner in _records_in(hint):
            if inner.__name__ not in export_sdk.__all__:
                _record(inner, f"{path}.{name}", found)


def _flag(option):
    kind = "switch" if getattr(option, "is_flag", False) else "repeated" if option.multiple else "value"
    return [f"{spelling} {kind}" for spelling in (*option.opts, *option.secondary_opts)]


def surface():
    found = {}
    for name in export_sdk.__all__:
        item = getattr(export_sdk, name)
        if dataclasses.is_dataclass(item):
            _record(item, name, found)
        elif inspect.isclass(item):
            bases = [base.__name__ for base in item.__mro__]
            attributes = [f"exit_code {item.exit_code}", *vars(item("", "")), *bases]
            found[name] = {"parameters": _parameters(item), "attributes": attributes}
        else:
            found[name] = {"parameters": _parameters(item) if callable(item) else [], "attributes": []}
    context = click.Context(cli)
    for name, command in [("", cli), *((name, cli.get_command(context, name)) for name in cli.list_commands(context))]:
        arguments = [one for one in command.params if isinstance(one, click.Argument)]
        found[f"export-sdk {name}".strip()] = {
            "parameters": [f"{one.name} argument {'required' if one.required else None}" for one in arguments],
            "attributes": [flag for one in command.params if one not in arguments for flag in _flag(one)],
        }
    return found
