"""Qualcomm's chips, from ai-hub-models, the QNN manual and LiteRT's list of supported SoCs."""

import re
from dataclasses import dataclass, replace

from export_sdk.errors import InputError, suggestion
from export_sdk.options.batch_file import chip_names
from export_sdk.options.config import TargetOptions


@dataclass(frozen=True)
class Chip:
    """One SoC. `fp16` is None where no source says whether the HTP has it. A `described` one is the user's."""

    part: str
    soc_model: int
    hexagon: int
    fp16: bool | None
    names: tuple[str, ...] = ()
    described: bool = False

    @property
    def has_htp(self) -> bool:
        return self.hexagon >= 68

    @property
    def is_for_boards(self) -> bool:
        """Whether it is of a family that usually runs Linux."""
        return self.part.startswith(("QCS", "QRB"))

    @property
    def spec(self) -> str:
        """The --soc that gives this chip."""
        if not self.described:
            return self.part
        return f"{self.part}:v{self.hexagon}:{self.soc_model}" + {True: ":fp16", False: ":no-fp16", None: ""}[self.fp16]

    @property
    def joins_prelu(self) -> bool:
        """Whether the emulator leaves a layer's result unrounded on its way into a PReLU or a leaky ReLU."""
        return self.hexagon >= 73


CHIPS = (
    Chip("SM8150", 12, 66, False, ("855",)),
    Chip("SM8250", 21, 66, False, ("865",)),
    Chip("QRB5165", 21, 66, False, ("RB5",)),
    Chip("SM8350", 30, 68, False, ("888",)),
    Chip("SM7325", 35, 68, False, ("778G",)),
    Chip("QCS6490", 93, 68, False, ("RB3 Gen 2", "QCM6490")),
    Chip("SA8295", 39, 68, True, ("SA8295P",)),
    Chip("SM8450", 36, 69, True, ("8 Gen 1",)),
    Chip("SM8475", 42, 69, None, ("8+ Gen 1",)),
    Chip("SM7450", 41, 69, None, ("7 Gen 1",)),
    Chip("SM7475", 54, 69, None, ("7+ Gen 2",)),
    Chip("SXR2230P", 53, 69, None),
    Chip("SM8550", 43, 73, True, ("8 Gen 2",)),
    Chip("QCS8550", 66, 73, True),
    Chip("SM8635", 68, 73, None, ("8s Gen 3",)),
    Chip("SM7675", 70, 73, None, ("7+ Gen 3",)),
    Chip("SM7750", 86, 73, False, ("7 Gen 4",)),
    Chip("SC8380XP", 60, 73, True, ("X Elite",)),
    Chip("QCS9075", 77, 73, True, ("IQ-9075",)),
    Chip("QCS9100", 77, 73, True),
    Chip("SA8775P", 52, 73, True),
    Chip("SA8255", 52, 73, True, ("SA8255P",)),
    Chip("QCS6690", 78, 73, None, ("QCM6690",)),
    Chip("SM8650", 57, 75, True, ("8 Gen 3",)),
    Chip("QCS8275", 82, 75, True, ("IQ-8275",)),
    Chip("QCS8300", 82, 75, True),
    Chip("QCS8625", 90, 75, None),
    Chip("SM8750", 69, 79, True, ("8 Elite",)),
    Chip("SM8850", 87, 81, True, ("8 Elite Gen 5",)),
    Chip("SM8845", 97, 81, None, ("8 Gen 5",)),
    Chip("SC8480XP", 88, 81, True, ("X2 Elite",)),
)
# The part's name enters scripts and paths.
_DESCRIPTION = re.compile(r"([a-z][a-z0-9_-]{1,31}):v([6-9][0-9]):([1-9][0-9]{0,3})(?::(fp16|no-fp16))?", re.ASCII)
_HOW_TO_DESCRIBE = "Describe an unlisted chip as PART:vHEXAGON:SOC_MODEL[:fp16|:no-fp16], such as SM7350:v68:32."


def _spelling(name: str) -> str:
    return re.sub(r"qualcomm|snapdragon|dragonwing|[\s_®™-]", "", name.lower()).replace("plus", "+")


def find_chip(name: str) -> Chip:
    """The chip with this part number or name, in any letter case, with or without its brand; or as described."""
    if len(chip_names(name)) > 1:
        raise InputError(f"--soc {name!r} names several chips, which only `export` and `batch` take.", "Name one.")
    if ":" in name:
        return _described(name)
    known = {label: chip for chip in CHIPS for label in (chip.part, *chip.names)}
    for label, chip in known.items():
        if _spelling(label) == _spelling(name):
            return chip
    choices = suggestion(name, known, f"Known parts: {', '.join(c.part for c in CHIPS)}.")
    raise InputError(f"--soc {name!r} is not a known chip.", f"{choices} {_HOW_TO_DESCRIBE}")


def _described(text: str) -> Chip:
    match = _DESCRIPTION.fullmatch("".join(text.lower().split()))
    if match is None:
        raise InputError(f"--soc {text!r} does not describe a chip.", _HOW_TO_DESCRIBE)
    fp16 = {"fp16": True, "no-fp16": False}.get(match[4])
    chip = Chip(match[1].upper(), int(match[3]), int(match[2]), fp16, described=True)
    # The compiler goes by the number alone, and the scripts by the Hexagon.
    twin = next((one for one in CHIPS if one.soc_model == chip.soc_model), None)
    if twin and twin.hexagon != chip.hexagon:
        cause = f"--soc {text!r} has the soc_model of the {twin.part}, whose Hexagon is v{twin.hexagon}."
        raise InputError(cause, "Look both up in the table of supported devices in the SDK's manual.")
    return replace(chip, fp16=twin.fp16) if twin and fp16 is None else chip


DEFAULT_CHIP = find_chip(TargetOptions.soc)
