"""Qualcomm's chips, from ai-hub-models, the QNN manual and LiteRT's list of supported SoCs."""

import re
from dataclasses import dataclass

from export_sdk.errors import InputError, suggestion
from export_sdk.options.config import TargetOptions


@dataclass(frozen=True)
class Chip:
    """One SoC. `fp16` is None where no source says whether the HTP has it."""

    part: str
    soc_model: int
    hexagon: int
    fp16: bool | None
    names: tuple[str, ...] = ()

    @property
    def has_htp(self) -> bool:
        return self.hexagon >= 68


CHIPS = (
    Chip("SM8150", 12, 66, False, ("855",)),
    Chip("SM8250", 21, 66, False, ("865",)),
    Chip("SM8350", 30, 68, False, ("888",)),
    Chip("SM7325", 35, 68, False, ("778G",)),
    Chip("QCS6490", 93, 68, False, ("RB3 Gen 2",)),
    Chip("SA8295", 39, 68, True, ("SA8295P",)),
    Chip("SM8450", 36, 69, True, ("8 Gen 1",)),
    Chip("SM8475", 42, 69, None, ("8+ Gen 1",)),
    Chip("SM7450", 41, 69, None, ("7 Gen 1",)),
    Chip("SM8550", 43, 73, True, ("8 Gen 2",)),
    Chip("QCS8550", 66, 73, True),
    Chip("SM8635", 68, 73, None, ("8s Gen 3",)),
    Chip("SM7675", 70, 73, None, ("7+ Gen 3",)),
    Chip("SM7750", 86, 73, False, ("7 Gen 4",)),
    Chip("SC8380XP", 60, 73, True, ("X Elite",)),
    Chip("QCS9075", 77, 73, True, ("IQ-9075",)),
    Chip("SA8775P", 52, 73, True),
    Chip("SM8650", 57, 75, True, ("8 Gen 3",)),
    Chip("QCS8275", 82, 75, True, ("IQ-8275",)),
    Chip("SM8750", 69, 79, True, ("8 Elite",)),
    Chip("SM8850", 87, 81, True, ("8 Elite Gen 5",)),
    Chip("SC8480XP", 88, 81, True, ("X2 Elite",)),
)


def _spelling(name: str) -> str:
    return re.sub(r"qualcomm|snapdragon|dragonwing|[\s_®™-]", "", name.lower()).replace("plus", "+")


def find_chip(name: str) -> Chip:
    """The chip with this part number or name, in any letter case, with or without its brand."""
    known = {label: chip for chip in CHIPS for label in (chip.part, *chip.names)}
    for label, chip in known.items():
        if _spelling(label) == _spelling(name):
            return chip
    choices = suggestion(name, known, f"Known parts: {', '.join(c.part for c in CHIPS)}.")
    raise InputError(f"--soc {name!r} is not a known chip.", choices)


DEFAULT_CHIP = find_chip(TargetOptions.soc)
