"""Turns what flags, config files and API users give into the types of ExportConfig's fields."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from export_sdk.errors import InputError
from export_sdk.system.jsonable import to_json, violation

PATHS = ("model", "graph", "samples", "labels", "calibration", "out_dir", "junit")
_FLAGS = {"inputs": "--input", "outputs": "--output", "consts": "--const", "model": "MODEL"}
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def given_path(value: Any, option: str) -> Path:
    """A path that is an argument of its own, and no field of the config."""
    try:
        return _path(value)
    except (TypeError, ValueError):
        raise InputError(f"{option} {value!r:.80} is not a path.", "Is a variable in the command empty?") from None


def optional_path(value: Any, option: str) -> Path | None:
    return None if value is None else given_path(value, option)


def _path(value: Any) -> Path:
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise ValueError
    # Unlike Path.expanduser, this leaves a name such as "~draft" alone.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise TypeError
    return str(value).strip()


def _plain(value: Any) -> str:
    """Without full-width digits and punctuation, or a typographic minus."""
    return unicodedata.normalize("NFKC", _text(to_json(value))).replace("−", "-")


def _choice(value: Any) -> str:
    word = _plain(value).lower()
    return {"grey": "gray"}.get(word, word)


def _number(value: Any) -> float:
    numerator, slash, denominator = _plain(value).partition("/")
    number = float(numerator) / (float(denominator) if slash else 1.0)
    if not math.isfinite(number):
        raise ValueError
    return number


def _integer(value: Any) -> int:
    return int(_plain(value).removesuffix(".0"))


def _numbers(value: Any) -> tuple[float, ...]:
    value = to_json(value)
    parts = value if isinstance(value, list) else re.split(r"\s*[,;]\s*|\s+", _plain(value).strip("[]() "))
    return tuple(map(_number, parts))


def _range(value: Any) -> tuple[float, float]:
    low, high = _numbers(value)
    if low >= high:
        raise ValueError
    return low, high


def _truth(value: Any) -> bool:
    return _TRUTH[str(value).strip().lower()]


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    return str(value).lower() if isinstance(value, bool) else _text(value)


def _specs(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping | bytes):
        raise TypeError
    return tuple(map(_text, value if isinstance(value, Iterable) and not isinstance(value, str) else [value]))


def _inputs(value: Any) -> tuple[str, ...]:
    if not isinstance(value, Mapping):
        return _specs(value)
    return tuple(name if shape is None else f"{name}:{_literal(shape)}" for name, shape in to_json(value).items())


def _consts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, Mapping):
        return _specs(value)
    return tuple(f"{name}={_literal(constant)}" for name, constant in to_json(value).items())


_KINDS: tuple[tuple[tuple[str, ...], Callable[[Any], Any], str], ...] = (
    (PATHS, _path, "a path"),
    (("builder", "signature", "tag", "soc", "sdk"), _text, "text"),
    (("weights", "batch_norm", "color", "resize", "converter", "runtime", "precision"), _choice, "one word"),
    (("trust_code", "dlc", "random_calibration"), _truth, "true or false"),
    (("sample_count", "seed"), _integer, "a whole number"),
    (("scale", "emulator_timeout", "min_sqnr", "max_accuracy_drop", "time_limit"), _number, "a number"),
    (("mean", "std"), _numbers, "one number, or one for each channel, such as 123.7,116.3,103.5"),
    (("input_range",), _range, "two numbers, the lower first, such as -1,1"),
    (("inputs",), _inputs, "a name with an optional shape, such as input0:1,6,6,3, or a list of them"),
    (("outputs",), _specs, "a name or a list of names"),
    (("consts",), _consts, "NAME=VALUE, a list of them, or a table of names and values"),
)
_READERS = {name: (read, wanted) for names, read, wanted in _KINDS for name in names}


def typed(options: Mapping[str, Any], origin: Path | None = None) -> dict[str, Any]:
    """The options in their fields' types, within the config schema's bounds. `origin` is the file that held them."""

    def refusal(name: str, wanted: str) -> InputError:
        where = f"{name} in {origin}" if origin else _FLAGS.get(name, f"--{name.replace('_', '-')}")
        return InputError(f"{where} cannot be {options[name]!r:.80}.", f"Give {wanted}.")

    values = {}
    for name, value in options.items():
        read, wanted = _READERS[name]
        try:
            values[name] = read(value)
        except (TypeError, ValueError, KeyError, ArithmeticError, RecursionError):
            raise refusal(name, wanted) from None
    # Paths have no bounds, so a command that only names a model does without importing jsonschema.
    bounded = {name: to_json(value) for name, value in values.items() if name not in PATHS}
    if bounded and (error := violation("config", bounded)):
        name = str(error.absolute_path[0])
        raise refusal(name, _bound(str(error.validator), error.validator_value) or _READERS[name][1])
    return values


def _bound(rule: str, limit: Any) -> str | None:
    if rule == "enum":
        return f"one of {', '.join(filter(None, limit))}"
    return {
        "minimum": f"{limit} or more",
        "exclusiveMinimum": f"more than {limit}",
        "maximum": f"{limit} or less",
        "not": "numbers other than 0",
    }.get(rule)
