"""The one way in for every source."""

from dataclasses import replace
from typing import Any

from export_sdk.errors import InputError
from export_sdk.options.config import SourceOptions
from export_sdk.sources.depthwise import without_depthwise_dilations
from export_sdk.sources.frozen_updates import with_updated_variables
from export_sdk.sources.graph_files import load_checkpoint, load_graph_file
from export_sdk.sources.locate import Location, locate
from export_sdk.sources.model import Model
from export_sdk.sources.saved_model import load_saved_model


def load_model(config: SourceOptions, live: Any = None) -> Model:
    """Read `config.model`, or take a live Keras model, tf.function or Session.

    V2 checkpoints, frozen graphs and SavedModels are read without TensorFlow.
    """
    if live is not None:
        from export_sdk.sources.live import from_live

        return without_depthwise_dilations(from_live(live, config))
    if config.model is None:
        cause = "No model is named."
        raise InputError(cause, "Give the path of the model; with --graph or --builder, of its checkpoint.")
    try:
        location = locate(config.model)
        model = without_depthwise_dilations(_load(location, config))
    except OSError as error:
        cause = f"{error.filename or config.model} cannot be read: {error.strerror or error}."
        raise InputError(cause, "Check the path and its permissions.") from error
    return replace(model, notes=(location.note, *model.notes)) if location.note else model


def _load(location: Location, config: SourceOptions) -> Model:
    path = location.path
    if location.format == "tflite" and not (config.tag or config.builder or config.graph):
        from export_sdk.sources.tflite.load import load_tflite

        return load_tflite(path, config.signature)
    if (config.signature or config.tag) and location.format != "saved_model":
        raise InputError(f"--signature and --tag are for SavedModels, and {path} is not one.", "Leave them out.")
    if config.builder and config.graph:
        raise InputError("--builder and --graph both give the graph.", "Leave one of them out.")
    if location.format == "keras" and not config.builder:
        from export_sdk.sources.keras.files import load_keras_file

        return load_keras_file(path, config)
    if config.builder or config.graph:
        if location.format not in ("checkpoint", "saved_model"):
            cause = f"With --graph or --builder the model gives the weights, but {path} is no checkpoint."
            raise InputError(cause, "Name the checkpoint as the model.")
        prefix = path if location.format == "checkpoint" else path / "variables" / "variables"
        if config.builder:
            from export_sdk.sources.checkpoint.builder import build_model

            return build_model(config.builder, config.inputs, prefix)
        return load_checkpoint(prefix, config.graph)
    if location.format == "saved_model":
        return load_saved_model(path, config.tag, config.signature)
    return load_checkpoint(path) if location.format == "checkpoint" else with_updated_variables(load_graph_file(path))
