"""What was released keeps working. released_surface.json may gain entries, and never loses one."""

import json
from pathlib import Path

import pytest

from tests.surface import surface

RELEASED = json.loads(Path(__file__).with_name("released_surface.json").read_text("utf-8"))


def positional(parameters):
    return [one for one in parameters if one.split()[1] in ("positional_or_keyword", "argument")]


def breaks(released, present):
    """What a program that was written against `released` would run into."""
    lost = [one for key in released for one in released[key] if one not in present[key]]
    old, new = positional(released["parameters"]), positional(present["parameters"])
    moved = [one for one, other in zip(old, new, strict=False) if one != other]
    required = [one for one in present["parameters"] if one.endswith(" required") and one not in released["parameters"]]
    return [*lost, *moved, *required]


@pytest.fixture(scope="module")
def present():
    return surface()


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_keeps_its_parameters_fields_and_flags(present, name):
    assert breaks(RELEASED[name], present[name]) == []


A, B = "a positional_or_keyword required", "b positional_or_keyword 1"


@pytest.mark.parametrize(
    ("parameters", "attributes", "broken"),
    [
        ([A, B, "c keyword_only None"], ["--flag value", "--new switch"], False),
        ([A], ["--flag value"], True),
        ([B, A], ["--flag value"], True),
        ([A, "b positional_or_keyword 2"], ["--flag value"], True),
        ([A, B, "c keyword_only required"], ["--flag value"], True),
        ([A, B], ["--flag switch"], True),
    ],
)
def test_only_an_optional_addition_is_no_break(parameters, attributes, broken):
    released = {"parameters": [A, B], "attributes": ["--flag value"]}
    assert bool(breaks(released, {"parameters": parameters, "attributes": attributes})) == broken
