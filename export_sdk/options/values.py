"""The types of the options, each of which takes its value as flags, config files and API users give it."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from export_sdk.errors import InputError
from export_sdk.system.jsonable import to_json

_BOUNDS = {"ge": "{:.0f} or more", "gt": "more than {:.0f}", "le": "{:.0f} or less"}


class _Form:
    """An annotation that has pydantic `read` a value before it checks it, and that needs no import of pydantic.

    `wanted` is what a refusal asks for. `also` are the further types that a file may hold, and `rules` are Field's.
    """

    def __init__(self, wanted: str, read: Callable[[Any], Any], also: Any = None, **rules: Any) -> None:
        self._wanted, self._read, self._also, self._rules = wanted, read, also, rules

    def __get_pydantic_core_schema__(self, kind: Any, handler: Any) -> Any:
        from pydantic import Field, ValidationError, WrapValidator

        def validate(value: Any, check: Callable[[Any], Any]) -> Any:
            wanted = self._wanted.format(choices=", ".join(map(str, get_args(kind))))
            try:
                return check(self._read(value))
            except ValidationError as error:
                broken = error.errors()[0].get("ctx", {})
                bounds = [_BOUNDS[rule].format(limit) for rule, limit in broken.items() if rule in _BOUNDS]
                raise ValueError(bounds[0] if bounds else wanted) from None
            except (TypeError, ValueError, ArithmeticError, RecursionError):
                raise ValueError(wanted) from None

        checked = Annotated[kind, Field(**self._rules)]
        validator = WrapValidator(validate, json_schema_input_type=checked | self._also if self._also else checked)
        return handler.generate_schema(Annotated[checked, validator])


def given_path(value: Any, option: str) -> Path:
    """A path that is an argument of its own, and no field of the config."""
    try:
        return as_path(value)
    except (TypeError, ValueError):
        raise InputError(f"{option} {value!r:.80} is not a path.", "Is a variable in the command empty?") from None


def optional_path(value: Any, option: str) -> Path | None:
    return None if value is None else given_path(value, option)


def as_path(value: Any) -> Path:
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise ValueError
    # Unlike Path.expanduser, this leaves a name such as "~draft" alone.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def as_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError
    return str(value).strip()


def as_texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise TypeError
    return tuple(map(as_text, value))


def _word(value: Any) -> str:
    """In lower case, and without full-width digits and punctuation or a typographic minus."""
    word = unicodedata.normalize("NFKC", as_text(to_json(value))).replace("−", "-").lower()
    return "gray" if word == "grey" else word


def _number(value: Any) -> float:
    numerator, slash, denominator = _word(value).partition("/")
    quotient = float(numerator) / (float(denominator) if slash else 1.0)
    if not math.isfinite(quotient):
        raise ValueError
    return quotient


def _factor(value: Any) -> float:
    if not (factor := _number(value)):
        raise ValueError
    return factor


def _numbers(value: Any) -> list[Any]:
    value = to_json(value)
    return value if isinstance(value, list) else re.split(r"\s*[,;]\s*|\s+", _word(value).strip("[]() "))


def _range(value: Any) -> tuple[float, float]:
    low, high = map(_number, _numbers(value))
    if low >= high:
        raise ValueError
    return low, high


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    return str(value).lower() if isinstance(value, bool) else as_text(value)


def _specs(value: Any, sign: str = "") -> Any:
    """One spec or several; or, given the `sign` that follows a name, a table of names."""
    if isinstance(value, Mapping) and sign:
        return [name if item is None else name + sign + _literal(item) for name, item in to_json(value).items()]
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _chips(value: Any) -> str:
    return as_text(",".join(as_texts(value)) if isinstance(value, list | tuple) else value)


_Words = TypeVar("_Words")
_CHANNELS = "one number, or one for each channel, such as 123.7,116.3,103.5"
_INPUTS = "a name with an optional shape, such as input0:1,6,6,3, or a list of them"
_CONSTS = "NAME=VALUE, a list of them, or a table of names and values"
_PAIRS = "IN=OUT, a list of them, or a table of inputs and outputs"
_RENAMES = "OLD=NEW, a list of them, or a table of old and new names"

# These take bounds: `Annotated[int, integer(ge=1)]`.
integer = partial(_Form, "a whole number", lambda value: int(_word(value).removesuffix(".0")))
number = partial(_Form, "a number", _number)

File = Annotated[Path, _Form("a path", as_path)]
Text = Annotated[str, _Form("text", as_text, float, json_schema_extra={"minLength": 1})]
Chips = Annotated[str, _Form("a chip or a list of chips", _chips, float | list[str | float], min_length=1)]
Choice = Annotated[_Words, _Form("one of {choices}", _word)]
Switch = Annotated[bool, _Form("true or false", lambda value: str(value).strip())]
Number = Annotated[float, number()]
Factor = Annotated[float, _Form("a number other than 0", _factor, str, json_schema_extra={"not": {"const": 0}})]
Numbers = Annotated[tuple[Number, ...], _Form(_CHANNELS, _numbers, float | str, min_length=1)]
Factors = Annotated[tuple[Factor, ...], _Form(f"{_CHANNELS}, other than 0", _numbers, float | str, min_length=1)]
Range = Annotated[tuple[Number, Number], _Form("two numbers, the lower first, such as -1,1", _range, str)]
Inputs = Annotated[tuple[Text, ...], _Form(_INPUTS, partial(_specs, sign=":"), str | dict)]
Outputs = Annotated[tuple[Text, ...], _Form("a name or a list of names", _specs, str)]
Renames = Annotated[tuple[Text, ...], _Form(_RENAMES, partial(_specs, sign="="), str | dict)]
Pairs = Annotated[tuple[Text, ...], _Form(_PAIRS, partial(_specs, sign="="), str | dict)]
Consts = Annotated[tuple[Text, ...], _Form(_CONSTS, partial(_specs, sign="="), str | dict)]
