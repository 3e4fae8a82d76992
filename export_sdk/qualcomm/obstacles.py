"""What rules out a DLC before the model is even looked at: the options, the chip and the host."""

from export_sdk.config import ExportConfig
from export_sdk.errors import BlockedError
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.releases import SECOND_GENERATION, parse_release
from export_sdk.runners.hexagon import unavailable_reason

QUANTISE = "Quantise: --precision w8a8, w8a16 or auto, with --samples."
VENDOR_ROUTE = "Make the DLC with convert.sh."


def left_out(config: ExportConfig) -> BlockedError | None:
    """Why this export has neither a DLC nor the ONNX graph."""
    if config.dlc is False:
        return BlockedError("The DLC is left out (--no-dlc).")
    if parse_release(config.sdk) < SECOND_GENERATION:
        cause = f"Release {config.sdk} of Qualcomm's SDK cannot load a DLC of 2.x, the only kind that is written here."
        return BlockedError(cause, "Make the DLC with convert.sh, or name a 2.x --sdk.")
    return None


def obstacle(config: ExportConfig) -> BlockedError | None:
    """Why no DLC can be written and run. The chip table decides: the emulator takes float32 for the SM8350."""
    chip, is_float = find_chip(config.soc), config.precision in (None, "float")
    if reason := left_out(config):
        return reason
    if not chip.has_htp:
        lacks = "no fp16 and no HTP" if is_float else "no HTP"
        cause = f"The {chip.part} has {lacks}: its Hexagon v{chip.hexagon} is a DSP, which cannot be emulated."
        return BlockedError(cause, VENDOR_ROUTE)
    if chip.fp16 is False and is_float:
        cause = f"The {chip.part} has no fp16, so its HTP runs no float model."
        return BlockedError(cause, QUANTISE)
    if missing := unavailable_reason():
        return BlockedError(f"No DLC can be written here: {missing}.", VENDOR_ROUTE)
    return None
