"""Settles the precision before any model is loaded."""

from dataclasses import replace

from export_sdk.config import ExportConfig, Precision
from export_sdk.errors import InputError
from export_sdk.qualcomm.chips import find_chip


def resolve_precision(config: ExportConfig) -> ExportConfig:
    """The config with its precision filled in. Refuses options that cannot work together."""
    if config.max_accuracy_drop is not None and config.labels is None:
        raise InputError("--max-accuracy-drop needs the class of each sample.", "Give them with --labels.")
    if config.calibration is not None and config.random_calibration:
        raise InputError("--calibration and --random-calibration exclude each other.", "Give only one of them.")
    precision = config.precision or default_precision(config)
    if precision == "float":
        return replace(config, precision=precision)
    if config.samples is None and config.calibration is not None:
        # Ranges fitted to real data say nothing about random data, so a part of the real data is judged.
        return replace(config, precision=precision, samples=config.calibration, calibration=None)
    if config.samples is None and not config.random_calibration:
        raise InputError(
            f"--precision {precision} needs real samples: ranges measured on random data do not fit real inputs.",
            "Give some with --samples, or pass --random-calibration to try the tools without them.",
        )
    return replace(config, precision=precision)


def default_precision(config: ExportConfig) -> Precision:
    calibrates = config.calibration is not None or config.random_calibration
    integer_only = config.runtime == "htp" and find_chip(config.soc).fp16 is False
    if integer_only and (calibrates or config.samples is not None):
        return "auto"
    if calibrates:
        raise InputError(
            f"Calibration was asked for, but the default precision for {config.soc} is float, which needs none.",
            "Add --precision auto, w8a8 or w8a16.",
        )
    return "float"
