"""The chip, release, runtime and precision of an export, and all that follows from them."""

from dataclasses import dataclass, fields
from functools import cached_property

from export_sdk.errors import BlockedError, InputError
from export_sdk.options.config import ExportConfig, Io, Precision, TargetOptions, is_quantised
from export_sdk.qualcomm import releases
from export_sdk.qualcomm.chips import Chip, find_chip
from export_sdk.qualcomm.native.hexagon import unavailable_reason

QUANTISE = "Quantise: --precision w8a8, w8a16 or auto, with --samples."
VENDOR_ROUTE = "Make the DLC with convert.sh."


@dataclass(frozen=True, kw_only=True)
class Target(TargetOptions):
    """What a model is exported for: the options as they were typed, and what they were resolved to."""

    chip: Chip
    release: releases.Release
    precision: Precision
    io: Io = "float"

    @property
    def quantised(self) -> bool:
        return is_quantised(self.precision)

    @property
    def needs_fp16(self) -> bool:
        return self.runtime == "htp" and not self.quantised

    @property
    def lacks_fp16(self) -> bool:
        """Whether this is a float model for a chip that runs none. The table decides, as the emulator is lenient."""
        return self.chip.fp16 is False and not self.quantised

    @property
    def may_use_fp16(self) -> bool:
        return not self.quantised or (self.precision == "auto" and bool(self.chip.fp16))

    @property
    def may_split(self) -> bool:
        """The other runtimes fall back to the CPU by themselves."""
        return self.split and self.runtime == "htp"

    @property
    def first_generation(self) -> bool:
        return self.release < releases.SECOND_GENERATION

    @property
    def on_dsp(self) -> bool:
        return self.runtime == "htp" and not self.chip.has_htp

    @property
    def release_for_chip(self) -> releases.Release | None:
        """The first release that is known to have this chip's Hexagon, if the model needs it and --sdk is older."""
        first = releases.HEXAGONS.get(self.chip.hexagon)
        return first if first and self.runtime == "htp" and self.release < first else None

    @property
    def asks_for_unsigned_domain(self) -> bool:
        """A retail phone runs the SDK's DSP code only there. It is the default in 2.x, and the SM8150 has none."""
        return self.first_generation and self.release >= releases.UNSIGNED_DOMAIN and self.chip.part != "SM8150"

    @property
    def is_prepared_offline(self) -> bool:
        """Whether the vendor's tools can prepare the graph for an HTP ahead of time."""
        return self.runtime == "htp" and self.chip.has_htp and not self.first_generation and not self.lacks_fp16

    @property
    def left_out(self) -> BlockedError | None:
        """Why this export has neither a DLC nor an ONNX graph."""
        if self.dlc is False:
            return BlockedError("The DLC is left out (--no-dlc).")
        if self.first_generation:
            cause = (
                f"Release {self.sdk} of Qualcomm's SDK cannot load a DLC of 2.x, the only kind that is written here."
            )
            return BlockedError(cause, "Make the DLC with convert.sh, or name a 2.x --sdk.")
        return None

    @cached_property
    def obstacle(self) -> BlockedError | None:
        """Why no DLC can be written and run, whatever the model."""
        chip = self.chip
        if self.left_out:
            return self.left_out
        if not chip.has_htp:
            lacks = "no HTP" if self.quantised else "no fp16 and no HTP"
            cause = f"The {chip.part} has {lacks}: its Hexagon v{chip.hexagon} is a DSP, which cannot be emulated."
            return BlockedError(cause, VENDOR_ROUTE)
        if self.lacks_fp16:
            return BlockedError(f"The {chip.part} has no fp16, so its HTP runs no float model.", QUANTISE)
        if missing := unavailable_reason():
            return BlockedError(f"No DLC can be written here: {missing}.", VENDOR_ROUTE)
        return None

    def refuse_if_required(self, obstacle: BlockedError | None) -> None:
        if self.dlc and obstacle:
            raise BlockedError(f"--dlc cannot be met. {obstacle.cause}", obstacle.fix)


def resolve_target(config: ExportConfig) -> Target:
    """Refuses a chip, release, converter and precision that do not exist together."""
    chip, release = find_chip(config.soc), releases.parse_release(config.sdk)
    first = {"qairt": releases.QAIRT, "qnn": releases.SECOND_GENERATION}.get(config.converter)
    if first and release < first:
        cause = f"--converter {config.converter} came with release {releases.spelt(first)}, but --sdk is {config.sdk}."
        raise InputError(cause, "Use --converter snpe, or a later --sdk.")
    if config.precision == "w8a16" and release < releases.WIDTHS:
        cause = f"The quantiser of release {config.sdk} has no documented flag for 16-bit activations."
        raise InputError(cause, f"Use --precision w8a8, or --sdk {releases.spelt(releases.WIDTHS)} or later.")
    typed = {field.name: getattr(config, field.name) for field in fields(TargetOptions)}
    precision = config.precision or _default_precision(config, chip)
    return Target(**typed, chip=chip, release=release, precision=precision, io=config.io)


def _default_precision(config: ExportConfig, chip: Chip) -> Precision:
    calibrates = config.calibration is not None or config.random_calibration
    integer_only = config.runtime == "htp" and chip.fp16 is False
    if integer_only and (calibrates or config.samples is not None):
        return "auto"
    if calibrates:
        cause = f"Calibration was asked for, but the default precision for {chip.part} is float, which needs none."
        raise InputError(cause, "Add --precision auto, w8a8 or w8a16.")
    return "float"
