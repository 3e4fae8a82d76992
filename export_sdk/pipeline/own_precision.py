"""The precision that a model brings along: an 8-bit .tflite file is exported on its own scales."""

from dataclasses import replace

from export_sdk.errors import ExportSdkError
from export_sdk.options.config import ExportConfig
from export_sdk.sources.load import load_model
from export_sdk.sources.locate import is_tflite
from export_sdk.sources.model import Model
from export_sdk.system import chatter


def load_for_precision(config: ExportConfig) -> Model | None:
    """The model, if it must be read before the precision is known."""
    if not _may_bring_precision(config):
        return None
    with chatter.captured():
        return load_model(config)


def _may_bring_precision(config: ExportConfig) -> bool:
    is_open = not config.precision and not config.recipe and config.runtime == "htp"
    return bool(is_open and config.model and is_tflite(config.model))


def with_own_precision(config: ExportConfig, loaded: Model | None = None) -> ExportConfig:
    """Where the file leaves layers in float and there is no calibration for them, the chip's default stays."""
    if not _may_bring_precision(config):
        return config
    with chatter.captured():
        model = loaded or load_model(config)
        if not (model.tflite and model.tflite.is_8_bit):
            return config
        calibrates = config.calibration is not None or config.random_calibration
        return config if not calibrates and _needs_calibration(model, config) else replace(config, precision="w8a8")


def _needs_calibration(model: Model, config: ExportConfig) -> bool:
    from export_sdk.pipeline.prepare import prepare_model
    from export_sdk.quantize.coverage import is_covered

    try:
        return not is_covered(prepare_model(model, config).clean)
    except ExportSdkError:
        # The stage that meets this reports it, or leaves those ops to the host.
        return False
