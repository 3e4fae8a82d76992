"""Settles an export's options against each other, before anything slow is imported."""

from dataclasses import replace

from export_sdk.errors import InputError
from export_sdk.options.config import ExportConfig, is_quantised
from export_sdk.pipeline.own_precision import with_own_precision
from export_sdk.qualcomm.target import Target, resolve_target
from export_sdk.quantize.precedent import read_precedent
from export_sdk.quantize.refusal import lacks_samples, samples_needed
from export_sdk.sources.model import Model


def settle_export(config: ExportConfig, loaded: Model | None = None) -> tuple[ExportConfig, Target]:
    """The config as the manifest records it, and its target. Refuses options that cannot work together."""
    return settle_for_chip(with_own_precision(config, loaded))


def settle_for_chip(config: ExportConfig) -> tuple[ExportConfig, Target]:
    """For a config that already has the model's own precision."""
    if config.max_accuracy_drop is not None and config.labels is None:
        raise InputError("--max-accuracy-drop needs the class of each sample.", "Give them with --labels.")
    if config.calibration is not None and config.random_calibration:
        raise InputError("--calibration and --random-calibration exclude each other.", "Give only one of them.")
    config = _with_recipe_precision(config)
    target = resolve_target(config)
    config = replace(config, soc=target.chip.spec, precision=target.precision)
    if config.samples is None and config.calibration is not None:
        # Ranges fitted to real data say nothing about random data, so a part of the real data is judged.
        config = replace(config, samples=config.calibration, calibration=None)
    _check_native(config, target)
    target.refuse_if_required(target.obstacle)
    return config, target


def require_ranges(config: ExportConfig, target: Target, model: Model | None) -> None:
    """Only a model with FakeQuant nodes can be quantised without samples. None is the reference model."""
    if target.quantised and lacks_samples(config):
        nodes = model.require_graph() if model else ()
        if not any(node.op.startswith("FakeQuant") for node in nodes):
            raise samples_needed(config)


def _with_recipe_precision(config: ExportConfig) -> ExportConfig:
    if config.recipe is None:
        return config
    precision = read_precedent(config.recipe).quantization["precision"]
    if not is_quantised(precision):
        cause = f"--recipe gives the precision {precision}, which no quantised export records."
        raise InputError(cause, f"Leave out --recipe, and give --precision {precision}.")
    if config.precision not in (None, precision):
        cause = f"--recipe was made with --precision {precision}, and sets the precisions itself."
        raise InputError(cause, f"Leave out --recipe or --precision {config.precision}.")
    return replace(config, precision=precision)


def _check_native(config: ExportConfig, target: Target) -> None:
    if config.io != "native":
        return
    if target.left_out:
        cause = f"--io native applies to the DLC and deploy/, and there will be neither. {target.left_out.cause}"
        raise InputError(cause, "Give --io float.")
    if not target.quantised:
        samples = "" if config.samples else " with --samples"
        pixels = "" if config.fold_preprocessing else " For uint8 pixels, --fold-preprocessing works in float too."
        cause = "--io native needs a quantised model: a float one has no integers to take and give."
        raise InputError(cause, f"Give --precision auto, w8a8 or w8a16{samples}, or else --io float.{pixels}")
