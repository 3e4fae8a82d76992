"""The flags with which each tool and release is told the widths of the numbers, and what it cannot be told."""

from export_sdk.qualcomm import releases
from export_sdk.qualcomm.target import Target


def _has_long_flags(target: Target) -> bool:
    return target.converter == "qairt" or target.release >= releases.LONG_FLAGS


def _half_flags(target: Target) -> list[str]:
    if _has_long_flags(target):
        return ["--float_bitwidth", "16"]
    return ["--float_bw", "16"] if target.converter == "qnn" else []


def _must_ask_for_fp16(target: Target) -> bool:
    """Later releases run a float model in fp16 on the HTP unasked."""
    return target.needs_fp16 and not target.lacks_fp16 and target.release < releases.FP16_BY_DEFAULT


def float_flags(target: Target) -> list[str]:
    """For the converter of a float model."""
    return _half_flags(target) if _must_ask_for_fp16(target) else []


def integer_flags(target: Target, has_fp16_layers: bool) -> list[str]:
    """For the quantiser. `auto` starts from 8 bits; the overrides raise the layers that need more."""
    if target.release < releases.WIDTHS:
        return []
    activations = "16" if target.precision == "w8a16" else "8"
    half = _half_flags(target) if has_fp16_layers else []
    if target.converter == "qnn" and not _has_long_flags(target):
        return ["--act_bw", activations, "--weight_bw", "8", "--bias_bw", "32", "--use_per_channel_quantization", *half]
    widths = ["--act_bitwidth", activations, "--weights_bitwidth", "8", "--bias_bitwidth", "32"]
    if _has_long_flags(target):
        return [*widths, "--use_per_channel_quantization", *half]
    return [*widths, "--axis_quant"] if target.release >= releases.AXIS_QUANT else widths


def width_warnings(target: Target, has_fp16_layers: bool) -> list[str]:
    lost = []
    if target.quantised and target.release < releases.WIDTHS:
        lost.append("32-bit biases")
    if target.quantised and target.converter == "snpe" and target.release < releases.AXIS_QUANT:
        lost.append("per-channel weights")
    if has_fp16_layers and not _half_flags(target):
        lost.append("the layers that the overrides keep in fp16")
    if _must_ask_for_fp16(target) and not _half_flags(target):
        lost.append("fp16")
    if not lost:
        return []
    tool = "quantiser" if target.quantised else "converter"
    cause = f"The {tool} of release {releases.spelt(target.release)} has no documented flag for {' or '.join(lost)}"
    return [f"{cause}, so its result may differ from what the report shows."]
